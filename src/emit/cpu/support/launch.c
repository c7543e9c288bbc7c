// Launches of several tasks: on the calling thread, through the caller's parallel-for, or through the pool.

#include "support.h"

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
  if (!HAS_THREADS || call->options.threads == 1) {
    for (uint64_t task = first; task < end; task++) run(arguments, task, call->workspace);
  } else if (call->options.parallel_for) {
    struct lent_job lent = {job, call->options.threads, 0};
    // Threads that it starts inherit the mode.
    xla_aot_restore_float_mode(call->callers_float_mode);
    call->options.parallel_for(call->options.context, end - first, run_on_callers_thread, &lent);
    call->callers_float_mode = xla_aot_enter_float_mode();
    if (LOAD(lent.has_bad_worker, RELAXED)) return fail(call, XLA_AOT_ERROR_WORKER);
  } else {
    if (!call->process) call->process = xla_aot_this_process();
    xla_aot_share_job(&job, call->options.threads, call->process);
  }
  return 0;
}

// Generated for each kernel in a batch.
struct launch {
  void (*run)(void *const *arguments, uint64_t task, char *workspace);
  void *const *arguments;
  const struct division *divisions;
};

struct tasks { uint64_t first, count; };

// Those of the last division that the call has the threads for. A task's number tells its kernel which that is.
static struct tasks tasks_for(const struct call *call, const struct division *divisions) {
  uint64_t place = 0;
  while (divisions[place + 1].threads <= call->options.threads) place++;
  return (struct tasks){place << 48, divisions[place].tasks};
}

INTERNAL int xla_aot_launch(struct call *call, void (*run)(void *const *, uint64_t, char *), void *const *arguments,
                            const struct division *divisions) {
  struct tasks tasks = tasks_for(call, divisions);
  if (tasks.count > 1) return xla_aot_run_tasks(call, run, arguments, tasks.first, tasks.first + tasks.count);
  run(arguments, 0, call->workspace);
  return 0;
}

// As in batches.rs.
enum { MOST_LAUNCHES = 8 };

// Independent kernels, whose tasks are each spread evenly over the same slots. So a thread gets the same part of each
// kernel as if they ran in turn.
struct batch {
  const struct launch *launches;
  uint64_t count, slots;
  struct tasks tasks[MOST_LAUNCHES];
};

static void run_slot(void *const *arguments, uint64_t slot, char *workspace) {
  const struct batch *batch = (const struct batch *)arguments;
  for (uint64_t kernel = 0, slots = batch->slots; kernel < batch->count; kernel++) {
    // Kernels with few tasks are staggered, so that they fill each other's gaps.
    uint64_t count = batch->tasks[kernel].count, own = count == slots ? slot : (slot + kernel * (slots - 1)) % slots;
    uint64_t task = (own * count + slots - 1) / slots;
    const struct launch *launch = &batch->launches[kernel];
    if (task * slots < (own + 1) * count) launch->run(launch->arguments, batch->tasks[kernel].first + task, workspace);
  }
}

// Runs them side by side if one has at most a task for each thread. Otherwise the wait for each is a small part of its
// time, and they would only take each other's room in the caches.
INTERNAL int xla_aot_launch_all(struct call *call, const struct launch *launches, uint64_t count) {
  struct batch batch = {launches, count, 0, {{0, 0}}};
  uint64_t threads = call->options.threads, fewest = ~(uint64_t)0, all = 0;
  for (uint64_t kernel = 0; kernel < count; kernel++) {
    struct tasks tasks = batch.tasks[kernel] = tasks_for(call, launches[kernel].divisions);
    fewest = MIN(fewest, tasks.count);
    all += tasks.count;
    batch.slots = MAX(batch.slots, MAX(tasks.count, MIN(all, threads)));
  }
  if (threads > 1 && fewest <= threads) return xla_aot_run_tasks(call, run_slot, (void *const *)&batch, 0, batch.slots);
  for (const struct launch *launch = launches; launch < launches + count; launch++) {
    if (xla_aot_launch(call, launch->run, launch->arguments, launch->divisions)) return call->error;
  }
  return 0;
}

// Generated for each copy in a batch. Tasks divide the bytes of all, as if they lay one after another.
struct copy {
  struct location from, to;
  uint64_t end;
};

struct copies {
  const struct call *call;
  const struct copy *copies;
  uint64_t count, task_bytes;
};

// Guesses. Sharing moves data between the cores' caches, so it pays once bytes times threads reach SHARED_COPY_BYTES.
enum { LEAST_COPY_TASK_BYTES = 8 << 10, MOST_COPY_TASK_BYTES = 128 << 10, SHARED_COPY_BYTES = 1 << 20 };

static void copy_part(void *const *arguments, uint64_t task, char *workspace) {
  (void)workspace;
  const struct copies *all = (const struct copies *)arguments;
  uint64_t at = task * all->task_bytes, end = at + all->task_bytes, start = 0;
  for (const struct copy *copy = all->copies; copy < all->copies + all->count && at < end; start = copy++->end) {
    if (copy->end <= at) continue;
    char *from = address(all->call, copy->from), *to = address(all->call, copy->to);
    uint64_t bytes = MIN(copy->end, end) - at;
    if (to != from) __builtin_memcpy(to + (at - start), from + (at - start), bytes);
    at += bytes;
  }
}

INTERNAL int xla_aot_copy_all(struct call *call, const struct copy *copies, uint64_t count) {
  // A donated parameter may be in its place already.
  uint64_t threads = call->options.threads, moved = 0, bytes = 0;
  for (const struct copy *copy = copies; copy < copies + count; bytes = copy++->end) {
    if (address(call, copy->from) != address(call, copy->to)) moved += copy->end - bytes;
  }
  struct copies all = {call, copies, count, bytes};
  if (threads == 1 || moved < SHARED_COPY_BYTES / threads) {
    if (moved) copy_part((void *const *)&all, 0, 0);
    return 0;
  }
  all.task_bytes = MOST_COPY_TASK_BYTES;
  while (all.task_bytes > LEAST_COPY_TASK_BYTES && moved < 2 * threads * all.task_bytes) all.task_bytes /= 2;
  return xla_aot_run_tasks(call, copy_part, (void *const *)&all, 0, (bytes + all.task_bytes - 1) / all.task_bytes);
}
