// Serves the callbacks of testdata/callbacks/effects.hlo, and prints what happens with each kind of hook.

#include <stdio.h>
#include <string.h>

#include "effects.h"

static int serve(void *context, const xla_aot_callback *callback) {
  if (strcmp(callback->kind, "io_callback") != 0) return XLA_AOT_ERROR_CALLBACK;
  const xla_aot_buffer *z = &callback->operands[0];
  printf("%d %s:%d %s[%d] in %d bytes\n", (int)callback->index, callback->file, (int)callback->line, z->type,
         (int)z->dims[0], (int)z->bytes);
  const float *parts = z->data;
  float *sums = callback->results[0].data;
  for (int at = 0; at < z->dims[0]; at++) sums[at] = parts[2 * at] + parts[2 * at + 1];
  *(int32_t *)callback->results[1].data = ++*(int *)context;
  return 0;
}

static int refuse(void *context, const xla_aot_callback *callback) { return context && callback; }

static void report(void *context, const char *kind, const char *message) {
  if (context) printf("%s: %s\n", kind, message);
}

int main(void) {
  static _Alignas(XLA_AOT_SCRATCH_ALIGNMENT) char scratch[effects_SCRATCH_BYTES_FOR(1)];
  float x[2] = {1, 2}, sums[2];
  int32_t calls;
  int count = 0;
  const void *args[] = {x};
  void *results[] = {sums, &calls};
  xla_aot_options options = XLA_AOT_DEFAULT_OPTIONS;
  options.threads = 1;
  printf("%d\n", effects_run(args, results, scratch, &options));
  options.context = &count;
  options.custom_call_failed = report;
  printf("%d\n", effects_run(args, results, scratch, &options));
  options.callback = refuse;
  printf("%d\n", effects_run(args, results, scratch, &options));
  options.callback = serve;
  int status = effects_run(args, results, scratch, &options);
  printf("%d: %g %g %d\n", status, sums[0], sums[1], calls);
  return 0;
}
