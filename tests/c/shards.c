// Calls each device of testdata/sharded/scale_rows.hlo, whose weights are bound as tests/devices/shards.rs has them.

#include "check.h"
#include "m.h"
#include <stdlib.h>

static char scratch[m_SCRATCH_BYTES_FOR(1)] __attribute__((aligned(64)));

// Leaves room to misalign it.
static char *read_shards(size_t device) {
  char path[100], *shards = (char *)malloc(m_SHARDS_BYTES + 1);
  snprintf(path, sizeof path, "m.aot/%s", m_shards_file(device));
  FILE *file = fopen(path, "rb");
  CHECK(file && fread(shards, 1, m_SHARDS_BYTES + 1, file) == m_SHARDS_BYTES);
  fclose(file);
  return shards;
}

int main(void) {
  float x[2][3] = {{1, 2, 3}, {4, 5, 6}}, y[2][3];
  const void *args[m_ARG_COUNT] = {x};
  void *results[] = {y};
  xla_aot_options options = XLA_AOT_DEFAULT_OPTIONS;
  options.threads = 1;
  for (options.device = 0; options.device < m_DEVICE_COUNT; options.device++) {
    char *shards = read_shards(options.device), *others = read_shards(options.device ^ 2);
    CHECK(m_run(shards, m_SHARDS_BYTES, args, results, scratch, &options) == XLA_AOT_OK);
    for (size_t i = 0; i < 2; i++) {
      size_t row = options.device / 2 * 2 + i;
      for (size_t j = 0; j < 3; j++) CHECK(y[i][j] == x[i][j] * (float)(row + 1) + (float)(10 + row * 3 + j) + 100);
    }
    CHECK(m_run(NULL, m_SHARDS_BYTES, args, results, scratch, &options) == XLA_AOT_ERROR_SHARDS);
    CHECK(m_run(shards, m_SHARDS_BYTES - 1, args, results, scratch, &options) == XLA_AOT_ERROR_SHARDS);
    CHECK(m_run(shards + 1, m_SHARDS_BYTES, args, results, scratch, &options) == XLA_AOT_ERROR_SHARDS);
    CHECK(m_run(others, m_SHARDS_BYTES, args, results, scratch, &options) == XLA_AOT_ERROR_SHARDS);
    free(shards), free(others);
  }
  CHECK(!m_shards_file(options.device) && m_run(NULL, 0, args, results, scratch, &options) == XLA_AOT_ERROR_DEVICE);
  puts("passed");
}
