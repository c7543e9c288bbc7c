// Links a handler with the object of `norm`, which normalises f32[2] and then gives a scalar to the same handler.

#include <stdio.h>
#include <stdlib.h>

#include "norm.h"

static void report(void *context, const char *symbol, const char *message) {
  printf("%s: %s: %s\n", (const char *)context, symbol, message);
}

int main(void) {
  static _Alignas(XLA_AOT_SCRATCH_ALIGNMENT) char scratch[norm_SCRATCH_BYTES_FOR(1)];
  xla_aot_options options = XLA_AOT_DEFAULT_OPTIONS;
  options.threads = 1;
  options.context = "heard";
  options.custom_call_failed = report;
  float x[2] = {3, -3}, y[2];
  for (char fails = 0; fails < 2; fails++) {
    const void *args[] = {x, &fails};
    void *results[] = {y};
    int status = norm_run(args, results, scratch, &options);
    status ? printf("error %d\n", status) : printf("%g %g\n", y[0], y[1]);
  }
  return 0;
}
