// Finds out whether a short stretch of steps that runs again and again is quicker on the calling thread alone.
//
// Sharing a kernel of a few microseconds can cost more than it gains, in moving data between the cores' caches or in
// waking workers. That depends on the machine, on where the threads happen to run, and on how often the model is called,
// so it is measured. The runs are timed in rounds, and now and then one round tries the other way.

#include "support.h"

// A round's first runs are not counted: they wake the workers and bring the data to where it is used.
enum { WARM_UP_NANOSECONDS = 300000 };
// The rounds between trials double, within these limits, for as long as the trials fail.
enum { LEAST_PATIENCE = 2, MOST_PATIENCE = 64 };
// Runs that take longer than this are not tried on one thread. The compiler's estimate knows nothing of cache misses.
enum { LONGEST_NANOSECONDS = 2000000 };
// A guess at how many of the compiler's estimated cycles a core gets through, at best.
enum { MOST_CYCLES_PER_NANOSECOND = 8 };

static int64_t median(const int64_t samples[3]) {
  return MAX(MIN(samples[0], samples[1]), MIN(MAX(samples[0], samples[1]), samples[2]));
}

static void end_round(struct pace *pace, int64_t nanoseconds) {
  int64_t *times = pace->nanoseconds;
  times[pace->way] = nanoseconds;
  pace->warmth = pace->sample_count = 0;
  if (pace->is_trial) {
    // A worker may take milliseconds to get a core, and until then the ways are level. So sharing wins a near tie.
    enum way quicker = 10 * times[ALONE] < 9 * times[SHARED] ? ALONE : SHARED;
    pace->patience = quicker == pace->way ? LEAST_PATIENCE : MIN(2 * pace->patience, MOST_PATIENCE);
    pace->way = quicker;
    pace->is_trial = pace->rounds = 0;
  } else if (++pace->rounds >= pace->patience) {
    // While sharing is ahead, a trial would only make some runs late.
    pace->is_trial = pace->way == ALONE || (times[ALONE] < times[SHARED] && times[SHARED] < LONGEST_NANOSECONDS);
    if (pace->is_trial) pace->way = !pace->way;
  }
}

static void record(struct pace *pace, int64_t nanoseconds) {
  if (pace->is_trial && pace->way == ALONE && nanoseconds > LONGEST_NANOSECONDS) {
    end_round(pace, nanoseconds);
  } else if (pace->warmth < WARM_UP_NANOSECONDS) {
    pace->warmth += nanoseconds;
  } else {
    pace->samples[pace->sample_count++] = nanoseconds;
    if (pace->sample_count == sizeof pace->samples / sizeof *pace->samples) end_round(pace, median(pace->samples));
  }
}

// Runs `steps`, which by the compiler's estimate take so many `cycles` on one thread.
INTERNAL int xla_aot_run_paced(struct call *call, routine *steps, struct pace *pace, uint64_t cycles) {
  size_t threads = call->options.threads;
  if (threads == 1 || call->options.parallel_for) return steps(call);
  // Of concurrent calls, one is paced.
  if (__atomic_exchange_n(&pace->is_taken, 1, __ATOMIC_ACQUIRE)) return steps(call);
  if (pace->threads != threads) {
    pace->threads = threads;
    pace->way = SHARED;
    pace->warmth = pace->sample_count = pace->is_trial = pace->rounds = 0;
    pace->patience = LEAST_PATIENCE;
    pace->nanoseconds[ALONE] = cycles / MOST_CYCLES_PER_NANOSECOND;
  }
  if (pace->way == ALONE) call->options.threads = 1;
  int64_t start = xla_aot_nanoseconds();
  int status = steps(call);
  record(pace, xla_aot_nanoseconds() - start);
  call->options.threads = threads;
  STORE(pace->is_taken, 0, RELEASE);
  return status;
}
