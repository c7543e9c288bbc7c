/* Starts a Cortex-M4, and reports through Arm's semihosting. */

#include "board.h"

#include <stdint.h>
#include <string.h>

/* board.ld defines these. */
extern char data_in_flash[], data_start[], data_end[], bss_start[], bss_end[], stack_end[];

int main(void);

static void semihost(int operation, const void *argument) {
  register int r0 __asm__("r0") = operation;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void print(const char *text) {
  enum { SYS_WRITE0 = 0x04 };
  semihost(SYS_WRITE0, text);
}

static void stop(int status) {
  enum { SYS_EXIT_EXTENDED = 0x20, APPLICATION_EXIT = 0x20026 };
  for (;;) semihost(SYS_EXIT_EXTENDED, (int[]){APPLICATION_EXIT, status});
}

void reset(void) {
  /* The model needs the FPU, which CPACR turns on. */
  *(volatile uint32_t *)0xe000ed88 |= 0xf << 20;
  __asm__ volatile("dsb; isb");
  memcpy(data_start, data_in_flash, data_end - data_start);
  memset(bss_start, 0, bss_end - bss_start);
  stop(main());
}

static void fault(void) { stop(3); }

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {(void (*)(void))stack_end, reset, fault, fault};
