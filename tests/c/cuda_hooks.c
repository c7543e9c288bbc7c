// Serves the hooks of three CUDA models, and prints what happens.
//
// The model feed sends to the outfeed the sum of its parameter and the infeed. The model effects is
// testdata/callbacks/effects.hlo. The model some hands the first n of four numbers to a callback.

#include "cuda.h"
#include "effects.h"
#include "feed.h"
#include "some.h"
#include <string.h>

static int give(void *context, const xla_aot_transfer *transfer, void *data) {
  memcpy(data, context, transfer->bytes);
  return 0;
}

static int show(void *context, const xla_aot_transfer *transfer, const void *data) {
  const int32_t *sums = data;
  printf("%s[%d,%d]: %d %d %d\n", transfer->type, (int)transfer->dims[0], (int)transfer->dims[1],
         sums[0], sums[1], sums[2]);
  return !context;
}

static int refuse(void *context, const xla_aot_transfer *transfer, void *data) {
  return context && transfer && data ? -7 : 0;
}

static int serve(void *context, const xla_aot_callback *callback) {
  if (strcmp(callback->kind, "io_callback") != 0) return XLA_AOT_ERROR_CALLBACK;
  const xla_aot_buffer *z = &callback->operands[0];
  printf("%d %s:%d %s[%d]\n", (int)callback->index, callback->file, (int)callback->line, z->type, (int)z->dims[0]);
  const float *parts = z->data;
  float *sums = callback->results[0].data;
  for (int at = 0; at < z->dims[0]; at++) sums[at] = parts[2 * at] + parts[2 * at + 1];
  *(int32_t *)callback->results[1].data = ++*(int *)context;
  return 0;
}

static int add_up(void *context, const xla_aot_callback *callback) {
  const xla_aot_buffer *x = &callback->operands[0];
  int32_t *sum = callback->results[0].data;
  *sum = 0;
  for (int at = 0; at < x->dims[0]; at++) *sum += ((const int32_t *)x->data)[at];
  printf("%s[%d] in %d bytes\n", x->type, (int)x->dims[0], (int)x->bytes);
  return !context;
}

static void report(void *context, const char *kind, const char *message) {
  if (context && message) printf("no hook for the %s\n", kind);
}

static xla_aot_options options = XLA_AOT_DEFAULT_OPTIONS;
static const void *args[1];
static void *results[2], *scratch;

#define RUN(model)                                                  \
  do {                                                              \
    int status = model##_run(args, results, scratch, &options);     \
    if (status) printf("%d: %s\n", status, model##_last_error());   \
  } while (0)

int main(void) {
  open_gpu(0);
  scratch = new_array(NULL, feed_SCRATCH_BYTES + effects_SCRATCH_BYTES + some_SCRATCH_BYTES);
  int32_t x[] = {1, 2, 3}, fed[] = {10, 20, 30}, number;
  args[0] = new_array(x, sizeof x);
  options.context = fed;
  options.outfeed = show;
  RUN(feed);
  options.infeed = refuse;
  RUN(feed);
  options.infeed = give;
  RUN(feed);

  float y[2] = {1, 2};
  int count = 0;
  args[0] = new_array(y, sizeof y);
  results[0] = new_array(NULL, sizeof y);
  results[1] = new_array(NULL, sizeof number);
  options.context = &count;
  options.custom_call_failed = report;
  RUN(effects);
  options.callback = serve;
  RUN(effects);
  download(y, results[0], sizeof y);
  download(&number, results[1], sizeof number);
  printf("%g %g %d\n", y[0], y[1], number);

  args[0] = new_array(&x[2], sizeof x[2]);
  options.callback = add_up;
  RUN(some);
  download(&number, results[0], sizeof number);
  printf("%d\n", number);
  return 0;
}
