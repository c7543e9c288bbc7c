// What the support code needs of AArch64.

#include "support.h"

const struct syscalls xla_aot_syscalls = {.futex = 98, .openat = 56, .read = 63, .close = 57};

unsigned long getauxval(unsigned long key);

// The words are those of `Word` in extensions.rs.
int xla_aot_cpu_has(const uint32_t features[6]) {
  enum { AT_HWCAP = 16, AT_HWCAP2 = 26 };
  return !(features[0] & ~getauxval(AT_HWCAP) || features[1] & ~getauxval(AT_HWCAP2));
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
