/* Stands in for the two functions by which the command would need a glibc after 2.34. scripts/dist links it in. */
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

/* It came with 2.36. LLVM and the C++ library call it for random names. */
uint32_t arc4random(void) {
  uint32_t value;
  if (getentropy(&value, sizeof value) != 0) abort();
  return value;
}

/* 2.35 added a version that only reports errors differently. */
double first_hypot(double x, double y);
#ifdef __x86_64__
__asm__(".symver first_hypot, hypot@GLIBC_2.2.5");
#else
__asm__(".symver first_hypot, hypot@GLIBC_2.17");
#endif

double __wrap_hypot(double x, double y) { return first_hypot(x, y); }
