// What Python callbacks and FFI handlers share.

#include "../../tables/hooks.h"
#include "support.h"

static inline int fail_with_message(struct call *call, int error, const char *name, const char *message) {
  if (call->options.custom_call_failed) {
    xla_aot_restore_float_mode(call->callers_float_mode);
    call->options.custom_call_failed(call->options.context, name, message);
  }
  return fail(call, error);
}
