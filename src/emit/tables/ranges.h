// An entry with ranges: its tables, and how a dispatcher finds the variant and the arrays' sizes in them.

#include "tables.h"

// The code of a size is a list of numbers: how many terms it has, and for each the coefficient, how many factors it
// has, and those. A factor is SIZE_DIMENSION plus a dimension's position, or a function followed by two sizes.
enum { SIZE_FLOORDIV, SIZE_MOD, SIZE_MIN_OF, SIZE_MAX_OF, SIZE_DIMENSION };

// These three are generated for an entry with ranges, from their namesakes in artifact/variant.rs and ranges.rs.
struct padded {
  uint64_t is_result, index, offset, element_bytes, rank;
  const int64_t *bounds;
  const int64_t *sizes;  // The code of each.
};

struct variant {
  const void *routine;          // As the target has it.
  const int64_t *least, *most;  // For each dimension.
  const struct padded *arrays;
  uint64_t array_count, sizes_offset, addresses_offset;
};

struct ranges {
  uint64_t dimension_count, parameter_count, result_count, most_rank, constraint_count, variant_count;
  const int64_t *constraints;  // The code of each, whose value is 0 for sizes that break it.
  const struct variant *variants;
};

static inline int64_t apply(int64_t function, int64_t a, int64_t b) {
  if (function == SIZE_MIN_OF) return MIN(a, b);
  if (function == SIZE_MAX_OF) return a < b ? b : a;
  if (b == 0) return 0;
  if (b == -1) return function == SIZE_MOD ? 0 : (int64_t)-(uint64_t)a;
  int rounds_down = a % b != 0 && (a % b < 0) != (b < 0);
  return function == SIZE_MOD ? a % b + (rounds_down ? b : 0) : a / b - rounds_down;
}

// The value of the size at `*code`, which is moved past it.
static inline int64_t evaluate(const int64_t **code, const int64_t *sizes) {
  uint64_t sum = 0;
  for (int64_t terms = *(*code)++; terms--;) {
    uint64_t product = *(*code)++;
    for (int64_t factors = *(*code)++; factors--;) {
      int64_t factor = *(*code)++;
      if (factor >= SIZE_DIMENSION) {
        product *= sizes[factor - SIZE_DIMENSION];
      } else {
        int64_t first = evaluate(code, sizes);
        product *= apply(factor, first, evaluate(code, sizes));
      }
    }
    sum += product;
  }
  return sum;
}

enum fit { OUT_OF_BOUNDS, SHORT, FULL };

// Fills `dims` with the array's real sizes.
static inline enum fit measure(const struct padded *array, const int64_t *sizes, int64_t *dims) {
  const int64_t *code = array->sizes;
  enum fit fit = FULL;
  for (size_t dim = 0; dim < array->rank; dim++) {
    dims[dim] = evaluate(&code, sizes);
    if (dims[dim] < 0 || dims[dim] > array->bounds[dim]) return OUT_OF_BOUNDS;
    if (dims[dim] < array->bounds[dim]) fit = SHORT;
  }
  return fit;
}

// Null for sizes that the entry does not take.
static inline const struct variant *choose(const struct ranges *ranges, const int64_t *sizes) {
  for (const struct variant *variant = ranges->variants; variant < ranges->variants + ranges->variant_count; variant++) {
    size_t dim = 0;
    while (dim < ranges->dimension_count && variant->least[dim] <= sizes[dim] && sizes[dim] <= variant->most[dim]) dim++;
    if (dim < ranges->dimension_count) continue;
    const int64_t *code = ranges->constraints;
    for (size_t constraint = 0; constraint < ranges->constraint_count; constraint++) {
      if (!evaluate(&code, sizes)) return 0;
    }
    return variant;
  }
  return 0;
}
