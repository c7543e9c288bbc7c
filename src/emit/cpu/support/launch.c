// Launches of several tasks: on the calling thread, through the caller's parallel-for, or through the pool.

#include "support.h"

int getpid(void);

struct lent_job {
  struct job job;
  size_t threads;
  int has_bad_worker;
};

static void run_on_callers_thread(void *closure, size_t index, size_t worker) {
  struct lent_job *lent = closure;
  if (worker >= lent->threads) {
    STORE(lent->has_bad_worker, 1, RELAXED);
    return;
  }
  uint64_t mode = xla_aot_enter_float_mode();
  lent->job.run(lent->job.arguments, lent->job.first + index,
                lent->job.workspaces + worker * lent->job.workspace_bytes);
  xla_aot_restore_float_mode(mode);
}

__attribute__((noinline)) INTERNAL int xla_aot_run_tasks(struct call *call, void (*run)(void *const *, uint64_t, char *),
                                                         void *const *arguments, uint64_t first, uint64_t end) {
  struct job job = {run, arguments, first, end, call->workspace, xla_aot_model.workspace_bytes};
  if (call->options.threads == 1) {
    for (uint64_t task = first; task < end; task++) run(arguments, task, call->workspace);
  } else if (call->options.parallel_for) {
    struct lent_job lent = {job, call->options.threads, 0};
    // Threads that it starts inherit the mode.
    xla_aot_restore_float_mode(call->callers_float_mode);
    call->options.parallel_for(call->options.context, end - first, run_on_callers_thread, &lent);
    call->callers_float_mode = xla_aot_enter_float_mode();
    if (LOAD(lent.has_bad_worker, RELAXED)) return fail(call, XLA_AOT_ERROR_WORKER);
  } else {
    if (!call->process) call->process = getpid();
    xla_aot_share_job(&job, call->options.threads, call->process);
  }
  return 0;
}

// Runs a kernel, in the last of its divisions that the call has the threads for. A task's number tells it which that is.
INTERNAL int xla_aot_launch(struct call *call, void (*run)(void *const *, uint64_t, char *), void *const *arguments,
                            const struct division *divisions) {
  uint64_t place = 0;
  while (divisions[place + 1].threads <= call->options.threads) place++;
  return xla_aot_run_tasks(call, run, arguments, place << 48, (place << 48) + divisions[place].tasks);
}

// Guesses. Sharing moves the data between the cores' caches, so it pays once bytes times threads reach the last figure.
enum { LEAST_COPY_TASK_BYTES = 8 << 10, MOST_COPY_TASK_BYTES = 128 << 10, SHARED_COPY_BYTES = 1 << 20 };

static void copy_part(void *const *arguments, uint64_t task, char *workspace) {
  (void)workspace;
  size_t part = (size_t)arguments[3], start = task * part, left = (size_t)arguments[2] - start;
  __builtin_memcpy((char *)arguments[0] + start, (char *)arguments[1] + start, MIN(left, part));
}

INTERNAL int xla_aot_parallel_copy(struct call *call, void *to, void *from, size_t bytes) {
  if (to == from) return 0;
  size_t threads = call->options.threads, part = MOST_COPY_TASK_BYTES;
  if (bytes < SHARED_COPY_BYTES / threads) {
    __builtin_memcpy(to, from, bytes);
    return 0;
  }
  while (part > LEAST_COPY_TASK_BYTES && bytes < 2 * threads * part) part /= 2;
  void *arguments[] = {to, from, (void *)bytes, (void *)part};
  return xla_aot_run_tasks(call, copy_part, arguments, 0, (bytes + part - 1) / part);
}
