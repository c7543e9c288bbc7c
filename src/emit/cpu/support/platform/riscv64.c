// What the support code needs of RISC-V, which can neither flush denormals nor trap.

#include "platform.h"

int xla_aot_cpu_has(const uint32_t features[6]) {
  (void)features;
  return 1;
}

uint64_t xla_aot_enter_float_mode(void) {
  uint64_t mode;
  __asm__ volatile("fscsr %0, zero" : "=r"(mode));
  return mode;
}

void xla_aot_restore_float_mode(uint64_t mode) { __asm__ volatile("fscsr %0" : : "r"(mode)); }

// Zihintpause's `pause`, which any other processor takes for an empty fence.
void xla_aot_pause(void) { __asm__ volatile(".word 0x0100000f"); }
