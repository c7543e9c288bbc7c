/* In C99 and C++. Maps the files that it is given onto the models `one` and `two`, and prints the error, or else what
   `one` gives. Both compute w * x + b, and `one` also hands back its arguments `mask` and `tiny`. */

#include "one.h"
#include "two.h"
#include "xla_aot_weights.h"
#include "check.h"

static int run(xla_aot_weights *weights) {
  const float x[] = {1, 10};
  const void *args[one_ARG_COUNT] = {NULL}, *other_args[two_ARG_COUNT] = {NULL};
  args[one_INDEX_OF_x] = other_args[two_INDEX_OF_x] = x;
  if (xla_aot_weights_bind(weights, one_arguments(), args)) return 1;
  CHECK(xla_aot_weights_bind(weights, two_arguments(), other_args) == 0);
  CHECK(args[one_INDEX_OF_p_h_0_w] == other_args[two_INDEX_OF_q_h_0_w]);
  CHECK((uintptr_t)args[one_INDEX_OF_p_h_0_w] % sizeof(float) == 0);

  static char room[one_SCRATCH_BYTES_FOR(1) + two_SCRATCH_BYTES_FOR(1) + XLA_AOT_SCRATCH_ALIGNMENT];
  void *scratch = room + -(uintptr_t)room % XLA_AOT_SCRATCH_ALIGNMENT;
  xla_aot_options options = XLA_AOT_DEFAULT_OPTIONS;
  options.threads = 1;
  float y[2];
  unsigned char mask[2], tiny[2];
  void *results[] = {y, mask, tiny};
  CHECK(one_run(args, results, scratch, &options) == XLA_AOT_OK);
  printf("%g %g, %d %d, %d %d\n", y[0], y[1], mask[0], mask[1], tiny[0], tiny[1]);

  /* `two` updates w in place. */
  float *w = (float *)(uintptr_t)other_args[two_INDEX_OF_q_h_0_w];
  results[0] = w;
  CHECK(two_run(other_args, results, scratch, &options) == XLA_AOT_OK);
  CHECK(memcmp(w, y, sizeof y) == 0);
  return 0;
}

/* A `-` among the files starts afresh. */
int main(int argc, char **argv) {
  const xla_aot_argument *x = &one_arguments()[one_INDEX_OF_x];
  CHECK(!strcmp(x->name, "x") && !strcmp(x->type, "f32") && x->rank == 1 && x->dims[0] == 2 && x->bytes == 8);
  CHECK(one_arguments()[one_ARG_COUNT].name == NULL);
  for (int at = 1; at < argc; at++) {
    xla_aot_weights weights = XLA_AOT_NO_WEIGHTS;
    int failed = 0;
    for (; at < argc && strcmp(argv[at], "-"); at++) failed = failed || xla_aot_weights_map(&weights, argv[at]);
    if (failed || run(&weights)) printf("error: %s\n", weights.error);
    xla_aot_weights_unmap(&weights);
  }
  return 0;
}
