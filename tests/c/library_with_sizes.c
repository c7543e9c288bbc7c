/* Launches the second entry of an artifact at several sizes, with the C library. It squares an s32[b,n,m].
   With an argument, the artifact is emulated. */

#include "check.h"
#include <string.h>
#include <xla_aot_runtime.h>

int main(int argc, char **argv) {
  (void)argv;
  xla_aot_load_options load = XLA_AOT_DEFAULT_LOAD_OPTIONS;
  load.emulate = argc > 1;
  xla_aot_model *first, *model;
  CHECK(!xla_aot_load("decay.aot", &load, &first) && !xla_aot_dimension(first, 0));
  CHECK(!strcmp(xla_aot_entry_name(first, 1), "square") && !xla_aot_entry_name(first, 2));
  CHECK(xla_aot_entry(first, "cube", &model) == XLA_AOT_INVALID && !model);
  puts(xla_aot_last_error());
  void *scratch, *x, *y;
  CHECK(!xla_aot_allocate(first, xla_aot_scratch_bytes(first), &scratch) && !xla_aot_entry(first, "square", &model));
  xla_aot_unload(first);
  const xla_aot_dimension_info *dimension;
  for (size_t at = 0; (dimension = xla_aot_dimension(model, at)); at++) {
    printf("%s=%d..%d ", dimension->name, (int)dimension->least, (int)dimension->most);
  }

  static const int64_t sizes[][3] = {{3, 4, 4}, {2, 3, 3}, {2, 4, 3}, {2, 3, 4}, {1, 1, 1}, {2, 5, 1}};
  xla_aot_launch_options options = XLA_AOT_DEFAULT_LAUNCH_OPTIONS;
  for (size_t call = 0; call < 5; call++) {
    int32_t values[48];
    int64_t dims[3];
    size_t bytes;
    CHECK(!xla_aot_result_at(model, 0, sizes[call], dims, NULL) && !memcmp(dims, sizes[call], sizeof dims));
    CHECK(!xla_aot_parameter_at(model, 0, sizes[call], NULL, &bytes) && (int64_t)bytes == 4 * dims[0] * dims[1] * dims[2]);
    for (int at = 0; at < 48; at++) values[at] = at + 2;
    CHECK(!xla_aot_allocate(model, bytes, &x) && !xla_aot_allocate(model, bytes, &y));
    options.sizes = sizes[call];
    const void *args[] = {x};
    CHECK(!xla_aot_upload(model, x, values, bytes) && !xla_aot_launch(model, args, &y, scratch, &options));
    CHECK(!xla_aot_download(model, values, y, bytes));
    for (int at = 0; at < (int)bytes / 4; at++) CHECK(values[at] == (at + 2) * (at + 2));
  }

  const void *args[] = {x};
  options.sizes = sizes[5];
  CHECK(xla_aot_launch(model, args, &y, scratch, &options) == XLA_AOT_INVALID);
  printf("\n%s\n", xla_aot_last_error());
  CHECK(xla_aot_launch(model, args, &y, scratch, NULL) == XLA_AOT_INVALID);
  puts(xla_aot_last_error());
  CHECK(xla_aot_result_at(model, 1, sizes[0], NULL, NULL) == XLA_AOT_INVALID);
  xla_aot_unload(model);
  return 0;
}
