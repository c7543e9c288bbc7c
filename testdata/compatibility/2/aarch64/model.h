/* The model model, compiled by xla-aot for aarch64-unknown-linux-gnu (generic).
   Link with model.o -lm -lpthread. */

#ifndef XLA_AOT_COMMON_H
#define XLA_AOT_COMMON_H

#include <stddef.h>
#include <stdint.h>

/* What a model's run function returns. After an error, its results and donated parameters are undefined. */
enum {
  XLA_AOT_OK = 0,
  XLA_AOT_ERROR_CPU = 1,          /* This CPU lacks an instruction set that the model was compiled for. */
  XLA_AOT_ERROR_OPTIONS = 2,      /* options->size is not set. */
  XLA_AOT_ERROR_SCRATCH = 3,      /* scratch is null, or not aligned to XLA_AOT_SCRATCH_ALIGNMENT. */
  XLA_AOT_ERROR_WORKER = 4,       /* parallel_for gave a task a worker index that is not below the thread count. */
  XLA_AOT_ERROR_HOOK_MISSING = 5, /* The model needs a hook that is null. */
  XLA_AOT_ERROR_HOOK_FAILED = 6,  /* A hook did not return 0. */
  XLA_AOT_ERROR_CUSTOM_CALL = 7,  /* A custom call set its status to failure, or an FFI handler gave an error. */
  XLA_AOT_ERROR_DEVICE = 8,       /* options->device is not below the model's count of devices. */
  XLA_AOT_ERROR_CALLBACK = 9,     /* A Python callback that no hook serves was reached, as when a check has failed. */
  XLA_AOT_ERROR_SIZES = 12        /* A size is outside its range, or the sizes break a constraint. Nothing was written. */
};

#define XLA_AOT_SCRATCH_ALIGNMENT 64
#define XLA_AOT_MAX_THREADS 1024

/* An array that passes between a running model and its host. A tuple passes as its arrays, depth first. */
typedef struct xla_aot_transfer {
  int64_t channel;           /* The channel of a host send or recv; 0 for infeed and outfeed. */
  size_t index, count;       /* Which of the operation's arrays this is, and how many it has. */
  size_t bytes;              /* The length of the data, which is laid out as a parameter is. */
  const char *type;          /* HLO's name for the element type, such as "f32". */
  size_t rank;
  const int64_t *dims;       /* For each dimension, its size or bound. */
  const uint8_t *is_dynamic; /* For each dimension, whether its size follows the data. */
} xla_aot_transfer;

/* An operand or a result of a callback: dense and row-major at its real sizes, even where the model has only bounds. */
typedef struct xla_aot_buffer {
  const char *type; /* HLO's name for the element type, such as "f32". */
  size_t rank;
  const int64_t *dims;
  size_t bytes;
  void *data; /* An operand's must not be written. */
} xla_aot_buffer;

/* A Python callback that the model has reached. Its strings are static, and the rest lasts until the hook returns. */
typedef struct xla_aot_callback {
  uint64_t index;   /* JAX's number for the Python function, as the model's header lists it. */
  const char *kind; /* "pure_callback", "io_callback", "debug_callback", "debug_print", or if unknown "callback". */
  const char *file; /* The Python file's name and the line in it, or "" and 0 if the module does not say. */
  size_t line;
  size_t operand_count, result_count;
  const xla_aot_buffer *operands, *results;
} xla_aot_callback;

/* One device's share of a collective: it sends a message to each target, and receives one from each source. It may be
   its own peer. A message is one part of each array. Arithmetic is the model's own work, so only bytes move. */
typedef struct xla_aot_exchange {
  const char *name;         /* The instruction that it comes from, for error messages. */
  uint64_t signature;       /* The same at both ends of a message, unless the devices' collectives are mismatched. */
  uint64_t id;              /* What end_exchange is given. No other exchange of the model has it. */
  size_t channel;           /* Messages between two devices on one channel match in order. On any channel but 0, the
                               sender's end_exchange must not wait for the receiver. */
  size_t overlaps;          /* Whether the model computes between the start and the end. */
  size_t is_split;          /* Whether target k is sent part k of each array. Otherwise all are sent part 0. */
  size_t array_count;
  const size_t *part_bytes; /* The length of each array's parts. */
  size_t target_count, source_count;
  const uint32_t *targets, *sources;
  const void *const *sent;  /* The arrays to send, if there are targets. */
  void *const *received;    /* The arrays to fill, if there are sources. Part k of each comes from source k. */
} xla_aot_exchange;

#ifdef __cplusplus
extern "C" {
#endif

typedef void xla_aot_task(void *closure, size_t index, size_t worker);

/* Start from XLA_AOT_DEFAULT_OPTIONS. Later versions add members only at the end, where zero is the default. */
typedef struct xla_aot_options {
  /* sizeof(xla_aot_options) */
  size_t size;
  /* At most this many threads work on a call, the caller's among them, so 1 starts none.
     0 means one for each CPU in the affinity mask, which is read once. */
  size_t threads;
  /* The seed of the rng operation. */
  uint64_t seed;
  /* The first argument of each function below. They are called on the calling thread, and must not throw. */
  void *context;
  /* Replaces the built-in thread pool. Calls task(closure, index, worker) once for each index below count, and returns
     when all have returned. Tasks that run at the same time need different workers, each below the thread count. */
  void (*parallel_for)(void *context, size_t count, xla_aot_task *task, void *closure);
  /* Each fills or reads one array, and returns 0, or anything else to end the call. */
  int (*infeed)(void *context, const xla_aot_transfer *transfer, void *data);
  int (*outfeed)(void *context, const xla_aot_transfer *transfer, const void *data);
  int (*host_recv)(void *context, const xla_aot_transfer *transfer, void *data);
  int (*host_send)(void *context, const xla_aot_transfer *transfer, const void *data);
  /* Hears why a custom call failed, or the kind of a callback that no hook serves and a message with its line. */
  void (*custom_call_failed)(void *context, const char *symbol, const char *message);
  /* For a model with several devices: which one this call is, as replica * partitions + partition. */
  size_t device;
  /* The first begins an exchange and waits for no peer; of what it is given, only the arrays outlast it. The second
     waits until that exchange is done with them. Several may be under way. Each returns 0, or else ends the call. */
  int (*start_exchange)(void *context, const xla_aot_exchange *exchange);
  int (*end_exchange)(void *context, uint64_t id);
  /* Stands in for the Python callbacks: fills the results, and returns 0, or anything else to end the call. For one that
     it does not serve it returns XLA_AOT_ERROR_CALLBACK, which is as if there were no hook: a debug_print is skipped,
     and any other callback ends the call with that code. */
  int (*callback)(void *context, const xla_aot_callback *callback);
} xla_aot_options;

#ifdef __cplusplus
}
#endif

#define XLA_AOT_DEFAULT_OPTIONS \
  {sizeof(xla_aot_options), 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL}

#endif /* XLA_AOT_COMMON_H */

#ifndef XLA_AOT_MODEL_model
#define XLA_AOT_MODEL_model

/* Where a run function takes sizes, set each member of that struct within its range, and pass its address. Arrays
   are dense at their real sizes, with no padding. Other sizes give XLA_AOT_ERROR_SIZES.

   For an array whose shape depends on the sizes, the macros _DIMS, _ELEMENTS and _BYTES below take the same address,
   so they tell before a call how large each result will be. _MAX_ELEMENTS and _MAX_BYTES are constants, enough for any
   sizes. The scratch is the same for all. */

#ifndef XLA_AOT_SIZE_FUNCTIONS
#define XLA_AOT_SIZE_FUNCTIONS
/* As in Python, division rounds down. */
static inline int64_t xla_aot_floordiv(int64_t a, int64_t b) { return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0; }
static inline int64_t xla_aot_mod(int64_t a, int64_t b) { return b ? a - xla_aot_floordiv(a, b) * b : 0; }
static inline int64_t xla_aot_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t xla_aot_max(int64_t a, int64_t b) { return a < b ? b : a; }
#endif

typedef struct model_square_sizes {
  int64_t b; /* b=1..3 */
  int64_t n; /* n=1..3 */
  int64_t m; /* m=2..3 */
} model_square_sizes;
#define model_square_MIN_SIZE_OF_b 1
#define model_square_MAX_SIZE_OF_b 3
#define model_square_MIN_SIZE_OF_n 1
#define model_square_MAX_SIZE_OF_n 3
#define model_square_MIN_SIZE_OF_m 2
#define model_square_MAX_SIZE_OF_m 3

#ifdef __cplusplus
extern "C" {
#endif

/* The length of the scratch that a call with these options needs. options may be NULL. */
size_t model_scratch_bytes(const xla_aot_options *options);

/* Each runs one entry of the model, and returns XLA_AOT_OK or an error code. options may be NULL.

   args and results point to row-major arrays, as listed below, each aligned for its element type. Types below 8 bits
   take a byte an element. An array with a dynamic dimension (<=N) is padded to its bounds, and followed by the size of
   each dimension as int32_t. A result overlaps no other array, unless it is said below that it may.

   scratch is aligned to XLA_AOT_SCRATCH_ALIGNMENT, and its contents matter neither before a call nor after.
   Calls with separate scratch and results may run at the same time. */
int model_square_run(const model_square_sizes *sizes,
    const void *const *args, void *const *results, void *scratch, const xla_aot_options *options);
int model_negate_run(const void *const *args, void *const *results, void *scratch, const xla_aot_options *options);

#ifdef __cplusplus
}
#endif

/* The length of the scratch when options->threads is set to this number, as a constant expression. */
#define model_SCRATCH_BYTES_FOR(threads) ((size_t)384 + (size_t)(threads) * 64)

/* ---- The arrays of model_square_run ---- */
#define model_square_DEVICE_COUNT 1
#define model_square_ARG_COUNT 1
#define model_square_RESULT_COUNT 1

/* args[0]: s32[b,n,m] x */
#define model_square_ARG0_TYPE "s32"
#define model_square_ARG0_RANK 3
#define model_square_ARG0_DIMS(sizes_) {(sizes_)->b, (sizes_)->n, (sizes_)->m}
#define model_square_ARG0_ELEMENTS(sizes_) ((size_t)((sizes_)->b) * (size_t)((sizes_)->n) * (size_t)((sizes_)->m))
#define model_square_ARG0_BYTES(sizes_) (model_square_ARG0_ELEMENTS(sizes_) * 4)
#define model_square_ARG0_MAX_ELEMENTS 27
#define model_square_ARG0_MAX_BYTES 108
#define model_square_INDEX_OF_x 0
#define model_square_DIMS_OF_x model_square_ARG0_DIMS
#define model_square_ELEMENTS_OF_x model_square_ARG0_ELEMENTS
#define model_square_BYTES_OF_x model_square_ARG0_BYTES
#define model_square_MAX_ELEMENTS_OF_x model_square_ARG0_MAX_ELEMENTS
#define model_square_MAX_BYTES_OF_x model_square_ARG0_MAX_BYTES

/* results[0]: s32[b,n,m] result */
#define model_square_RESULT0_TYPE "s32"
#define model_square_RESULT0_RANK 3
#define model_square_RESULT0_DIMS(sizes_) {(sizes_)->b, (sizes_)->n, (sizes_)->m}
#define model_square_RESULT0_ELEMENTS(sizes_) ((size_t)((sizes_)->b) * (size_t)((sizes_)->n) * (size_t)((sizes_)->m))
#define model_square_RESULT0_BYTES(sizes_) (model_square_RESULT0_ELEMENTS(sizes_) * 4)
#define model_square_RESULT0_MAX_ELEMENTS 27
#define model_square_RESULT0_MAX_BYTES 108
#define model_square_RESULT_INDEX_OF_result 0
#define model_square_RESULT_DIMS_OF_result model_square_RESULT0_DIMS
#define model_square_RESULT_ELEMENTS_OF_result model_square_RESULT0_ELEMENTS
#define model_square_RESULT_BYTES_OF_result model_square_RESULT0_BYTES
#define model_square_RESULT_MAX_ELEMENTS_OF_result model_square_RESULT0_MAX_ELEMENTS
#define model_square_RESULT_MAX_BYTES_OF_result model_square_RESULT0_MAX_BYTES

#ifndef XLA_AOT_ARGUMENT_H
#define XLA_AOT_ARGUMENT_H

#include <stddef.h>
#include <stdint.h>

/* A row of a model's table of arguments. */
typedef struct xla_aot_argument {
  const char *name;
  const char *const *keys; /* What a checkpoint may call it. A null pointer ends the list. */
  const char *type;        /* HLO's name for the element type, such as "f32". */
  size_t rank;
  const int64_t *dims;     /* For each dimension, its size or bound. */
  size_t is_dynamic;       /* Whether a size may differ from call to call. */
  size_t bytes;            /* With the greatest sizes. */
  size_t alignment;
} xla_aot_argument;

#endif /* XLA_AOT_ARGUMENT_H */

/* A row for each of args, and then one whose name is null. See `xla-aot compile --emit=loader`. */
static inline const xla_aot_argument *model_square_arguments(void) {
  static const char *const keys[] = {
    "x", NULL,
    NULL};
  static const int64_t dims[] = {
    3, 3, 3,
    0};
  static const xla_aot_argument table[] = {
    {"x", keys + 0, "s32", 3, dims + 0, 1, 108, 4},
    {NULL, keys + 2, NULL, 0, dims + 3, 0, 0, 0}};
  return table;
}

/* ---- The arrays of model_negate_run ---- */
#define model_negate_DEVICE_COUNT 1
#define model_negate_ARG_COUNT 1
#define model_negate_RESULT_COUNT 1

/* args[0]: s32[2] x */
#define model_negate_ARG0_TYPE "s32"
#define model_negate_ARG0_RANK 1
#define model_negate_ARG0_DIMS {2}
#define model_negate_ARG0_ELEMENTS 2
#define model_negate_ARG0_BYTES 8
#define model_negate_INDEX_OF_x 0
#define model_negate_DIMS_OF_x model_negate_ARG0_DIMS
#define model_negate_ELEMENTS_OF_x model_negate_ARG0_ELEMENTS
#define model_negate_BYTES_OF_x model_negate_ARG0_BYTES

/* results[0]: s32[2] */
#define model_negate_RESULT0_TYPE "s32"
#define model_negate_RESULT0_RANK 1
#define model_negate_RESULT0_DIMS {2}
#define model_negate_RESULT0_ELEMENTS 2
#define model_negate_RESULT0_BYTES 8

#ifndef XLA_AOT_ARGUMENT_H
#define XLA_AOT_ARGUMENT_H

#include <stddef.h>
#include <stdint.h>

/* A row of a model's table of arguments. */
typedef struct xla_aot_argument {
  const char *name;
  const char *const *keys; /* What a checkpoint may call it. A null pointer ends the list. */
  const char *type;        /* HLO's name for the element type, such as "f32". */
  size_t rank;
  const int64_t *dims;     /* For each dimension, its size or bound. */
  size_t is_dynamic;       /* Whether a size may differ from call to call. */
  size_t bytes;            /* With the greatest sizes. */
  size_t alignment;
} xla_aot_argument;

#endif /* XLA_AOT_ARGUMENT_H */

/* A row for each of args, and then one whose name is null. See `xla-aot compile --emit=loader`. */
static inline const xla_aot_argument *model_negate_arguments(void) {
  static const char *const keys[] = {
    "x", NULL,
    NULL};
  static const int64_t dims[] = {
    2,
    0};
  static const xla_aot_argument table[] = {
    {"x", keys + 0, "s32", 1, dims + 0, 0, 8, 4},
    {NULL, keys + 2, NULL, 0, dims + 1, 0, 0, 0}};
  return table;
}

#endif /* XLA_AOT_MODEL_model */
