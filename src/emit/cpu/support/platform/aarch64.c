// What the support code needs of AArch64.

#include "platform.h"

int xla_aot_cpu_has(const uint32_t features[6]) {
  unsigned long words[2];
  xla_aot_hwcaps(words);
  return !(features[0] & ~words[0] || features[1] & ~words[1]);
}

uint64_t xla_aot_enter_float_mode(void) {
  enum { FLUSH_TO_ZERO = 1 << 24 };
  uint64_t mode = __builtin_arm_rsr64("fpcr");
  __builtin_arm_wsr64("fpcr", FLUSH_TO_ZERO);
  return mode;
}

void xla_aot_restore_float_mode(uint64_t mode) { __builtin_arm_wsr64("fpcr", mode); }

// `yield` takes no time on most cores.
void xla_aot_pause(void) { __builtin_arm_isb(15); }
