// Custom calls that take an XlaCustomCallStatus, and the functions of XLA's with which they set it.

#include "support.h"

// runtime/cpu/custom_calls.rs has the same layout.
typedef struct {
  int has_failed;
  char message[508];
} XlaCustomCallStatus;

__attribute__((weak)) void XlaCustomCallStatusSetSuccess(XlaCustomCallStatus *status) { status->has_failed = 0; }

__attribute__((weak)) void XlaCustomCallStatusSetFailure(XlaCustomCallStatus *status, const char *message, size_t bytes) {
  size_t length = 0;
  for (; length < MIN(bytes, sizeof status->message - 1) && message[length]; length++) {
    status->message[length] = message[length];
  }
  status->message[length] = 0;
  status->has_failed = 1;
}

// `opaque` is null for a function that does not take it.
INTERNAL int xla_aot_call_with_status(struct call *call, void *function, const char *symbol, void *out, const void **in,
                                      const char *opaque, uint64_t opaque_bytes) {
  XlaCustomCallStatus status;
  status.has_failed = 0;
  if (opaque) {
    ((void (*)(void *, const void **, const char *, size_t, XlaCustomCallStatus *))function)(out, in, opaque,
                                                                                             opaque_bytes, &status);
  } else {
    ((void (*)(void *, const void **, XlaCustomCallStatus *))function)(out, in, &status);
  }
  if (!status.has_failed) return 0;
  if (call->options.custom_call_failed) {
    xla_aot_restore_float_mode(call->callers_float_mode);
    call->options.custom_call_failed(call->options.context, symbol, status.message);
  }
  return fail(call, XLA_AOT_ERROR_CUSTOM_CALL);
}
