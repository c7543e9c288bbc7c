/* Loads two models on one GPU, and shows whether the second gets memory that the first has freed. */

#include <assert.h>
#include <stdio.h>
#include <xla_aot_runtime.h>

int main(void) {
  xla_aot_model *first, *second;
  assert(!xla_aot_load("decay.aot", NULL, &first) && !xla_aot_load("decay.aot", NULL, &second));
  void *freed, *reused;
  assert(!xla_aot_allocate(first, 100, &freed) && !xla_aot_free(first, freed));
  xla_aot_unload(first);
  assert(!xla_aot_allocate(second, 100, &reused));
  puts(reused == freed ? "reused" : "fresh");
  xla_aot_unload(second);
  return 0;
}
