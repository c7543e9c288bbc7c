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
  XLA_AOT_ERROR_SIZES = 12,       /* A size is outside its range, or the sizes break a constraint. Nothing was written. */
  /* Only a CUDA model gives the rest. Its NAME_last_error says more of any error. */
  XLA_AOT_ERROR_GPU = 13,         /* This machine lacks a driver, cuBLASLt, or a GPU that runs the model's code. */
  XLA_AOT_ERROR_MEMORY = 14,      /* The GPU or the host has too little free memory. */
  XLA_AOT_ERROR_DRIVER = 15,      /* Another call of the driver or of cuBLASLt failed. */
  XLA_AOT_ERROR_ARRAY = 16,       /* An argument or a result is null, or not aligned. Nothing was written. */
  XLA_AOT_ERROR_CAPTURE = 17      /* The stream is being captured in a graph, but the model must wait for the GPU. */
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

/* The operations of a reduction. */
enum { XLA_AOT_ADD = 1, XLA_AOT_MULTIPLY, XLA_AOT_MINIMUM, XLA_AOT_MAXIMUM, XLA_AOT_AND, XLA_AOT_OR, XLA_AOT_XOR };

/* One device's share of a collective: it sends a message to each target, and receives one from each source. It may be
   its own peer. A message is one part of each array. Arithmetic is the model's own work, so only bytes need move. */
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

  /* The rest may be ignored. It lets a library reduce on the way, if it does so on all devices for a reducer and type.
     Such a hook puts the reduction of the sources' messages in part 0 of each array, and identity in its other parts. */
  size_t reducer;           /* XLA_AOT_ADD or another of those, if the model only reduces the parts. Otherwise 0. */
  const char *type;         /* HLO's name for the type of every element, such as "f32". */
  uint64_t identity;        /* The bits of the element that leaves any other unchanged. */
  size_t is_first_half;     /* A large all-reduce is two exchanges. A hook that reduces does nothing in the first. */
  size_t operand_count;     /* In the second, so many of the first arrays have an operand, as long as all their parts.
                               For those, the hook instead reduces the sources' operands into all parts. */
  const void *const *operands;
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
     0 means one for each CPU that the affinity mask and any cgroup's quota allow, which are read once. */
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
  /* For a CUDA model: a CUstream or cudaStream_t of the current context. Null is the legacy default stream. Such a
     model has no use for threads and parallel_for. */
  void *stream;
} xla_aot_options;

#ifdef __cplusplus
}
#endif

#define XLA_AOT_DEFAULT_OPTIONS \
  {sizeof(xla_aot_options), 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL}

#endif /* XLA_AOT_COMMON_H */
