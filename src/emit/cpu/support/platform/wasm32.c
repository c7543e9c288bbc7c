// WebAssembly has one floating-point mode, and an engine refuses a module whose instructions it lacks.

#include "platform.h"

int xla_aot_cpu_has(const uint32_t features[6]) {
  (void)features;
  return 1;
}

uint64_t xla_aot_enter_float_mode(void) { return 0; }

void xla_aot_restore_float_mode(uint64_t mode) { (void)mode; }
