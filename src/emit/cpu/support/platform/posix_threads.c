// Threads on Linux, Android and macOS.

#include "platform.h"

// Each is as large as the largest of these systems' own.
typedef uintptr_t pthread_t;
typedef struct { uint64_t bits[16]; } sigset_t;
struct timespec { long seconds, nanoseconds; };

int clock_gettime(int clock, struct timespec *time);
int getpid(void);
int pthread_create(pthread_t *thread, const void *attributes, void *(*start)(void *), void *argument);
int pthread_join(pthread_t thread, void **result);
pthread_t pthread_self(void);
int pthread_sigmask(int how, const sigset_t *mask, sigset_t *old);
int sched_yield(void);
int sigfillset(sigset_t *mask);

#ifdef __APPLE__
// CLOCK_UPTIME_RAW, since CLOCK_MONOTONIC counts only microseconds there.
enum { SIG_SETMASK = 3, STEADY_CLOCK = 8 };

// macOS documents no futex before 14.4, so all waiters share a condition variable. The models of a program share it too.
struct parking {
  struct { long signature; char opaque[56]; } mutex;
  struct { long signature; char opaque[40]; } condition;
};
// PTHREAD_MUTEX_INITIALIZER and PTHREAD_COND_INITIALIZER
#define NO_WAITERS {{0x32AAABA7, {0}}, {0x3CB0B1BB, {0}}}
__attribute__((weak)) struct parking xla_aot_parking_v1 = NO_WAITERS;
#define parking xla_aot_parking_v1

int pthread_cond_broadcast(void *condition);
int pthread_cond_wait(void *condition, void *mutex);
int pthread_mutex_lock(void *mutex);
int pthread_mutex_unlock(void *mutex);

void xla_aot_wait(uint32_t *word, uint32_t value) {
  pthread_mutex_lock(&parking.mutex);
  while (LOAD(*word, SEQ_CST) == value) pthread_cond_wait(&parking.condition, &parking.mutex);
  pthread_mutex_unlock(&parking.mutex);
}

void xla_aot_wake(uint32_t *word) {
  (void)word;
  pthread_mutex_lock(&parking.mutex);
  pthread_cond_broadcast(&parking.condition);
  pthread_mutex_unlock(&parking.mutex);
}

void xla_aot_forget_waiters(void) { parking = (__typeof__(parking))NO_WAITERS; }
#else
#include "linux.h"

// CLOCK_MONOTONIC
enum { SIG_SETMASK = 2, STEADY_CLOCK = 1, FUTEX_WAIT_PRIVATE = 128, FUTEX_WAKE_PRIVATE = 129 };

void xla_aot_wait(uint32_t *word, uint32_t value) { syscall(SYS_FUTEX, word, (long)FUTEX_WAIT_PRIVATE, (long)value, 0L); }

void xla_aot_wake(uint32_t *word) { syscall(SYS_FUTEX, word, (long)FUTEX_WAKE_PRIVATE, 1L); }

void xla_aot_forget_waiters(void) {}
#endif

int xla_aot_this_process(void) { return getpid(); }

uintptr_t xla_aot_this_thread(void) { return pthread_self(); }

int xla_aot_start_thread(uintptr_t *handle, void *(*work)(void *), void *argument) {
  sigset_t all, old;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &old);
  int error = pthread_create(handle, 0, work, argument);
  pthread_sigmask(SIG_SETMASK, &old, 0);
  return !error;
}

void xla_aot_join_thread(uintptr_t handle) { pthread_join(handle, 0); }

void xla_aot_yield(void) { sched_yield(); }

int64_t xla_aot_nanoseconds(void) {
  struct timespec time;
  clock_gettime(STEADY_CLOCK, &time);
  return time.seconds * (int64_t)1000000000 + time.nanoseconds;
}
