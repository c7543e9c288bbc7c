/* Shows the text in the debugger, or in QEMU's terminal. */
void print(const char *text);
