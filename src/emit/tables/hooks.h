// What the compiler says of a Python callback or of a call of an FFI handler, and the attributes of XLA's FFI.

#include "tables.h"

// An operand or a result.
struct host_array {
  const char *type;
  uint64_t ffi_type;  // XLA's number for the type.
  uint64_t element_bytes;
  uint64_t rank;
  const int64_t *dims;
  uint64_t alias;  // For a result that a handler updates in place, 1 + the number of its operand.
};

// The structs from here to `ffi_attributes` are laid out as XLA's FFI has them.
struct ffi_string {
  const char *bytes;
  size_t length;
};

struct ffi_scalar {
  int type;
  const void *value;
};

struct ffi_array {
  int type;
  size_t count;
  const void *values;
};

enum { FFI_ARRAY = 1, FFI_DICTIONARY, FFI_SCALAR, FFI_STRING, FFI_TOKEN_TYPE = 17 };

struct ffi_attributes {
  size_t size;
  void *extensions;
  int64_t count;
  const int *kinds;
  const struct ffi_string *const *names;  // In order.
  const void *const *values;
};

// Generated for each call.
struct host_call {
  const char *name;  // The callback's kind, or the handler's symbol.
  uint64_t operand_count, result_count;
  const struct host_array *arrays;  // The operands, and then the results.

  uint64_t index, line;
  const char *file;
  const char *unserved;  // The message for a callback that no hook serves. Null for a print, which is then skipped.

  void *handler;
  const struct ffi_attributes *attributes;
};

// The real sizes of the next array. `*sizes` is null if all are static, and otherwise lists those of all the arrays.
static inline const int64_t *next_dims(const struct host_array *array, const int64_t **sizes) {
  if (!*sizes) return array->dims;
  *sizes += array->rank;
  return *sizes - array->rank;
}

static inline size_t dense_bytes(const struct host_array *array, const int64_t *dims) {
  size_t bytes = array->element_bytes;
  for (size_t dim = 0; dim < array->rank; dim++) bytes *= dims[dim];
  return bytes;
}
