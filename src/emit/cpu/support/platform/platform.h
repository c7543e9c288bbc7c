// The platform layer: all that the support code asks of the processor and of the operating system.
//
// build.rs chooses a file for the processor, one for the system and one for its threads. It sets HAS_THREADS to 0 for
// WebAssembly and bare metal, which need only the first.

#pragma once

#include "../../../tables/tables.h"

// The processor. The words of `features` are those of `Word` in extensions.rs.
INTERNAL int xla_aot_cpu_has(const uint32_t features[6]);
// Rounds to nearest, masks traps and if it can flushes denormals, as kernels expect. Returns the mode that it found.
INTERNAL uint64_t xla_aot_enter_float_mode(void);
INTERNAL void xla_aot_restore_float_mode(uint64_t mode);
// Eases a spinning loop.
INTERNAL void xla_aot_pause(void);

// The system: how many CPUs the process may keep busy, and at least 1.
INTERNAL size_t xla_aot_available_cpus(void);
// On Arm, the processor's features as the bits of Linux's AT_HWCAP and AT_HWCAP2.
INTERNAL void xla_aot_hwcaps(unsigned long words[2]);

// Threads. Neither is 0. A child of fork has another number than its parent.
INTERNAL int xla_aot_this_process(void);
INTERNAL uintptr_t xla_aot_this_thread(void);
// Returns 0 if the system refuses. The thread gets none of the program's signals.
INTERNAL int xla_aot_start_thread(uintptr_t *handle, void *(*work)(void *), void *argument);
// Only where UNLOADING_ENDS_THREADS.
INTERNAL void xla_aot_join_thread(uintptr_t handle);
INTERNAL void xla_aot_yield(void);
// Sleeps if `*word` is `value`, until a wake on it or sooner. A wake does not read the word, which may have been freed.
INTERNAL void xla_aot_wait(uint32_t *word, uint32_t value);
INTERNAL void xla_aot_wake(uint32_t *word);
// In a child of fork, before its first wait.
INTERNAL void xla_aot_forget_waiters(void);
// By a clock that never goes back.
INTERNAL int64_t xla_aot_nanoseconds(void);

// Only FFI handlers take memory from the heap.
#ifdef _WIN32
// A DLL cannot wait for a thread while it is unloaded, so one that has started any stays loaded.
#define UNLOADING_ENDS_THREADS 0
void *_aligned_malloc(size_t bytes, size_t alignment);
void _aligned_free(void *memory);
#define allocate_aligned _aligned_malloc
#define free_aligned _aligned_free
#else
#define UNLOADING_ENDS_THREADS 1
int posix_memalign(void **memory, size_t alignment, size_t bytes);
void free(void *memory);
static inline void *allocate_aligned(size_t bytes, size_t alignment) {
  void *memory;
  return posix_memalign(&memory, alignment, bytes) ? NULL : memory;
}
#define free_aligned free
#endif
