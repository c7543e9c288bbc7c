// An entry with ranges: checks the sizes, chooses the variant, and moves arrays between their dense and padded forms.

#include "../../../tables/ranges.h"
#include "support.h"

// CU_DEVICE_ATTRIBUTE_MAX_PITCH, which every GPU that we compile for has.
enum { MOST_PITCH = INT32_MAX };

static struct side rows_at(uint64_t start, size_t pitch) {
  return (struct side){.memory_type = CU_MEMORYTYPE_DEVICE, .device = start, .pitch = pitch};
}

static int copy_rows(struct call *call, struct side from, struct side to, size_t bytes, size_t count) {
  if (count > 1 && MAX(from.pitch, to.pitch) <= MOST_PITCH) {
    struct copy_2d copy = {from, to, bytes, count};
    return xla_aot_check(call, cu.cuMemcpy2DAsync_v2(&copy, call->options.stream), "copy rows within the GPU");
  }
  for (size_t row = 0; row < count; row++) {
    if (xla_aot_copy_bytes(call, to.device + row * to.pitch, from.device + row * from.pitch, bytes)) break;
  }
  return call->error;
}

static uint64_t product(const int64_t *sizes, size_t start, size_t end) {
  uint64_t product = 1;
  while (start < end) product *= sizes[start++];
  return product;
}

// The last dimension before `end` that is short of its bound, or else the first of all.
static size_t last_short(const struct padded *array, const int64_t *dims, size_t end) {
  while (end && dims[end - 1] == array->bounds[end - 1]) end--;
  return end ? end - 1 : 0;
}

// Fills a parameter's padded buffer, or the caller's result. The array is short of its bounds.
static int copy_array(struct call *call, const struct padded *array, const int64_t *dims, const void *dense) {
  if (!product(dims, 0, array->rank)) return 0;
  // A row runs from the last short dimension. Rows have one pitch from the short dimension before that.
  size_t row_start = last_short(array, dims, array->rank), block_start = last_short(array, dims, row_start);
  size_t bytes = product(dims, row_start, array->rank) * array->element_bytes;
  size_t pitch = product(array->bounds, row_start, array->rank) * array->element_bytes;
  size_t count = product(dims, block_start, row_start), blocks = product(dims, 0, block_start);
  for (size_t block = 0; block < blocks; block++) {
    uint64_t start = call->scratch + array->offset;
    for (size_t dim = block_start, rest = block; dim--; rest /= dims[dim]) {
      start += rest % dims[dim] * product(array->bounds, dim + 1, array->rank) * array->element_bytes;
    }
    struct side callers = rows_at((uintptr_t)dense + block * count * bytes, bytes), padded = rows_at(start, pitch);
    if (copy_rows(call, array->is_result ? padded : callers, array->is_result ? callers : padded, bytes, count)) break;
  }
  return call->error;
}

// The entry's details are its ranges.
INTERNAL int xla_aot_dispatch(struct call *call, const struct entry *entry, const int64_t *sizes) {
  static const char wrong_sizes[] = "the sizes are outside the model's ranges, or break one of its constraints";
  const struct ranges *ranges = entry->details;
  const struct variant *variant = sizes ? choose(ranges, sizes) : NULL;
  if (!variant) return xla_aot_fail(call, XLA_AOT_ERROR_SIZES, "%s", sizes ? wrong_sizes : "sizes is null");

  // The routine's own tables, in which the sizes are one more parameter.
  const void *args[ranges->parameter_count + 1], *const *callers_args = call->args;
  void *results[ranges->result_count + 1], *const *callers_results = call->results;
  uint64_t sizes_address = call->scratch + variant->sizes_offset;
  for (size_t index = 0; index < ranges->parameter_count; index++) args[index] = callers_args[index];
  args[ranges->parameter_count] = (void *)(uintptr_t)sizes_address;
  for (size_t index = 0; index < ranges->result_count; index++) results[index] = callers_results[index];
  call->args = args;
  call->results = results;

  const struct padded *arrays = variant->arrays, *end = arrays + variant->array_count;
  int64_t dims[ranges->most_rank + 1];
  for (const struct padded *array = arrays; array < end; array++) {
    enum fit fit = measure(array, sizes, dims);
    if (fit == OUT_OF_BOUNDS) return xla_aot_fail(call, XLA_AOT_ERROR_SIZES, "%s", wrong_sizes);
    const void **place = array->is_result ? (const void **)&results[array->index] : &args[array->index];
    // Null is left to be refused, unless the array is empty.
    if (fit == SHORT && (*place || !product(dims, 0, array->rank))) {
      *place = (void *)(uintptr_t)(call->scratch + array->offset);
    }
  }
  const struct routine *routine = variant->routine;
  if (xla_aot_check_present(call, entry, routine) || xla_aot_find_instance(call)) return call->error;

  for (size_t dim = 0; dim < ranges->dimension_count; dim++) {
    if (xla_aot_set_word(call, sizes_address + dim * sizeof(int32_t), sizes[dim])) return call->error;
  }
  for (const struct padded *array = arrays; array < end; array++) {
    if (array->is_result || measure(array, sizes, dims) == FULL) continue;
    if (copy_array(call, array, dims, callers_args[array->index])) return call->error;
  }
  if (xla_aot_run_steps(call, &routine->steps[call->instance->build->number])) return call->error;
  for (const struct padded *array = arrays; array < end; array++) {
    if (!array->is_result || measure(array, sizes, dims) == FULL) continue;
    if (copy_array(call, array, dims, callers_results[array->index])) return call->error;
  }
  return 0;
}
