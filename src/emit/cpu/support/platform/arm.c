// What the support code needs of 32-bit Arm.

#include "platform.h"

int xla_aot_cpu_has(const uint32_t features[6]) {
  unsigned long words[2] = {0, 0};
#ifdef __linux__
  xla_aot_hwcaps(words);
#endif
  return !(features[0] & ~words[0]);
}

uint64_t xla_aot_enter_float_mode(void) {
  enum { FLUSH_TO_ZERO = 1 << 24 };
  uint32_t mode = __builtin_arm_get_fpscr();
  __builtin_arm_set_fpscr(FLUSH_TO_ZERO);
  return mode;
}

void xla_aot_restore_float_mode(uint64_t mode) { __builtin_arm_set_fpscr(mode); }

void xla_aot_pause(void) { __builtin_arm_yield(); }
