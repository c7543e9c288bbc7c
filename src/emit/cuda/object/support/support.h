// What the support code in a CUDA object shares with itself and with the generated tables.
//
// It does for a C program what runtime/cuda/ does for `run`, and asks the same of the driver. A function that can fail
// returns 0, or else has set `call->error` and returns that.

#include "../../../tables/tables.h"
#include "driver.h"

void *calloc(size_t count, size_t bytes);
void free(void *memory);

// A pthread_mutex_t of glibc or musl, which starts as zeros.
struct mutex {
  uint64_t opaque[8];
};
int pthread_mutex_lock(struct mutex *mutex);
int pthread_mutex_unlock(struct mutex *mutex);

// One call of any of the model's functions.
struct call {
  const void *const *args;
  void *const *results;
  uint64_t scratch;
  struct instance *instance;
  uint64_t trip;  // How many the innermost `repeat` has made.
  xla_aot_options options;
  int error;
};

// These are generated from their namesakes in artifact/.
struct step {
  int (*run)(struct call *call, const struct step *step);
  // Each `run` says what these are.
  uint64_t number;
  const struct location *locations;
  const void *details;
};

struct steps {
  uint64_t count;
  const struct step *first;
};

enum { MOST_TENSOR_RANK = 5 };

// What cuTensorMapEncodeTiled is told.
struct tensor_map {
  uint64_t argument, offset;
  uint32_t type, rank, swizzle, l2_promotion;
  uint64_t dims[MOST_TENSOR_RANK], strides[MOST_TENSOR_RANK];
  uint32_t box[MOST_TENSOR_RANK];
};

struct kernel {
  const char *symbol;
  uint32_t part, blocks, threads, shared_bytes, argument_count, tensor_map_count, overlaps_previous;
  const struct tensor_map *tensor_maps;
};

// A call of cuBLASLt, with the library's own numbers for types.
struct product {
  const char *description;
  int32_t compute_type, scale_type, batches;
  uint64_t one;  // Its bits, in the scale type.
  struct matrix {
    int32_t type, is_transposed;
    uint32_t alignment;
    int64_t rows, columns, leading, batch_stride;
    int64_t offset, trip_stride;  // In bytes.
  } const *matrices;              // A, B and D.
};

// A library that some steps call. It keeps its own state in `instance->library`.
struct library {
  int (*load)(struct call *call, struct instance *instance);
  void (*unload)(struct call *call, struct instance *instance);
};

struct build {
  uint64_t number, part_count, kernel_count, product_count, constant_bytes;
  const struct kernel *kernels;
  const struct product *products;
  const void *constants;
  const struct library *library;  // Or null.
};

// What an architecture has of its build.
struct code {
  const char *architecture;
  const struct build *build;
  uint32_t least_capability, most_cubin_capability, most_ptx_capability;
  const void *const *cubins;  // For each part. Either these or the PTX may be null.
  const void *ptx;
};

struct routine {
  const struct steps *steps;  // For each build.
  const uint8_t *is_empty_parameter, *is_empty_result;
};

struct entry {
  // Finds the routine in `details`, and runs it.
  int (*run)(struct call *call, const struct entry *entry, const int64_t *sizes);
  const void *details;
  uint64_t parameter_count, result_count;
};

struct model {
  const char *architectures;  // For messages.
  uint64_t code_count;
  const struct code *codes;  // The newest first.
  // A library's workspace lies in the scratch, after the planned bytes.
  uint64_t scratch_bytes, planned_bytes, workspace_bytes, workspace_alignment;
};
INTERNAL extern const struct model xla_aot_model;

// The model in one context.
struct instance {
  struct instance *next;
  unsigned long long context_id;
  struct mutex loading;
  int is_loaded;
  const struct build *build;
  size_t module_count;
  void **modules;    // For each part, or one for all.
  void **functions;  // For each kernel.
  uint64_t constants;
  void *library;
};

static inline uint64_t address(const struct call *call, struct location location) {
  uint64_t base = location.space == PARAMETER ? (uintptr_t)call->args[location.index]
                  : location.space == RESULT  ? (uintptr_t)call->results[location.index]
                  : location.space == SCRATCH ? call->scratch
                                              : call->instance->constants;
  return base + location.offset;
}

#define FORMAT(position) __attribute__((format(printf, position, position + 1)))

// errors.c: the first failure of a call stands, so that cleaning up after it hides nothing.
INTERNAL int xla_aot_fail(struct call *call, int error, const char *format, ...) FORMAT(3);
// Reports a status of the driver that is not 0 as "cannot `action`".
INTERNAL int xla_aot_check(struct call *call, int status, const char *action, ...) FORMAT(3);
// Zeros in the host's memory. Null after a failure.
INTERNAL void *xla_aot_allocate_zeros(struct call *call, size_t bytes);

// driver.c
#define FUNCTION_POINTER(symbol, ...) int (*symbol)(__VA_ARGS__);
#define FUNCTION_SYMBOL(symbol, ...) #symbol "\0"
INTERNAL extern struct driver { DRIVER_FUNCTIONS(FUNCTION_POINTER) } xla_aot_driver;
#define cu xla_aot_driver

// A library that is opened when it is first needed, and stays open.
struct shared_library {
  const char *files;    // The names to try. A zero ends each, and another the list.
  const char *symbols;  // Likewise.
  void *functions;      // Is given the address of each.
  const char *advice;
  struct mutex opening;
  int is_open;
};
INTERNAL int xla_aot_open(struct call *call, struct shared_library *library);
// Starts the driver, and sees that the thread has a context.
INTERNAL int xla_aot_current_context(struct call *call, unsigned long long *id);

// load.c: sets `call->instance`, and loads the model if the current context does not have it yet.
INTERNAL int xla_aot_find_instance(struct call *call);

// call.c: refuses null for an array that is not empty.
INTERNAL int xla_aot_check_present(struct call *call, const struct entry *entry, const struct routine *routine);

// steps.c
INTERNAL int xla_aot_run_steps(struct call *call, const struct steps *steps);
INTERNAL int xla_aot_copy_bytes(struct call *call, uint64_t to, uint64_t from, size_t bytes);
INTERNAL int xla_aot_set_word(struct call *call, uint64_t to, uint32_t value);
// Each waits for the stream.
INTERNAL int xla_aot_upload(struct call *call, uint64_t to, const void *from, size_t bytes, void *stream);
INTERNAL int xla_aot_download(struct call *call, void *to, uint64_t from, size_t bytes, void *stream);
