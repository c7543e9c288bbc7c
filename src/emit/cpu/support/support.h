// What the support code in each object shares with itself and with the generated host program.

#include "platform/platform.h"

// One call of a model.
struct call {
  const void *const *args;
  void *const *results;
  char *scratch;
  const char *constants;
  char *workspace;  // The calling thread's. Those of the other threads follow.
  uint64_t seed;
  uint64_t device;
  const int64_t *sizes;     // For an entry with ranges.
  xla_aot_options options;  // With the thread count resolved.
  uint64_t callers_float_mode;
  int error;
  int process;  // The process's number, once the pool has needed it.
  int64_t run_id;  // Once an FFI handler has asked for it.
};

// The generated code of a host program. This and each step that can fail return 0, or else set `call->error`.
typedef int routine(struct call *call);

// Generated for each model.
struct model {
  uint64_t arena_bytes;
  uint64_t workspace_bytes;
  uint64_t devices;
  const char *constants;
  // What a processor needs for the code of each level, the best first.
  const uint32_t (*levels)[6];
  uint64_t level_count;
};
INTERNAL extern const struct model xla_aot_model;

static inline void *address(const struct call *call, struct location location) {
  const char *base = location.space == PARAMETER ? call->args[location.index]
                     : location.space == RESULT  ? call->results[location.index]
                     : location.space == SCRATCH ? call->scratch
                                                 : call->constants;
  return (char *)base + location.offset;
}

// For one device, where its targets and its sources lie in an exchange's `peers`.
struct route {
  uint32_t first_target, target_count, first_source, source_count;
};

// Generated for each exchange between devices.
struct exchange {
  const struct route *routes;  // One for each device.
  const uint32_t *peers;
  const struct location *locations;  // Of the arrays that are sent, then of those that are received.
  uint64_t sent_count, received_count;
  xla_aot_exchange fixed;  // Only the members that are the same for every device and call are set.
};

static inline int fail(struct call *call, int error) { return call->error = error; }

// Tasks that may run in any order, each with the workspace of the thread that runs it.
// The pool holds one, so a change here needs a new version of the pool.
struct job {
  void (*run)(void *const *arguments, uint64_t task, char *workspace);
  void *const *arguments;
  uint64_t first, end;
  char *workspaces;
  uint64_t workspace_bytes;
};

// Generated for each kernel of several tasks, from `Division` in kernel/ir.rs.
struct division {
  uint64_t threads, tasks;
};

// What pace.c has learnt about one stretch of steps. Each has its own, which starts as zeros.
struct pace {
  int is_taken;    // By the call that may touch the rest.
  size_t threads;  // What the rest holds for.
  enum way { SHARED, ALONE } way;
  int is_trial;
  int64_t nanoseconds[2];     // Of a run in the last round of each way.
  uint64_t rounds, patience;  // How many rounds have passed since the last trial, and how many must.
  int64_t warmth;             // How long this round has warmed up for.
  int64_t samples[3];
  size_t sample_count;
};

// launch.c: runs the tasks from `first` to before `end` on the call's threads.
INTERNAL int xla_aot_run_tasks(struct call *call, void (*run)(void *const *, uint64_t, char *), void *const *arguments,
                               uint64_t first, uint64_t end);

// pool.c: runs tasks on at most `threads` threads, until `job->first` has reached `job->end`.
INTERNAL void xla_aot_share_job(struct job *job, size_t threads, int process);

// Hooks are the caller's code, so they run in the caller's floating-point mode.
static inline int finish_hook(struct call *call, int status) {
  call->callers_float_mode = xla_aot_enter_float_mode();
  return status ? fail(call, XLA_AOT_ERROR_HOOK_FAILED) : 0;
}
