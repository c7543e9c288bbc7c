// Uses two models as CUDA programs do, on two GPUs. It is both C and C++.
//
// The model step adds its second parameter and {1, 2, 3, 4} to its first, which it may overwrite. The model doubling
// doubles three numbers until the first reaches 20, and adds {1, 2, 4}.

#include "cuda.h"
#include "doubling.h"
#include "step.h"
#include <pthread.h>
#include <string.h>

#if !step_IS_CAPTURABLE || doubling_IS_CAPTURABLE
#error "only a loop of unknown length waits"
#endif

// What a call of step needs.
struct job {
  const void *args[2];
  void *results[1], *scratch;
  xla_aot_options options;
};

static struct job new_job(void) {
  static const float zeros[4] = {0}, tens[4] = {10, 10, 10, 10};
  void *sum = new_array(zeros, sizeof zeros), *scratch = new_array(NULL, step_SCRATCH_BYTES);
  struct job job = {{sum, new_array(tens, sizeof tens)}, {sum}, scratch, XLA_AOT_DEFAULT_OPTIONS};
  job.options.stream = new_stream();
  return job;
}

static int run(const struct job *job) { return step_run(job->args, job->results, job->scratch, &job->options); }

static int has_made(const struct job *job, int steps) {
  float sum[4];
  download(sum, job->results[0], sizeof sum);
  return sum[0] == 11 * steps && sum[1] == 12 * steps && sum[2] == 13 * steps && sum[3] == 14 * steps;
}

static void finish(const struct job *job, int steps) {
  CU(cuStreamSynchronize, job->options.stream);
  CHECK(has_made(job, steps));
  free_array(job->args[0]), free_array(job->args[1]), free_array(job->scratch);
  CU(cuStreamDestroy_v2, job->options.stream);
}

static void calls_only_queue_work_on_their_stream(void) {
  struct job job = new_job();
  for (int step = 0; step < 3; step++) CHECK(!run(&job));
  CHECK(has_made(&job, 0));
  CU(cuStreamSynchronize, job.options.stream);
  CHECK(!step_run(job.args, job.results, job.scratch, NULL) && has_made(&job, 4));
  // A program that was built before the options had a stream.
  job.options.size = offsetof(xla_aot_options, stream);
  CHECK(!run(&job) && has_made(&job, 5));
  job.options.size = sizeof job.options;
  // Unloading waits for what is queued.
  CHECK(!run(&job) && !step_unload() && has_made(&job, 6));
  finish(&job, 6);
}

static void even_the_first_call_can_be_captured(void) {
  struct job job = new_job();
  void *graph, *launchable, *stream = job.options.stream;
  CU(cuStreamBeginCapture_v2, stream, 0);
  CHECK(!run(&job) && !run(&job));
  CU(cuStreamEndCapture, stream, &graph);
  CU(cuGraphInstantiateWithFlags, &launchable, graph, 0);
  for (int replay = 0; replay < 3; replay++) CU(cuGraphLaunch, launchable, stream);
  finish(&job, 6);
  CU(cuGraphExecDestroy, launchable);
  CU(cuGraphDestroy, graph);
}

static void a_model_that_waits_says_that_it_cannot_be_captured(void) {
  float x[3] = {3, 1, -1};
  const void *args[] = {new_array(x, sizeof x)};
  void *results[] = {new_array(NULL, sizeof x)}, *scratch = new_array(NULL, doubling_SCRATCH_BYTES), *graph;
  xla_aot_options options = XLA_AOT_DEFAULT_OPTIONS;
  options.stream = new_stream();
  CU(cuStreamBeginCapture_v2, options.stream, 0);
  CHECK(doubling_run(args, results, scratch, &options) == XLA_AOT_ERROR_CAPTURE);
  CHECK(strstr(doubling_last_error(), "being captured") && !*step_last_error());
  CU(cuStreamEndCapture, options.stream, &graph);
  CU(cuGraphDestroy, graph);
  CU(cuStreamDestroy_v2, options.stream);

  CHECK(!doubling_run(args, results, scratch, NULL));
  download(x, results[0], sizeof x);
  CHECK(x[0] == 25 && x[1] == 10 && x[2] == -4);
  free_array(args[0]), free_array(results[0]), free_array(scratch);
  CHECK(!doubling_unload());
}

#define REFUSED(change, error, message)                            \
  do {                                                             \
    struct job wrong = job;                                        \
    wrong.change;                                                  \
    CHECK(run(&wrong) == error && strstr(step_last_error(), message)); \
  } while (0)

static void wrong_calls_are_refused(void) {
  struct job job = new_job();
  REFUSED(args[1] = NULL, XLA_AOT_ERROR_ARRAY, "args[1] is null");
  REFUSED(results[0] = NULL, XLA_AOT_ERROR_ARRAY, "results[0] is null");
  REFUSED(results[0] = (char *)job.results[0] + 4, XLA_AOT_ERROR_ARRAY, "results[0] is not aligned to 16 bytes");
  REFUSED(scratch = NULL, XLA_AOT_ERROR_SCRATCH, "scratch is null");
  REFUSED(scratch = (char *)job.scratch + 16, XLA_AOT_ERROR_SCRATCH, "not aligned to 64 bytes");
  REFUSED(options.size = 0, XLA_AOT_ERROR_OPTIONS, "options->size");
  REFUSED(options.device = 1, XLA_AOT_ERROR_DEVICE, "the current context chooses the GPU");
  CHECK(step_run(NULL, job.results, job.scratch, NULL) == XLA_AOT_ERROR_ARRAY);
  finish(&job, 0);
}

static void each_context_has_its_own_copy(void) {
  struct job job = new_job();
  open_gpu(1);
  struct job other = new_job();
  CHECK(!run(&other));
  CHECK(run(&job) == XLA_AOT_ERROR_DRIVER && strstr(step_last_error(), "CUDA_ERROR_INVALID_"));
  finish(&other, 1);
  // The context keeps its handle, and loses the model.
  CU(cuDevicePrimaryCtxReset_v2, 1);
  other = new_job();
  CHECK(!run(&other));
  finish(&other, 1);
  CHECK(!step_unload());
  CU(cuDevicePrimaryCtxRelease_v2, 1);
  open_gpu(0);
  CHECK(!run(&job));
  finish(&job, 1);
}

// On a thread that has no context yet, and has had no error.
static void *run_ten(void *job) {
  for (int step = 0; step < 10; step++) CHECK(!run((struct job *)job) && !*step_last_error());
  return NULL;
}

static void threads_load_the_model_once(void) {
  struct job jobs[4];
  pthread_t threads[4];
  CHECK(!step_unload());
  for (int at = 0; at < 4; at++) jobs[at] = new_job();
  for (int at = 0; at < 4; at++) CHECK(!pthread_create(&threads[at], NULL, run_ten, &jobs[at]));
  for (int at = 0; at < 4; at++) CHECK(!pthread_join(threads[at], NULL));
  for (int at = 0; at < 4; at++) finish(&jobs[at], 10);
}

int main(void) {
  CHECK(!step_unload());
  open_gpu(0);
  calls_only_queue_work_on_their_stream();
  even_the_first_call_can_be_captured();
  a_model_that_waits_says_that_it_cannot_be_captured();
  wrong_calls_are_refused();
  each_context_has_its_own_copy();
  threads_load_the_model_once();
  CHECK(!step_unload() && !step_unload());
  CU(cuDevicePrimaryCtxRelease_v2, 0);
  puts("passed");
  return 0;
}
