// What the support code needs of macOS, but for threads.

#include "platform.h"

int sysctlbyname(const char *name, void *value, size_t *bytes, void *new_value, size_t new_bytes);

// 0 if the system does not know the name.
static int ask(const char *name) {
  int value = 0;
  size_t bytes = sizeof value;
  return sysctlbyname(name, &value, &bytes, NULL, 0) ? 0 : value;
}

size_t xla_aot_available_cpus(void) {
  int count = ask("hw.logicalcpu");
  return MAX(count, 1);
}

void xla_aot_hwcaps(unsigned long words[2]) {
  enum { HWCAP_ASIMDDP = 1 << 20, HWCAP2_I8MM = 1 << 13, HWCAP2_BF16 = 1 << 14 };
  // Every Mac with an Arm processor has the first.
  words[0] = HWCAP_ASIMDDP;
  words[1] = (ask("hw.optional.arm.FEAT_I8MM") ? HWCAP2_I8MM : 0) | (ask("hw.optional.arm.FEAT_BF16") ? HWCAP2_BF16 : 0);
}
