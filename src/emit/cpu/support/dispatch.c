// An entry with ranges: checks the sizes, chooses the variant, and moves arrays between their dense and padded forms.

#include "../../tables/ranges.h"
#include "support.h"

enum { TASK_BYTES = 128 << 10, PARALLEL_BYTES = 512 << 10 };

// A row is as much as is contiguous in both forms. The first `outer_rank` dimensions number the rows.
struct rows {
  const struct padded *array;
  const int64_t *dims;
  char *dense, *padded;
  size_t outer_rank, row_bytes, row_pitch, dense_bytes;
};

// Copies one task's share of the dense array's bytes.
static void copy_rows(void *const *arguments, uint64_t task, char *workspace) {
  (void)workspace;
  const struct rows *rows = arguments[0];
  size_t at = task * TASK_BYTES, end = MIN(at + TASK_BYTES, rows->dense_bytes);
  while (at < end) {
    size_t row = at / rows->row_bytes, within = at % rows->row_bytes;
    // So many rows follow at one pitch.
    size_t last = rows->outer_rank ? rows->dims[rows->outer_rank - 1] : 1, run = last - row % last;
    char *start = rows->padded;
    for (size_t dim = rows->outer_rank, pitch = rows->row_pitch; dim--; pitch *= rows->array->bounds[dim]) {
      start += row % rows->dims[dim] * pitch;
      row /= rows->dims[dim];
    }
    for (; run-- && at < end; start += rows->row_pitch, within = 0) {
      size_t bytes = MIN(rows->row_bytes - within, end - at);
      char *dense = rows->dense + at, *padded = start + within;
      __builtin_memcpy(rows->array->is_result ? dense : padded, rows->array->is_result ? padded : dense, bytes);
      at += bytes;
    }
  }
}

// Fills a parameter's padded buffer, or the caller's result. The array is short of its bounds.
static int copy_array(struct call *call, const struct padded *array, const int64_t *dims, char *dense) {
  struct rows rows = {array, dims, dense, call->scratch + array->offset, array->rank - 1, array->element_bytes, 0, 0};
  while (dims[rows.outer_rank] == array->bounds[rows.outer_rank]) rows.row_bytes *= dims[rows.outer_rank--];
  rows.row_pitch = rows.row_bytes * array->bounds[rows.outer_rank];
  rows.dense_bytes = rows.row_bytes *= dims[rows.outer_rank];
  for (size_t dim = 0; dim < rows.outer_rank; dim++) rows.dense_bytes *= dims[dim];

  void *arguments[] = {&rows};
  uint64_t tasks = (rows.dense_bytes + TASK_BYTES - 1) / TASK_BYTES;
  if (rows.dense_bytes >= PARALLEL_BYTES) return xla_aot_run_tasks(call, copy_rows, arguments, 0, tasks);
  for (uint64_t task = 0; task < tasks; task++) copy_rows(arguments, task, 0);
  return 0;
}

INTERNAL int xla_aot_dispatch(struct call *call, const struct ranges *ranges) {
  const struct variant *variant = call->sizes ? choose(ranges, call->sizes) : 0;
  if (!variant) return fail(call, XLA_AOT_ERROR_SIZES);

  // The routine's own tables, in which the sizes are one more parameter.
  int32_t *sizes = (int32_t *)(call->scratch + variant->sizes_offset);
  const void **args = (const void **)(call->scratch + variant->addresses_offset);
  void **results = (void **)args + ranges->parameter_count + 1, *const *callers_results = call->results;
  for (size_t dim = 0; dim < ranges->dimension_count; dim++) sizes[dim] = call->sizes[dim];
  for (size_t index = 0; index < ranges->parameter_count; index++) args[index] = call->args[index];
  args[ranges->parameter_count] = sizes;
  for (size_t index = 0; index < ranges->result_count; index++) results[index] = call->results[index];

  const struct padded *arrays = variant->arrays, *end = arrays + variant->array_count;
  int64_t dims[ranges->most_rank + 1];
  for (const struct padded *array = arrays; array < end; array++) {
    enum fit fit = measure(array, call->sizes, dims);
    if (fit == OUT_OF_BOUNDS) return fail(call, XLA_AOT_ERROR_SIZES);
    if (fit == FULL) continue;
    if (array->is_result) {
      results[array->index] = call->scratch + array->offset;
    } else {
      if (copy_array(call, array, dims, (char *)args[array->index])) return call->error;
      args[array->index] = call->scratch + array->offset;
    }
  }

  call->args = args;
  call->results = results;
  if (((routine *)variant->routine)(call)) return call->error;

  for (const struct padded *array = arrays; array < end; array++) {
    if (!array->is_result || measure(array, call->sizes, dims) == FULL) continue;
    if (copy_array(call, array, dims, callers_results[array->index])) return call->error;
  }
  return 0;
}
