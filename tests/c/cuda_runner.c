// Runs an entry of the model m once, on a stream of its own, from the files arg0... to result0...
//
// case.h defines RUN, which calls the entry, and ARG_BYTES and RESULT_BYTES, which list a length and a comma for
// each array.

#include "case.h"
#include "cuda.h"
#include "m.h"

static FILE *open_file(const char *stem, size_t number, const char *mode) {
  char name[32];
  sprintf(name, "%s%zu", stem, number);
  FILE *file = fopen(name, mode);
  CHECK(file);
  return file;
}

int main(void) {
  static const size_t arg_bytes[] = {ARG_BYTES 0}, result_bytes[] = {RESULT_BYTES 0};
  enum { ARGS = sizeof arg_bytes / sizeof(size_t) - 1, RESULTS = sizeof result_bytes / sizeof(size_t) - 1 };
  static char host[1 << 20];
  const void *args[ARGS + 1];
  void *results[RESULTS + 1];

  // First, so that a planned failure of loading is the model's. It also has to find a context by itself.
  int status = m_load();
  if (status) {
    printf("%d: %s\n", status, m_last_error());
    // It has left nothing behind, and may be tried again.
    if (m_load()) return 0;
  }
  for (size_t at = 0; at != ARGS; at++) {
    FILE *file = open_file("arg", at, "rb");
    CHECK(fread(host, 1, sizeof host, file) == arg_bytes[at] && !fclose(file));
    args[at] = new_array(host, arg_bytes[at]);
  }
  for (size_t at = 0; at != RESULTS; at++) results[at] = new_array(NULL, result_bytes[at]);
  CHECK(m_scratch_bytes(NULL) == m_SCRATCH_BYTES);
  void *scratch = new_array(NULL, m_SCRATCH_BYTES);
  xla_aot_options options = XLA_AOT_DEFAULT_OPTIONS;
  options.stream = new_stream();
  options.seed = UINT64_C(0x123456789a);

  status = RUN(args, results, scratch, &options);
  CU(cuStreamSynchronize, options.stream);
  for (size_t at = 0; !status && at != RESULTS; at++) {
    CHECK(result_bytes[at] <= sizeof host);
    download(host, results[at], result_bytes[at]);
    FILE *file = open_file("result", at, "wb");
    CHECK(fwrite(host, 1, result_bytes[at], file) == result_bytes[at] && !fclose(file));
  }

  for (size_t at = 0; at != ARGS; at++) free_array(args[at]);
  for (size_t at = 0; at != RESULTS; at++) free_array(results[at]);
  free_array(scratch);
  CU(cuStreamDestroy_v2, options.stream);
  int unloaded = m_unload();
  CU(cuDevicePrimaryCtxRelease_v2, 0);
  if (status || unloaded) printf("%d: %s\n", status ? status : unloaded, m_last_error());
  return 0;
}
