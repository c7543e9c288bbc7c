// Calls two models in every way that the header allows: axpy gives 2 x + y, and gram gives a times its transpose.

#define _GNU_SOURCE
#include "axpy.h"
#include "check.h"
#include "gram.h"
#include <dirent.h>
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { N = axpy_ARG0_ELEMENTS, ROWS = 70, COLUMNS = 301, THREADS = 5, GUARD = 64 };
static float x[N], y[N], a[ROWS][COLUMNS];

static xla_aot_options with_threads(size_t threads) {
  xla_aot_options options = XLA_AOT_DEFAULT_OPTIONS;
  options.threads = threads;
  return options;
}

// Runs with poisoned scratch of just the size asked for, and checks that nothing is written after it.
static int call(int (*run)(const void *const *, void *const *, void *, const xla_aot_options *), size_t bytes,
                const void *const *args, void *result, const xla_aot_options *options) {
  void *scratch;
  CHECK(posix_memalign(&scratch, XLA_AOT_SCRATCH_ALIGNMENT, bytes + GUARD) == 0);
  memset(scratch, 0xff, bytes + GUARD);
  int status = run(args, &result, scratch, options);
  for (size_t i = 0; i < GUARD; i++) CHECK(((unsigned char *)scratch)[bytes + i] == 0xff);
  free(scratch);
  return status;
}

static int axpy(const float *x, const float *y, float *result, const xla_aot_options *options) {
  const void *args[axpy_ARG_COUNT];
  args[axpy_INDEX_OF_x] = x;
  args[axpy_INDEX_OF_y] = y;
  return call(axpy_run, axpy_scratch_bytes(options), args, result, options);
}

static int gram(float *result, const xla_aot_options *options) {
  const void *args[] = {a};
  return call(gram_run, gram_scratch_bytes(options), args, result, options);
}

// Every hundredth element of x is denormal, so each thread has some to flush.
static int is_denormal(int i) { return i % 100 == 0; }

static void check_axpy(const float *result) {
  for (int i = 0; i < N; i++) CHECK(result[i] == (is_denormal(i) ? 0 : 2 * x[i] + y[i]));
}

static void run_axpy(const xla_aot_options *options) {
  float *result = malloc(axpy_RESULT0_BYTES);
  CHECK(axpy(x, y, result, options) == XLA_AOT_OK);
  check_axpy(result);
  free(result);
}

static int count_threads(void) {
  DIR *tasks = opendir("/proc/self/task");
  int entries = 0;
  while (readdir(tasks)) entries++;
  closedir(tasks);
  return entries - 2;
}

static int keeps_denormals(void) {
  volatile float tiny = 1e-40f;
  return tiny * 2 != 0;
}

struct share { xla_aot_task *task; void *closure; size_t count, worker; };

static void *run_share(void *argument) {
  struct share *share = argument;
  for (size_t i = share->worker; i < share->count; i += THREADS) {
    share->task(share->closure, share->count - 1 - i, share->worker);
    CHECK(keeps_denormals());
  }
  return NULL;
}

static void parallel_for(void *context, size_t count, xla_aot_task *task, void *closure) {
  pthread_t threads[THREADS];
  struct share shares[THREADS];
  ++*(int *)context;
  for (size_t worker = 0; worker < THREADS; worker++) {
    shares[worker] = (struct share){task, closure, count, worker};
    CHECK(pthread_create(&threads[worker], NULL, run_share, &shares[worker]) == 0);
  }
  for (size_t worker = 0; worker < THREADS; worker++) pthread_join(threads[worker], NULL);
}

// Runs the tasks itself, last first, and counts them.
static void backwards(void *context, size_t count, xla_aot_task *task, void *closure) {
  *(size_t *)context += count;
  while (count--) task(closure, count, 0);
}

static void models_share_one_pool_that_starts_late(void) {
  static float result[ROWS][ROWS];
  int before = count_threads();
  xla_aot_options one = with_threads(1), three = with_threads(3);
  run_axpy(&one);
  CHECK(count_threads() == before);
  run_axpy(&three);
  CHECK(gram(&result[0][0], &three) == XLA_AOT_OK);
  CHECK(count_threads() == before + 2);
  run_axpy(NULL);
}

static void any_threads_give_the_same_bits(void) {
  static float alone[ROWS][ROWS], other[ROWS][ROWS];
  xla_aot_options options = with_threads(1);
  CHECK(gram(&alone[0][0], &options) == XLA_AOT_OK);
  for (int i = 0; i < ROWS; i++) {
    for (int j = 0; j < ROWS; j++) {
      double sum = 0;
      for (int k = 0; k < COLUMNS; k++) sum += (double)a[i][k] * a[j][k];
      CHECK(fabs(alone[i][j] - sum) < 1e-3);
    }
  }
  for (options.threads = 2; options.threads <= THREADS; options.threads++) {
    CHECK(gram_scratch_bytes(&options) == gram_SCRATCH_BYTES_FOR(options.threads));
    memset(other, 0, sizeof other);
    CHECK(gram(&other[0][0], &options) == XLA_AOT_OK && memcmp(alone, other, sizeof alone) == 0);
  }
  const size_t thread_counts[] = {2, 3, 7, 32, 64};
  size_t tasks[5] = {0};
  options.parallel_for = backwards;
  for (int i = 0; i < 5; i++) {
    options.threads = thread_counts[i];
    options.context = &tasks[i];
    memset(other, 0, sizeof other);
    CHECK(gram(&other[0][0], &options) == XLA_AOT_OK && memcmp(alone, other, sizeof alone) == 0);
    run_axpy(&options);
  }
  CHECK(tasks[3] > 2 * tasks[0]);

  int launches = 0;
  options = with_threads(THREADS);
  options.parallel_for = parallel_for;
  options.context = &launches;
  memset(other, 0, sizeof other);
  CHECK(gram(&other[0][0], &options) == XLA_AOT_OK && memcmp(alone, other, sizeof alone) == 0);
  run_axpy(&options);
  CHECK(launches >= 2);

  static float result[N];
  options.threads = 2;
  CHECK(axpy(x, y, result, &options) == XLA_AOT_ERROR_WORKER);
}

static void donation_is_the_callers_choice(void) {
  static float state[N], result[N];
  CHECK(axpy_RESULT0_ALIAS == axpy_INDEX_OF_y);
  memcpy(state, y, sizeof y);
  CHECK(axpy(x, state, result, NULL) == XLA_AOT_OK && memcmp(state, y, sizeof y) == 0);
  check_axpy(result);
  CHECK(axpy(x, state, state, NULL) == XLA_AOT_OK);
  check_axpy(state);
}

static void arrays_need_only_their_elements_alignment(void) {
  static float arrays[3][N + 16] __attribute__((aligned(64)));
  memcpy(arrays[0] + 1, x, sizeof x);
  memcpy(arrays[1] + 3, y, sizeof y);
  CHECK(axpy(arrays[0] + 1, arrays[1] + 3, arrays[2] + 5, NULL) == XLA_AOT_OK);
  check_axpy(arrays[2] + 5);
  CHECK(arrays[2][4] == 0 && arrays[2][N + 5] == 0);
}

static void the_callers_float_mode_neither_matters_nor_changes(void) {
  static float result[N];
  fesetround(FE_UPWARD);
  feclearexcept(FE_ALL_EXCEPT);
  CHECK(axpy(x, y, result, NULL) == XLA_AOT_OK);
  volatile float one = 1, small = 1e-20f;
  CHECK(one + small > 1 && keeps_denormals());
  fesetround(FE_TONEAREST);
  check_axpy(result);
}

static void bad_calls_get_error_codes(void) {
  static char scratch[axpy_SCRATCH_BYTES_FOR(1) + 1] __attribute__((aligned(XLA_AOT_SCRATCH_ALIGNMENT)));
  static float result[N];
  const void *args[] = {x, y};
  void *results[] = {result};
  xla_aot_options options = with_threads(1);
  CHECK(axpy_run(args, results, scratch + 1, &options) == XLA_AOT_ERROR_SCRATCH);
  CHECK(axpy_run(args, results, NULL, &options) == XLA_AOT_ERROR_SCRATCH);
  options.size = 0;
  CHECK(axpy_run(args, results, scratch, &options) == XLA_AOT_ERROR_OPTIONS);

  // An older caller's struct ends early, and what follows it is not read.
  memset(&options, 0xff, sizeof options);
  options.size = offsetof(xla_aot_options, seed);
  options.threads = 2;
  run_axpy(&options);
}

static void *call_repeatedly(void *threads) {
  xla_aot_options options = with_threads((size_t)threads);
  for (int i = 0; i < 10; i++) run_axpy(&options);
  return NULL;
}

static void calls_overlap_on_small_stacks(void) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  size_t least = sysconf(_SC_THREAD_STACK_MIN);
  CHECK(pthread_attr_setstacksize(&attributes, least > 65536 ? least : 65536) == 0);
  pthread_t callers[4];
  for (size_t i = 0; i < 4; i++) CHECK(pthread_create(&callers[i], &attributes, call_repeatedly, (void *)(2 * i)) == 0);
  for (size_t i = 0; i < 4; i++) pthread_join(callers[i], NULL);
}

static void a_child_of_fork_gets_its_own_workers(void) {
  pthread_t busy;
  CHECK(pthread_create(&busy, NULL, call_repeatedly, (void *)3) == 0);
  for (int i = 0; i < 4; i++) {
    if (fork() == 0) {
      xla_aot_options options = with_threads(3);
      // Every other child only exits, which must not wait for the parent's workers.
      // The parent may have found one thread quicker, and then only some calls try the workers.
      for (int call = 0; i % 2 && call < 1000 && count_threads() == 1; call++) run_axpy(&options);
      CHECK(count_threads() == (i % 2 ? 3 : 1));
      exit(0);
    }
    int status;
    CHECK(wait(&status) > 0 && status == 0);
  }
  pthread_join(busy, NULL);
}

int main(int argc, char **argv) {
  for (int i = 0; i < N; i++) {
    x[i] = is_denormal(i) ? 1e-40f : sinf(i);
    y[i] = is_denormal(i) ? 0 : 1000 * cosf(i);
  }
  for (int i = 0; i < ROWS * COLUMNS; i++) a[i / COLUMNS][i % COLUMNS] = sinf(i);
  static float result[N];
  if (axpy(x, y, result, &(xla_aot_options){.size = sizeof(xla_aot_options), .threads = 1}) == XLA_AOT_ERROR_CPU) {
    puts("unsuitable CPU");
    return 0;
  }
  models_share_one_pool_that_starts_late();
  any_threads_give_the_same_bits();
  donation_is_the_callers_choice();
  arrays_need_only_their_elements_alignment();
  the_callers_float_mode_neither_matters_nor_changes();
  bad_calls_get_error_codes();
  calls_overlap_on_small_stacks();
  // qemu-user cannot start threads in a child of a threaded program.
  if (argc < 2 || strcmp(argv[1], "--no-fork") != 0) a_child_of_fork_gets_its_own_workers();
  puts("passed");
}
