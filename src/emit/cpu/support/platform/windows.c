// What the support code needs of Windows, but for threads.

#include "platform.h"

__declspec(dllimport) void *GetCurrentProcess(void);
__declspec(dllimport) int GetProcessAffinityMask(void *process, uintptr_t *of_process, uintptr_t *of_system);
__declspec(dllimport) uint32_t GetActiveProcessorCount(uint16_t group);

size_t xla_aot_available_cpus(void) {
  enum { ALL_PROCESSOR_GROUPS = 0xffff };
  uintptr_t own = 0, all;
  GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
  // A process that spans several groups of 64 has no mask.
  size_t count = own ? (uint32_t)__builtin_popcountll(own) : GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
  return MAX(count, 1);
}
