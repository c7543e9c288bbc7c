// Gives the support code's pacing a clock of its own, and steps whose times are known.

#define HAS_THREADS 1
#include "../../src/emit/cpu/support/pace.c"
#include "check.h"

enum { THREADS = 4, MICROSECOND = 1000 };

static int64_t now, takes[2];
static int runs_alone, status;

int64_t xla_aot_nanoseconds(void) { return now; }

static int steps(struct call *call) {
  runs_alone += call->options.threads == 1;
  now += takes[call->options.threads == 1 ? ALONE : SHARED];
  return status;
}

static struct call call;
static struct pace pace;

// How many of so many runs are on one thread, if they take these microseconds. The compiler expects 10 on one thread.
static int count_alone(int runs, int64_t shared, int64_t alone) {
  size_t threads = call.options.threads;
  takes[SHARED] = shared * MICROSECOND, takes[ALONE] = alone * MICROSECOND, runs_alone = 0;
  for (int run = 0; run < runs; run++) {
    CHECK(xla_aot_run_paced(&call, steps, &pace, 10 * MICROSECOND * MOST_CYCLES_PER_NANOSECOND) == status);
    CHECK(call.options.threads == threads && !pace.is_taken);
  }
  return runs_alone;
}

static void start_afresh(void) {
  call = (struct call){.options.threads = THREADS};
  pace = (struct pace){0};
}

static void parallel_for(void *context, size_t count, xla_aot_task *task, void *closure) {
  for (size_t index = 0; index < count; index++) task(closure, index, context != 0);
}

int main(void) {
  // Sharing that beats the compiler's estimate is never given up. Otherwise one trial settles it.
  start_afresh();
  CHECK(count_alone(10000, 5, 20) == 0);
  start_afresh();
  CHECK(count_alone(100, 100, 300) == 4);
  CHECK(count_alone(10000, 100, 300) == 0);
  // One late run is not held against it.
  CHECK(count_alone(1, 5000, 300) + count_alone(1000, 100, 300) == 0);

  // The choice follows the machine as it changes, and trials are rare while it does not.
  CHECK(count_alone(20, 900, 300) > 0);
  CHECK(count_alone(10000, 900, 300) > 9700);
  count_alone(300, 100, 300);
  CHECK(count_alone(10000, 100, 300) == 0);

  // Long runs are not tried alone, and a trial ends at the first.
  start_afresh();
  CHECK(count_alone(1000, 3000, 6000) == 0);
  start_afresh();
  CHECK(count_alone(1000, 500, 14000) == 1);

  // Workers that have not yet got a core gain nothing, and cost little.
  start_afresh();
  CHECK(count_alone(10000, 315, 300) < 300);

  // What was learnt holds for one number of threads, and for our own pool.
  start_afresh();
  CHECK(count_alone(1000, 900, 300) > 900);
  call.options.parallel_for = parallel_for;
  CHECK(count_alone(1000, 900, 300) == 0);
  call.options = (xla_aot_options){.threads = 2 * THREADS};
  CHECK(count_alone(1000, 5, 300) == 0);

  start_afresh();
  status = 1;
  CHECK(count_alone(1000, 900, 300) > 900);
  puts("passed");
}
