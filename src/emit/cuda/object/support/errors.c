// Why a call failed.

#include "support.h"

int vsnprintf(char *text, size_t size, const char *format, __builtin_va_list arguments);

static _Thread_local char last_error[512];

// The compiler renames this after the model.
const char *xla_aot_last_error(void) { return last_error; }

#define PRINT(text, format)                         \
  do {                                              \
    __builtin_va_list arguments;                    \
    __builtin_va_start(arguments, format);          \
    vsnprintf(text, sizeof text, format, arguments); \
    __builtin_va_end(arguments);                    \
  } while (0)

int xla_aot_fail(struct call *call, int error, const char *format, ...) {
  if (call->error) return call->error;
  PRINT(last_error, format);
  return call->error = error;
}

int xla_aot_check(struct call *call, int status, const char *action, ...) {
  if (!status) return 0;
  char failed[256];
  PRINT(failed, action);
  const char *name, *text;
  if (cu.cuGetErrorName(status, &name) || cu.cuGetErrorString(status, &text)) {
    return xla_aot_fail(call, XLA_AOT_ERROR_DRIVER, "cannot %s: status %d", failed, status);
  }
  int is_old = status == CUDA_ERROR_UNSUPPORTED_PTX_VERSION || status == CUDA_ERROR_JIT_COMPILER_NOT_FOUND;
  int error = is_old                               ? XLA_AOT_ERROR_GPU
              : status == CUDA_ERROR_OUT_OF_MEMORY ? XLA_AOT_ERROR_MEMORY
                                                   : XLA_AOT_ERROR_DRIVER;
  const char *advice = is_old ? "; install NVIDIA's driver 580 or later in full" : "";
  return xla_aot_fail(call, error, "cannot %s: %s (%s)%s", failed, name, text, advice);
}

void *xla_aot_allocate_zeros(struct call *call, size_t bytes) {
  void *memory = calloc(MAX(bytes, 1), 1);
  if (!memory) xla_aot_fail(call, XLA_AOT_ERROR_MEMORY, "cannot allocate %zu bytes on the host", bytes);
  return memory;
}
