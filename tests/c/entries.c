/* Calls the entries of one object: step, at many sizes, and the static total. testdata/entries/export_entries.py defines step. */

#define _DEFAULT_SOURCE
#include "both.h"
#include "check.h"
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#if both_step_ARG0_MAX_BYTES != 4 * 5 * 40000 * 3
#error "the greatest length is wrong"
#endif

enum { THREADS = 3 };
static char scratch[both_SCRATCH_BYTES_FOR(THREADS)] __attribute__((aligned(XLA_AOT_SCRATCH_ALIGNMENT)));

/* The end of room for any array, where a page follows that no access may touch. */
static char *guarded_end(void) {
  size_t page = sysconf(_SC_PAGESIZE), room = (both_step_ARG0_MAX_BYTES / page + 2) * page;
  char *start = (char *)mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(start != MAP_FAILED && mprotect(start + room, page, PROT_NONE) == 0);
  return start + room;
}

enum { UNTOUCHED = -77 };

/* An array against its guard page, after a word that must stay as it is. */
static int32_t *place(char *end, size_t bytes) {
  int32_t *array = (int32_t *)(end - bytes);
  array[-1] = UNTOUCHED;
  return array;
}

static void check_step(both_step_sizes sizes, char **ends, int is_in_place, const xla_aot_options *options) {
  int64_t b = sizes.b, n = sizes.n, m = sizes.m, odd_dims[] = both_step_RESULT2_DIMS(&sizes);
  CHECK(odd_dims[0] == b && odd_dims[1] == n / 2 && odd_dims[2] == m);
  int32_t *x = place(ends[0], both_step_BYTES_OF_x(&sizes)), *state = place(ends[1], both_step_BYTES_OF_state(&sizes));
  int32_t *next = is_in_place ? state : place(ends[2], both_step_RESULT0_BYTES(&sizes));
  int32_t *scaled = place(ends[3], both_step_RESULT1_BYTES(&sizes)), *odd = place(ends[4], both_step_RESULT2_BYTES(&sizes));
  for (int64_t at = 0; at < b * n * m; at++) x[at] = at % 1009 - 500;
  for (int64_t at = 0; at < b * 2 * m; at++) state[at] = 3 * at;
  const void *args[] = {x, state};
  void *results[] = {next, scaled, n > 1 ? odd : NULL};
  int status = both_step_run(&sizes, args, results, scratch, options);
  CHECK(status == (b <= n + 2 ? XLA_AOT_OK : XLA_AOT_ERROR_SIZES));
  if (status) return;

  for (int64_t row = 0; row < b; row++) {
    for (int64_t column = 0; column < m; column++) {
      int32_t sum = 0;
      for (int64_t step = 0; step < n; step++) {
        int64_t at = (row * n + step) * m + column;
        sum += x[at];
        CHECK(x[at] == at % 1009 - 500 && scaled[at] == 2 * x[at] + 1);
        CHECK(step % 2 == 0 || odd[(row * (n / 2) + step / 2) * m + column] == x[at]);
      }
      int64_t at = row * 2 * m + column;
      CHECK(next[at] == 3 * at + sum && next[at + m] == 3 * (at + m) - sum);
      CHECK(is_in_place || state[at] == 3 * at);
    }
  }
  CHECK(next[-1] == UNTOUCHED && scaled[-1] == UNTOUCHED && odd[-1] == UNTOUCHED);
}

int main(void) {
  xla_aot_options options = XLA_AOT_DEFAULT_OPTIONS;
  options.threads = THREADS;
  CHECK(both_scratch_bytes(&options) == sizeof scratch);
  memset(scratch, 0xff, sizeof scratch);
  char *ends[5];
  for (int array = 0; array < 5; array++) ends[array] = guarded_end();

  static const int64_t lengths[] = {1, 2, 3, 4, 7, 8, 31, 32, 33, 192, 1000, 1024, 1025, 6144, 20011, 39999, 40000};
  both_step_sizes sizes;
  for (size_t length = 0; length < sizeof lengths / sizeof *lengths; length++) {
    for (sizes.b = both_step_MIN_SIZE_OF_b; sizes.b <= both_step_MAX_SIZE_OF_b; sizes.b++) {
      for (sizes.n = lengths[length], sizes.m = 1; sizes.m <= both_step_MAX_SIZE_OF_m; sizes.m++) {
        check_step(sizes, ends, 0, &options);
        check_step(sizes, ends, 1, &options);
      }
    }
  }

  /* Sizes are refused before any array is touched. */
  static const both_step_sizes refused[] = {{0, 9, 1}, {6, 9, 1}, {1, 40001, 1}, {1, -1, 1}, {1, 1, INT64_MAX}, {4, 1, 1}};
  for (size_t at = 0; at < sizeof refused / sizeof *refused; at++) {
    CHECK(both_step_run(&refused[at], NULL, NULL, scratch, &options) == XLA_AOT_ERROR_SIZES);
  }
  CHECK(both_step_run(NULL, NULL, NULL, scratch, &options) == XLA_AOT_ERROR_SIZES);
  CHECK(both_step_arguments()[both_step_INDEX_OF_x].is_dynamic && !both_total_arguments()[0].is_dynamic);

  int32_t terms[both_total_ARG0_ELEMENTS] = {1, 20, 300}, total;
  const void *args[] = {terms};
  void *results[] = {&total};
  CHECK(both_total_run(args, results, scratch, &options) == XLA_AOT_OK && total == 321);
  puts("passed");
  return 0;
}
