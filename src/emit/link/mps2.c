/* Starts the program on Arm's MPS2 board with the image AN386, a Cortex-M4 that QEMU emulates. newlib's semihosting gives
   it its arguments and its files. The code lies in the 4 MiB at address 0, and the heap and the stack in 16 MiB of PSRAM. */

#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

enum { RAM_START = 0x21000000, HEAP_BYTES = 15 << 20, RAM_END = 0x22000000 };

void _start(void);

static void reset(void) {
  /* CPACR: turns the FPU on. */
  *(volatile uint32_t *)0xe000ed88 |= 0xf << 20;
  __asm__ volatile("dsb; isb");
  _start();
}

static void fault(void) {
  static const char message[] = "error: the processor took a fault\n";
  write(STDERR_FILENO, message, sizeof message - 1);
  _exit(4);
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {(void (*)(void))RAM_END, reset, fault, fault};

void *_sbrk(ptrdiff_t bytes) {
  static ptrdiff_t used;
  if (bytes > HEAP_BYTES - used) {
    errno = ENOMEM;
    return (void *)-1;
  }
  used += bytes;
  return (char *)RAM_START + used - bytes;
}
