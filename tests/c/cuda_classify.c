// As examples/embed/main.c, with the model compiled for CUDA.

#include "cuda.h"
#include "gpu_mlp.h"

int main(void) {
  const float x[] = {1, 0, -1, 0.5f, -2, 1, 0, 0.25f};
  float probabilities[gpu_mlp_RESULT0_ELEMENTS];
  open_gpu(0);
  const void *args[] = {new_array(x, sizeof x)};
  void *results[] = {new_array(NULL, sizeof probabilities)};
  CHECK(gpu_mlp_run(args, results, new_array(NULL, gpu_mlp_SCRATCH_BYTES), NULL) == XLA_AOT_OK);
  download(probabilities, results[0], sizeof probabilities);
  for (int at = 0; at < gpu_mlp_RESULT0_ELEMENTS; at++) printf("%.3f%c", probabilities[at], at % 3 < 2 ? ' ' : '\n');
  return 0;
}
