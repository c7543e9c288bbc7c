// What the support code needs of x86-64.

#include "platform.h"

struct registers { uint32_t eax, ebx, ecx, edx; };

static struct registers cpuid(uint32_t leaf, uint32_t subleaf) {
  struct registers r;
  __asm__ volatile("cpuid" : "=a"(r.eax), "=b"(r.ebx), "=c"(r.ecx), "=d"(r.edx) : "a"(leaf), "c"(subleaf));
  return r;
}

int xla_aot_cpu_has(const uint32_t features[6]) {
  enum { OSXSAVE = 1 << 27 };
  struct registers structured = cpuid(0, 0).eax >= 7 ? cpuid(7, 0) : (struct registers){0};
  uint32_t later = structured.eax >= 1 ? cpuid(7, 1).eax : 0;
  uint32_t basic = cpuid(1, 0).ecx, extended = cpuid(0x80000001, 0).ecx, saved_state = 0;
  if (basic & OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved_state) : "c"(0) : "edx");
#ifdef __APPLE__
  // macOS starts to save a thread's AVX-512 registers only when it first uses them.
  enum { AVX512_STATE = 7 << 5 };
  saved_state |= AVX512_STATE;
#endif
  return !(features[0] & ~basic || features[1] & ~structured.ebx || features[2] & ~extended ||
           features[3] & ~saved_state || features[4] & ~structured.ecx || features[5] & ~later);
}

uint64_t xla_aot_enter_float_mode(void) {
  enum { DENORMALS_ARE_ZERO = 1 << 6, NO_TRAPS = 0x3f << 7, FLUSH_TO_ZERO = 1 << 15, STICKY_FLAGS = 0x3f };
  uint32_t mode = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr((mode & STICKY_FLAGS) | DENORMALS_ARE_ZERO | NO_TRAPS | FLUSH_TO_ZERO);
  return mode;
}

void xla_aot_restore_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }

void xla_aot_pause(void) { __builtin_ia32_pause(); }
