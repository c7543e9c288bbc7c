/* Loads an artifact of xla-aot at run time, and launches it on your memory: on a GPU, on the CPU or in the emulator.
   Link with -lxla_aot. It needs neither LLVM nor a CUDA toolkit. */
#ifndef XLA_AOT_RUNTIME_H
#define XLA_AOT_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What each function returns that can fail. These are the exit statuses of the xla-aot command too. */
enum {
  XLA_AOT_SUCCESS = 0,
  XLA_AOT_INVALID = 2,     /* The artifact or an argument is wrong, or the model failed. */
  XLA_AOT_UNAVAILABLE = 3, /* This machine lacks something: a driver, a GPU, an instruction set or memory. */
  XLA_AOT_INTERNAL = 4     /* A bug in xla-aot. */
};

/* Why this thread's last failure happened. The text lasts until its next. */
const char *xla_aot_last_error(void);

/* A loaded artifact for one device. Threads may share it. On a GPU, each function makes that GPU's primary context
   current on the calling thread, as cudaSetDevice does. */
typedef struct xla_aot_model xla_aot_model;

/* Both kinds of options start with their own size. Later versions add members at the end, where zero is the default. */
typedef struct xla_aot_load_options {
  size_t size;
  size_t emulate; /* CUDA: if not 0, the kernels run on the CPU, and "device memory" is the host's. */
  size_t gpu;     /* CUDA: which of the visible GPUs to use. */
  size_t threads; /* CPU: how many threads a launch uses. 0 means one for each CPU that the process may use. */
} xla_aot_load_options;

typedef struct xla_aot_launch_options {
  size_t size;
  /* GPU: a CUstream or cudaStream_t of the primary context, on which the model is queued. The launch returns without
     waiting for the GPU, unless the model must copy a value from or to the host while it runs. These do:
       - a conditional, for its choice, and a while loop whose trip count is not known when compiling, on each trip,
         unless they are small enough to be one kernel;
       - a jax.debug.print, which is then skipped (compile with --drop-prints), and any other Python callback, at which
         the launch fails with its line;
       - an outfeed or a host send, after which the launch fails, since this library serves neither.
     Each such copy waits for all earlier work on the stream, so it cannot be captured in a CUDA graph. Other threads'
     launches of the same model wait meanwhile. Work after the last copy is still only queued.
     If the stream is null, the launch uses the default stream and waits for the results. The CPU and the emulator
     always finish first. */
  void *stream;
  uint64_t seed; /* The seed of the rng operation. */
  /* For a model with ranges: the size of each of its dimensions, in the order of xla_aot_dimension. Arrays are dense
     at their real sizes. */
  const int64_t *sizes;
} xla_aot_launch_options;

#define XLA_AOT_DEFAULT_LOAD_OPTIONS {sizeof(xla_aot_load_options), 0, 0, 0}
#define XLA_AOT_DEFAULT_LAUNCH_OPTIONS {sizeof(xla_aot_launch_options), NULL, 0, NULL}

/* Reads and checks the folder that `xla-aot compile` wrote, and uploads its constants. `options` may be null.
   Its native code is loaded into this process, so the folder must be trusted as any library is. */
int xla_aot_load(const char *folder, const xla_aot_load_options *options, xla_aot_model **model);

/* A model stands for the first entry of its artifact. This makes one for the entry of that name, which shares the
   code, the weights, the allocations and the length of the scratch. Unload each, in any order. */
int xla_aot_entry(const xla_aot_model *model, const char *name, xla_aot_model **entry);
/* Null past the last. The text lasts as long as the model. */
const char *xla_aot_entry_name(const xla_aot_model *model, size_t index);

/* The last of an artifact's models also frees what is left of xla_aot_allocate's memory. Queued launches must have
   ended. `model` may be null. */
void xla_aot_unload(xla_aot_model *model);

/* A parameter or a result. Arrays are row-major, and tuples are flattened depth first. */
typedef struct xla_aot_array_info {
  const char *name; /* Empty for a result that the module does not name. */
  const char *type; /* HLO's name for the element type, such as "f32". */
  size_t rank;
  const int64_t *dims; /* For each dimension, its size or bound. */
  size_t bytes;        /* With the greatest sizes. */
  ptrdiff_t alias; /* For a result, the parameter that it may overwrite. Otherwise -1. */
} xla_aot_array_info;

/* Each gives null past the last. What they point to lasts as long as the model. */
const xla_aot_array_info *xla_aot_parameter(const xla_aot_model *model, size_t index);
const xla_aot_array_info *xla_aot_result(const xla_aot_model *model, size_t index);
size_t xla_aot_scratch_bytes(const xla_aot_model *model);

/* A symbolic dimension, and the sizes that a launch may give it. */
typedef struct xla_aot_dimension_info {
  const char *name;
  int64_t least, most;
} xla_aot_dimension_info;

/* Null past the last. What it points to lasts as long as the model. */
const xla_aot_dimension_info *xla_aot_dimension(const xla_aot_model *model, size_t index);

/* Finds a launch's `sizes` from its arguments' shapes, or fails if the model does not take them. `dims` has, for each
   parameter, as many sizes as its rank. Those of a parameter without a symbolic dimension are not checked. */
int xla_aot_sizes_for(const xla_aot_model *model, const int64_t *const *dims, int64_t *sizes);

/* Each gives an array's real `dims` and `bytes` in a launch with these sizes, or fails if the model does not take them.
   `dims` has room for the array's rank. It and `bytes` may be null, and so may `sizes` for a model without ranges. */
int xla_aot_parameter_at(const xla_aot_model *model, size_t index, const int64_t *sizes, int64_t *dims, size_t *bytes);
int xla_aot_result_at(const xla_aot_model *model, size_t index, const int64_t *sizes, int64_t *dims, size_t *bytes);

/* `args` and `results` are tables in the host's memory, of pointers to device memory. For CUDA these and `scratch` are
   16-byte aligned. For the CPU they have their element's alignment, and `scratch` 64. Pass an aliased parameter's
   own pointer as its result to update it in place; otherwise a result overlaps nothing. Launches may overlap in time
   if they have their own results and scratch. `options` may be null. */
int xla_aot_launch(const xla_aot_model *model, const void *const *args, void *const *results, void *scratch,
                   const xla_aot_launch_options *options);

/* Device memory, for programs that do not call CUDA themselves. The copies finish before they return, and do not
   wait for work on your streams. Fresh memory has unspecified contents. */
int xla_aot_allocate(const xla_aot_model *model, size_t bytes, void **memory);
int xla_aot_free(const xla_aot_model *model, void *memory);
int xla_aot_upload(const xla_aot_model *model, void *to, const void *from, size_t bytes);
int xla_aot_download(const xla_aot_model *model, void *to, const void *from, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif /* XLA_AOT_RUNTIME_H */
