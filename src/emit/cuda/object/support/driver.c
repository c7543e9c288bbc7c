// Opens the driver, and finds the calling thread's context.

#include "support.h"

void *dlopen(const char *file, int flags);
void *dlsym(void *handle, const char *symbol);
char *dlerror(void);
enum { RTLD_NOW = 2 };

struct driver xla_aot_driver;

static const char *after(const char *text) {
  while (*text++) {}
  return text;
}

static int bind_functions(struct call *call, const struct shared_library *library) {
  void *handle = NULL, **function = library->functions;
  for (const char *file = library->files; *file && !handle; file = after(file)) handle = dlopen(file, RTLD_NOW);
  for (const char *symbol = library->symbols; handle && *symbol; symbol = after(symbol)) {
    if (!(*function++ = dlsym(handle, symbol))) handle = NULL;
  }
  return handle ? 0 : xla_aot_fail(call, XLA_AOT_ERROR_GPU, "%s; %s", dlerror(), library->advice);
}

int xla_aot_open(struct call *call, struct shared_library *library) {
  if (LOAD(library->is_open, ACQUIRE)) return 0;
  pthread_mutex_lock(&library->opening);
  if (!library->is_open && !bind_functions(call, library)) STORE(library->is_open, 1, RELEASE);
  pthread_mutex_unlock(&library->opening);
  return call->error;
}

static int start_driver(struct call *call) {
  static struct shared_library driver = {.files = "libcuda.so.1\0",
                                         .symbols = DRIVER_FUNCTIONS(FUNCTION_SYMBOL),
                                         .functions = &cu,
                                         .advice = "install NVIDIA's driver 580 or later"};
  static int is_started;
  if (LOAD(is_started, ACQUIRE)) return 0;
  if (xla_aot_open(call, &driver)) return call->error;
  if (xla_aot_check(call, cu.cuInit(0), "find a usable GPU")) return call->error = XLA_AOT_ERROR_GPU;
  STORE(is_started, 1, RELEASE);
  return 0;
}

int xla_aot_current_context(struct call *call, unsigned long long *id) {
  void *context;
  if (start_driver(call) || xla_aot_check(call, cu.cuCtxGetCurrent(&context), "find the context")) return call->error;
  // As CUDA's runtime does. The context is never released, since it stays current.
  int device;
  if (!context && (xla_aot_check(call, cu.cuDeviceGet(&device, 0), "find the first GPU") ||
                   xla_aot_check(call, cu.cuDevicePrimaryCtxRetain(&context, device), "open the GPU") ||
                   xla_aot_check(call, cu.cuCtxSetCurrent(context), "select the GPU"))) {
    return call->error;
  }
  // A new context may have the handle of one that was destroyed, but never its id.
  return xla_aot_check(call, cu.cuCtxGetId(context, id), "find the context");
}
