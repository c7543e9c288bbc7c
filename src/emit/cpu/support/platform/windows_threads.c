// Threads on Windows. Every function is kernel32's, so a program needs no further library.

#include "platform.h"

#define KERNEL32 __declspec(dllimport)
KERNEL32 void AcquireSRWLockExclusive(void **lock);
KERNEL32 int CloseHandle(void *handle);
KERNEL32 void *CreateThread(void *security, size_t stack_bytes, void *(*start)(void *), void *argument, uint32_t flags,
                            uint32_t *id);
KERNEL32 uint32_t GetCurrentThreadId(void);
KERNEL32 int GetModuleHandleExW(uint32_t flags, const void *address, void **module);
KERNEL32 int QueryPerformanceCounter(int64_t *ticks);
KERNEL32 int QueryPerformanceFrequency(int64_t *ticks_per_second);
KERNEL32 void ReleaseSRWLockExclusive(void **lock);
KERNEL32 int SleepConditionVariableSRW(void **condition, void **lock, uint32_t milliseconds, uint32_t flags);
KERNEL32 int SwitchToThread(void);
KERNEL32 void WakeAllConditionVariable(void **condition);

// WaitOnAddress would need another library, so all waiters share a condition variable. So do the models of a program.
__attribute__((weak)) struct { void *lock, *condition; } xla_aot_parking_v1;
#define parking xla_aot_parking_v1

void xla_aot_wait(uint32_t *word, uint32_t value) {
  const uint32_t for_ever = 0xffffffff;
  AcquireSRWLockExclusive(&parking.lock);
  while (LOAD(*word, SEQ_CST) == value) SleepConditionVariableSRW(&parking.condition, &parking.lock, for_ever, 0);
  ReleaseSRWLockExclusive(&parking.lock);
}

void xla_aot_wake(uint32_t *word) {
  (void)word;
  // A waiter that has seen the old value is asleep once it lets go of the lock.
  AcquireSRWLockExclusive(&parking.lock);
  ReleaseSRWLockExclusive(&parking.lock);
  WakeAllConditionVariable(&parking.condition);
}

// There is no fork.
void xla_aot_forget_waiters(void) {}
int xla_aot_this_process(void) { return 1; }

uintptr_t xla_aot_this_thread(void) { return GetCurrentThreadId(); }

int xla_aot_start_thread(uintptr_t *handle, void *(*work)(void *), void *argument) {
  enum { GET_MODULE_HANDLE_EX_FLAG_PIN = 1, GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS = 4 };
  void *module, *thread;
  if (!GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, &parking, &module)) return 0;
  if (!(thread = CreateThread(NULL, 0, work, argument, 0, NULL))) return 0;
  CloseHandle(thread);
  *handle = 0;
  return 1;
}

void xla_aot_yield(void) { SwitchToThread(); }

int64_t xla_aot_nanoseconds(void) {
  int64_t ticks, frequency;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&frequency);
  return ticks / frequency * 1000000000 + ticks % frequency * 1000000000 / frequency;
}
