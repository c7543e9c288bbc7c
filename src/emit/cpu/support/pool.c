// The thread pool that all models in a program share.
//
// It runs one job at a time. The caller deals each thread a contiguous range of the tasks, the same for the same
// counts, so that data stays in a core's cache from one launch to the next. A thread claims tasks from the front of its
// own range and then from the back of the others'. A job is over when its tasks are, so nobody waits for a worker that
// has claimed none, and a worker reads the job only while it holds a claim.

#include "support.h"

// Two lines, which some CPUs fetch together.
#define OWN_CACHE_LINE __attribute__((aligned(128)))

// Waking a parked thread takes tens of microseconds, so a waiting thread spins for this long first.
enum { SPIN_NANOSECONDS = 500000 };
// After this long, an idle worker offers its core to other threads between looks.
enum { YIELD_NANOSECONDS = 20000 };

// A range is one word: its next task, its end, and the number of threads in the job. The last keeps a worker that is
// late for one job out of a later job that has no workspace for it.
enum { TASK_BITS = 24, MAX_TASKS = (1 << TASK_BITS) - 1 };
#define NEXT(range) ((range) & MAX_TASKS)
#define END(range) ((range) >> TASK_BITS & MAX_TASKS)
#define THREADS(range) ((range) >> 2 * TASK_BITS)
#define STOP (~(uint64_t)0)

struct thread {
  uint64_t range;
  uint32_t is_parked;
  uintptr_t handle;
} OWN_CACHE_LINE;

// Objects from different versions of the compiler meet here: change the number with the layout or the protocol.
__attribute__((weak)) struct {
  uintptr_t owner;  // The thread whose job this is, or 0.
  int process;      // Whose workers these are; negated while a child of fork starts afresh.
  size_t workers;
  struct job job OWN_CACHE_LINE;
  uint32_t unfinished OWN_CACHE_LINE;
  uint32_t owner_is_parked;
  struct thread threads[XLA_AOT_MAX_THREADS];  // The first is the owner's.
} xla_aot_pool_v1;
#define pool xla_aot_pool_v1

// Whether a thread that began to wait at `*since` (0 at first) should look again before it parks.
OUTLINED int keep_spinning(int64_t *since, int may_yield) {
  int64_t now = xla_aot_nanoseconds();
  if (!*since) *since = now;
  if (may_yield && now - *since > YIELD_NANOSECONDS) xla_aot_yield();
  xla_aot_pause();
  return now - *since < SPIN_NANOSECONDS;
}

// The sleeper sets the flag and then looks for its event; the waker publishes the event and then looks at the flag.
static void park(uint32_t *is_parked) { xla_aot_wait(is_parked, 1); }

OUTLINED void unpark(uint32_t *is_parked) {
  if (!LOAD(*is_parked, SEQ_CST)) return;
  STORE(*is_parked, 0, SEQ_CST);
  xla_aot_wake(is_parked);
}

// On thread `self`, runs the tasks of thread `victim`, which may be the same, until there are none.
OUTLINED void drain(size_t victim, size_t self) {
  uint64_t *queue = &pool.threads[victim].range;
  uint32_t finished = 0;
  for (uint64_t range = LOAD(*queue, RELAXED); NEXT(range) < END(range) && self < THREADS(range);) {
    uint64_t rest = victim == self ? range + 1 : range - (1 << TASK_BITS);
    if (!__atomic_compare_exchange_n(queue, &range, rest, 0, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) continue;
    uint64_t task = pool.job.first + (victim == self ? NEXT(range) : END(rest));
    pool.job.run(pool.job.arguments, task, pool.job.workspaces + self * pool.job.workspace_bytes);
    finished++;
    range = rest;
  }
  if (finished && __atomic_sub_fetch(&pool.unfinished, finished, __ATOMIC_SEQ_CST) == 0) unpark(&pool.owner_is_parked);
}

OUTLINED void take_part(size_t self, size_t threads) {
  for (size_t step = 0; step < threads && LOAD(pool.unfinished, RELAXED); step++) {
    size_t victim = self + step;
    drain(victim < threads ? victim : victim - threads, self);
  }
}

static void *work(void *argument) {
  size_t self = (size_t)argument;
  struct thread *worker = &pool.threads[self];
  xla_aot_enter_float_mode();
  for (int64_t since = 0;;) {
    uint64_t range = LOAD(worker->range, ACQUIRE);
    if (range == STOP) return 0;
    if (NEXT(range) < END(range)) {
      take_part(self, THREADS(range));
      since = 0;
    } else if (!keep_spinning(&since, 1)) {
      STORE(worker->is_parked, 1, SEQ_CST);
      if (LOAD(worker->range, SEQ_CST) == range) park(&worker->is_parked);
      STORE(worker->is_parked, 0, RELAXED);
      since = 0;
    }
  }
}

// If the system refuses a thread, the others steal its tasks.
OUTLINED void start_workers(size_t wanted) {
  while (pool.workers < wanted) {
    size_t thread = pool.workers + 1;
    if (!xla_aot_start_thread(&pool.threads[thread].handle, work, (void *)thread)) break;
    pool.workers = thread;
  }
}

// A child of fork has none of the workers, and may have inherited another thread's unfinished job.
OUTLINED void start_afresh(int process) {
  int seen = LOAD(pool.process, RELAXED);
  if (seen == process || seen == -process) return;
  if (!__atomic_compare_exchange_n(&pool.process, &seen, -process, 0, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) return;
  if (seen) {
    for (size_t thread = 0; thread < XLA_AOT_MAX_THREADS; thread++) pool.threads[thread].range = pool.threads[thread].is_parked = 0;
    xla_aot_forget_waiters();
  }
  pool.owner = pool.workers = pool.owner_is_parked = 0;
  STORE(pool.process, process, RELEASE);
}

OUTLINED int try_to_own(int process) {
  if (LOAD(pool.process, ACQUIRE) != process) start_afresh(process);
  uintptr_t nobody = 0;
  return LOAD(pool.process, ACQUIRE) == process &&
         __atomic_compare_exchange_n(&pool.owner, &nobody, xla_aot_this_thread(), 0, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

static void run_round(const struct job *job, uint64_t tasks, uint64_t threads) {
  if (pool.workers < threads - 1) start_workers(threads - 1);
  pool.job = *job;
  STORE(pool.unfinished, tasks, RELAXED);
  for (uint64_t thread = 0, start = 0; thread < threads; thread++) {
    uint64_t end = (thread + 1) * tasks / threads;
    STORE(pool.threads[thread].range, start | end << TASK_BITS | threads << 2 * TASK_BITS, RELEASE);
    start = end;
  }
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  for (size_t thread = 1; thread < threads; thread++) unpark(&pool.threads[thread].is_parked);

  take_part(0, threads);
  // To yield here could cost a whole time slice, where a parked thread is woken at once.
  for (int64_t since = 0; LOAD(pool.unfinished, ACQUIRE);) {
    if (keep_spinning(&since, 0)) continue;
    STORE(pool.owner_is_parked, 1, SEQ_CST);
    if (LOAD(pool.unfinished, SEQ_CST)) park(&pool.owner_is_parked);
    STORE(pool.owner_is_parked, 0, RELAXED);
  }
}

void xla_aot_share_job(struct job *job, size_t threads, int process) {
  while (job->first < job->end) {
    uint64_t tasks = MIN(job->end - job->first, MAX_TASKS);
    if (try_to_own(process)) {
      run_round(job, tasks, MIN(threads, tasks));
      STORE(pool.owner, 0, RELEASE);
      job->first += tasks;
    } else {
      // Another call has the workers, so this one works alone until they are free.
      job->run(job->arguments, job->first++, job->workspaces);
    }
  }
}

#if UNLOADING_ENDS_THREADS
// Workers may be running this object's code, so they end before it is unloaded. The next job starts new ones.
__attribute__((destructor)) static void stop_workers(void) {
  // A signal handler has called exit in the middle of a job.
  if (LOAD(pool.owner, RELAXED) == xla_aot_this_thread()) return;
  for (int process = xla_aot_this_process(); !try_to_own(process);) xla_aot_yield();
  for (; pool.workers; pool.workers--) {
    struct thread *worker = &pool.threads[pool.workers];
    STORE(worker->range, STOP, SEQ_CST);
    unpark(&worker->is_parked);
    xla_aot_join_thread(worker->handle);
    STORE(worker->range, 0, RELAXED);
  }
  STORE(pool.owner, 0, RELEASE);
}
#endif
