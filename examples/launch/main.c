/* Drives an artifact of decay.hlo through the C library, on whichever target it was compiled for.

     xla-aot compile decay.hlo --target cuda
     cc main.c -lxla_aot -o launch
     ./launch decay.aot              # on a GPU
     ./launch decay.aot --emulate    # on none

   A program that uses CUDA itself passes its own device pointers, and its stream in xla_aot_launch_options. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xla_aot_runtime.h>

static void check(int status) {
  if (status == XLA_AOT_SUCCESS) return;
  fprintf(stderr, "error: %s\n", xla_aot_last_error());
  exit(status);
}

int main(int argc, char **argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: launch ARTIFACT_DIR [--emulate]\n");
    return XLA_AOT_INVALID;
  }
  xla_aot_load_options options = XLA_AOT_DEFAULT_LOAD_OPTIONS;
  options.emulate = argc > 2 && strcmp(argv[2], "--emulate") == 0;
  xla_aot_model *model;
  check(xla_aot_load(argv[1], &options, &model));

  float values[2][4] = {{0, 0, 0, 0}, {8, 16, 24, 32}};
  void *args[2], *scratch;
  for (size_t i = 0; i < 2; i++) {
    const xla_aot_array_info *parameter = xla_aot_parameter(model, i);
    if (!parameter || parameter->bytes != sizeof values[i] || xla_aot_parameter(model, 2) || xla_aot_result(model, 1)) {
      fprintf(stderr, "error: %s is not compiled from decay.hlo\n", argv[1]);
      return XLA_AOT_INVALID;
    }
    printf("%s: %s[%d]\n", parameter->name, parameter->type, (int)parameter->dims[0]);
    check(xla_aot_allocate(model, parameter->bytes, &args[i]));
    check(xla_aot_upload(model, args[i], values[i], parameter->bytes));
  }
  check(xla_aot_allocate(model, xla_aot_scratch_bytes(model), &scratch));

  /* The result takes its parameter's place, so the average never leaves the device. */
  void *results[] = {args[xla_aot_result(model, 0)->alias]};
  for (int step = 0; step < 3; step++) check(xla_aot_launch(model, (const void *const *)args, results, scratch, NULL));

  float average[4];
  check(xla_aot_download(model, average, results[0], sizeof average));
  printf("%g %g %g %g\n", average[0], average[1], average[2], average[3]);
  xla_aot_unload(model);
  return 0;
}
