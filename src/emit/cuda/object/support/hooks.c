// The steps that call the hooks in the options. A hook sees copies of the arrays, in the host's memory.

#include "../../../tables/hooks.h"
#include "support.h"

static int missing(struct call *call, const char *hook) {
  return xla_aot_fail(call, XLA_AOT_ERROR_HOOK_MISSING, "the model needs options->%s, which is null", hook);
}

static int check_hook(struct call *call, int status, const char *hook) {
  return status ? xla_aot_fail(call, XLA_AOT_ERROR_HOOK_FAILED, "options->%s returned %d", hook, status) : 0;
}

// For this and the next, the details describe one array, and the number is whether it has a channel.
INTERNAL int xla_aot_receive(struct call *call, const struct step *step) {
  const xla_aot_transfer *transfer = step->details;
  __auto_type hook = step->number ? call->options.host_recv : call->options.infeed;
  const char *name = step->number ? "host_recv" : "infeed";
  if (!hook) return missing(call, name);
  void *data = xla_aot_allocate_zeros(call, transfer->bytes);
  if (data && !check_hook(call, hook(call->options.context, transfer, data), name)) {
    xla_aot_upload(call, address(call, step->locations[0]), data, transfer->bytes, call->options.stream);
  }
  free(data);
  return call->error;
}

INTERNAL int xla_aot_send(struct call *call, const struct step *step) {
  const xla_aot_transfer *transfer = step->details;
  __auto_type hook = step->number ? call->options.host_send : call->options.outfeed;
  const char *name = step->number ? "host_send" : "outfeed";
  if (!hook) return missing(call, name);
  void *data = xla_aot_allocate_zeros(call, transfer->bytes);
  if (data && !xla_aot_download(call, data, address(call, step->locations[0]), transfer->bytes, call->options.stream)) {
    check_hook(call, hook(call->options.context, transfer, data), name);
  }
  free(data);
  return call->error;
}

static int unserved(struct call *call, const struct host_call *site) {
  if (!site->unserved) return 0;
  if (call->options.custom_call_failed) {
    call->options.custom_call_failed(call->options.context, site->name, site->unserved);
  }
  return xla_aot_fail(call, XLA_AOT_ERROR_CALLBACK, "%s", site->unserved);
}

// `sizes` is as for `next_dims`. The caller frees the buffers' data.
static int serve(struct call *call, const struct step *step, const int64_t *sizes, xla_aot_buffer *buffers) {
  const struct host_call *site = step->details;
  size_t count = site->operand_count + site->result_count;
  void *stream = call->options.stream;
  for (size_t at = 0; at < count; at++) {
    const struct host_array *array = &site->arrays[at];
    const int64_t *dims = next_dims(array, &sizes);
    size_t bytes = dense_bytes(array, dims);
    buffers[at] = (xla_aot_buffer){array->type, array->rank, dims, bytes, xla_aot_allocate_zeros(call, bytes)};
    if (call->error) return call->error;
    if (at >= site->operand_count) continue;
    if (xla_aot_download(call, buffers[at].data, address(call, step->locations[at]), bytes, stream)) return call->error;
  }
  xla_aot_callback callback = {site->index,         site->name,         site->file, site->line,
                               site->operand_count, site->result_count, buffers,    buffers + site->operand_count};
  int status = call->options.callback(call->options.context, &callback);
  if (status == XLA_AOT_ERROR_CALLBACK) return unserved(call, site);
  if (check_hook(call, status, "callback")) return call->error;
  for (size_t at = site->operand_count; at < count; at++) {
    if (xla_aot_upload(call, address(call, step->locations[at]), buffers[at].data, buffers[at].bytes, stream)) break;
  }
  return call->error;
}

// The details are a `struct host_call`, and the locations its arrays'. If any is dynamic, one more location has that
// number of sizes.
INTERNAL int xla_aot_call_back(struct call *call, const struct step *step) {
  const struct host_call *site = step->details;
  if (!call->options.callback) return unserved(call, site);
  size_t count = site->operand_count + site->result_count;
  int64_t sizes[step->number + 1];
  if (step->number) {
    uint64_t from = address(call, step->locations[count]);
    if (xla_aot_download(call, sizes, from, step->number * sizeof *sizes, call->options.stream)) return call->error;
    int64_t *size = sizes;
    for (const struct host_array *array = site->arrays; array < site->arrays + count; array++) {
      for (size_t dim = 0; dim < array->rank; dim++, size++) *size = MAX(0, MIN(*size, array->dims[dim]));
    }
  }
  xla_aot_buffer buffers[count + 1];
  for (size_t at = 0; at < count; at++) buffers[at].data = NULL;
  serve(call, step, step->number ? sizes : NULL, buffers);
  for (size_t at = 0; at < count; at++) free(buffers[at].data);
  return call->error;
}
