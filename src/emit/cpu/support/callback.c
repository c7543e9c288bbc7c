// Python callbacks, through the hook in the options.

#include "host_call.h"

INTERNAL int xla_aot_call_back(struct call *call, const struct host_call *site, void *const *data, const int64_t *sizes) {
  if (call->options.callback) {
    size_t count = site->operand_count + site->result_count;
    xla_aot_buffer buffers[count + 1];
    for (size_t at = 0; at < count; at++) {
      const struct host_array *array = &site->arrays[at];
      const int64_t *dims = next_dims(array, &sizes);
      buffers[at] = (xla_aot_buffer){array->type, array->rank, dims, dense_bytes(array, dims), data[at]};
    }
    xla_aot_callback callback = {site->index,         site->name,         site->file, site->line,
                                 site->operand_count, site->result_count, buffers,    buffers + site->operand_count};
    xla_aot_restore_float_mode(call->callers_float_mode);
    int status = call->options.callback(call->options.context, &callback);
    if (status != XLA_AOT_ERROR_CALLBACK) return finish_hook(call, status);
    finish_hook(call, 0);
  }
  return site->unserved ? fail_with_message(call, XLA_AOT_ERROR_CALLBACK, site->name, site->unserved) : 0;
}
