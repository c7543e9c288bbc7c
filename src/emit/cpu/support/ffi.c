// The host's side of XLA's FFI, version 0.5: what a handler is called with, and the functions that it may call.
//
// The structs are laid out as those of xla/ffi/api/c_api.h. Each starts with its size up to its last member, by which
// versions are told apart, and with a list of extensions.

#include "host_call.h"

#define HEAD   \
  size_t size; \
  void *extensions

// XLA's codes, which are those of absl::Status.
enum { INVALID_ARGUMENT = 3, RESOURCE_EXHAUSTED = 8, FAILED_PRECONDITION = 9, UNIMPLEMENTED = 12 };
enum { MAJOR_VERSION = 0, MINOR_VERSION = 5, METADATA_EXTENSION = 1, EXECUTE_STAGE = 3, BUFFER_KIND = 1 };

// Errors, futures and the context are ours, and opaque to a handler. The context is the `struct call`.
struct error {
  const char *message;
  int code;
  int is_allocated;
};

struct future {
  uint32_t is_ready;
  struct error *error;
};

#define FIXED_ERROR(code, message)                \
  ({                                              \
    static struct error error = {message, code, 0}; \
    &error;                                       \
  })

static void *allocate(size_t bytes, size_t alignment) { return allocate_aligned(MAX(bytes, 1), MAX(alignment, 64)); }

static struct error *out_of_memory(void) { return FIXED_ERROR(RESOURCE_EXHAUSTED, "out of memory"); }

static void free_error(struct error *error) {
  if (error && error->is_allocated) free_aligned(error);
}

typedef struct { HEAD; const char *message; int code; } create_error_args;
static struct error *create_error(create_error_args *args) {
  size_t length = 0;
  while (args->message && args->message[length]) length++;
  struct error *error = allocate(sizeof *error + length + 1, 0);
  if (!error) return out_of_memory();
  char *message = (char *)(error + 1);
  for (size_t at = 0; at < length; at++) message[at] = args->message[at];
  message[length] = 0;
  *error = (struct error){message, args->code, 1};
  return error;
}

typedef struct { HEAD; struct error *error; const char *message; int code; } error_args;
static void describe_error(error_args *args) {
  args->message = args->error->message;
  // Older versions ask only for the message.
  if (args->size > offsetof(error_args, code)) args->code = args->error->code;
}

static void destroy_error(error_args *args) { free_error(args->error); }

static struct error *get_stream(void) { return FIXED_ERROR(UNIMPLEMENTED, "there is no stream on the CPU"); }

static struct error *get_user_data(void) {
  return FIXED_ERROR(UNIMPLEMENTED, "xla-aot gives a handler no user data");
}

static struct error *use_state(void) {
  return FIXED_ERROR(UNIMPLEMENTED, "xla-aot runs only a handler's execute stage, so it keeps no state");
}

static struct error *unsupported(void) {
  return FIXED_ERROR(UNIMPLEMENTED, "xla-aot does not support this function of XLA's FFI");
}

typedef struct { HEAD; struct call *call; size_t bytes, alignment; void *memory; } allocate_args;
static struct error *allocate_memory(allocate_args *args) {
  if (args->alignment & (args->alignment - 1)) return FIXED_ERROR(INVALID_ARGUMENT, "the alignment is no power of 2");
  args->memory = allocate(args->bytes, args->alignment);
  return args->memory ? NULL : out_of_memory();
}

typedef struct { HEAD; struct call *call; size_t bytes; void *memory; } free_args;
static struct error *free_memory(free_args *args) {
  free_aligned(args->memory);
  return NULL;
}

// The pool that a handler sees is the calling thread alone.
typedef struct { HEAD; struct call *call; void (*task)(void *); void *closure; } schedule_args;
static struct error *schedule(schedule_args *args) {
  args->task(args->closure);
  return NULL;
}

typedef struct { HEAD; struct call *call; int64_t *count; } count_threads_args;
static struct error *count_threads(count_threads_args *args) {
  *args->count = 1;
  return NULL;
}

typedef struct { HEAD; struct future *future; struct error *error; } future_args;
static struct error *create_future(future_args *args) {
  args->future = allocate(sizeof *args->future, 0);
  if (!args->future) return out_of_memory();
  *args->future = (struct future){0, NULL};
  return NULL;
}

static struct error *complete_future(future_args *args) {
  struct future *future = args->future;
  STORE(future->is_ready, 1, RELEASE);
  // The waiter may have freed it by now, which a wake does not mind.
  if (HAS_THREADS) xla_aot_wake(&future->is_ready);
  return NULL;
}

static struct error *fail_future(future_args *args) {
  args->future->error = args->error;
  return complete_future(args);
}

static struct error *await(struct future *future) {
  while (!LOAD(future->is_ready, ACQUIRE)) {
    if (HAS_THREADS) xla_aot_wait(&future->is_ready, 0);
  }
  struct error *error = future->error;
  free_aligned(future);
  return error;
}

typedef struct { HEAD; struct call *call; int64_t id; } run_id_args;
static struct error *get_run_id(run_id_args *args) {
  static int64_t runs;
  if (!args->call->run_id) args->call->run_id = __atomic_add_fetch(&runs, 1, __ATOMIC_RELAXED);
  args->id = args->call->run_id;
  return NULL;
}

typedef struct { HEAD; struct call *call; int32_t device; } device_args;
static struct error *get_device(device_args *args) {
  args->device = args->call->device;
  return NULL;
}

typedef struct { HEAD; struct call *call; const struct ffi_attributes *options; } options_args;
static struct error *get_custom_options(options_args *args) {
  static const struct ffi_attributes none = {.size = sizeof none};
  args->options = &none;
  return NULL;
}

struct version {
  HEAD;
  int major, minor;
};
#define OUR_VERSION {sizeof(struct version), NULL, MAJOR_VERSION, MINOR_VERSION}

static const struct api {
  HEAD;
  struct version version;
  const void *internal;
  void *functions[20];
  // A handler from a later version finds an error here, and not the end of the table.
  void *later_functions[32];
} api = {
    offsetof(struct api, later_functions),
    NULL,
    OUR_VERSION,
    NULL,
    {create_error, describe_error, destroy_error, /* register a handler */ unsupported, get_stream,
     /* register a type */ unsupported, get_user_data, use_state, use_state, allocate_memory, free_memory, schedule,
     count_threads, create_future, complete_future, fail_future, get_run_id, get_device,
     /* find an extension */ unsupported, get_custom_options},
    {[0 ... 31] = unsupported},
};

struct buffer {
  HEAD;
  int type;
  void *data;
  int64_t rank;
  const int64_t *dims;
};

struct buffers {
  HEAD;
  int64_t count;
  const int *kinds;
  struct buffer *const *buffers;
};

struct frame {
  HEAD;
  const struct api *api;
  struct call *call;
  int stage;
  struct buffers operands, results;
  struct ffi_attributes attributes;
  struct future *future;  // Set by a handler that has not finished when it returns.
};

typedef struct error *handler(struct frame *frame);

// A frame with this extension asks a handler to describe itself, and not to run.
static struct error *check_version(handler *function, struct frame frame) {
  struct metadata {
    size_t size;
    struct version version;
    uint32_t traits;
    int64_t state_type;
  } metadata = {.size = offsetof(struct metadata, traits) + sizeof metadata.traits, .version.major = -1};
  struct {
    size_t size;
    int type;
    void *next;
    struct metadata *metadata;
  } extension = {sizeof extension, METADATA_EXTENSION, NULL, &metadata};
  frame.extensions = &extension;
  struct error *error = function(&frame);
  if (error || (metadata.version.major == MAJOR_VERSION && metadata.version.minor >= 1)) return error;
  return FIXED_ERROR(FAILED_PRECONDITION, "it is no handler of XLA's FFI with a version from 0.1 and below 1.0");
}

INTERNAL int xla_aot_call_handler(struct call *call, const struct host_call *site, void *const *data,
                                  const int64_t *sizes) {
  size_t count = site->operand_count + site->result_count;
  struct buffer buffers[count + 1], *pointers[count + 1];
  int kinds[count + 1];
  for (size_t at = 0; at < count; at++) {
    const struct host_array *array = &site->arrays[at];
    const int64_t *dims = next_dims(array, &sizes);
    buffers[at] = (struct buffer){sizeof *buffers, NULL, array->ffi_type, data[at], array->rank, dims};
    pointers[at] = &buffers[at];
    kinds[at] = BUFFER_KIND;
    if (array->alias) {
      // The operand may be needed later, so the handler gets a copy, as both its operand and its result.
      struct buffer *operand = &buffers[array->alias - 1];
      size_t bytes = dense_bytes(array, operand->dims);
      if (bytes) __builtin_memcpy(data[at], operand->data, bytes);
      operand->data = data[at];
    }
  }
  struct frame frame = {
      .size = offsetof(struct frame, future),
      .api = &api,
      .call = call,
      .stage = EXECUTE_STAGE,
      .operands = {sizeof frame.operands, NULL, site->operand_count, kinds, pointers},
      .results = {sizeof frame.results, NULL, site->result_count, kinds, pointers + site->operand_count},
      .attributes = *site->attributes,
  };
  struct error *error = check_version(site->handler, frame);
  if (!error) error = ((handler *)site->handler)(&frame);
  if (!error && frame.future) error = await(frame.future);
  if (!error) return 0;
  int status = fail_with_message(call, XLA_AOT_ERROR_CUSTOM_CALL, site->name, error->message);
  free_error(error);
  return status;
}
