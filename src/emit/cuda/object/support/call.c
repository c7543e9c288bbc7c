// What each call of a model goes through, and the size of its scratch.

#include "support.h"

// CUDA_ALIGNMENT in artifact/slice.rs.
enum { ARRAY_ALIGNMENT = 16 };

// The compiler renames this after the model.
size_t xla_aot_scratch_bytes(const xla_aot_options *options) {
  (void)options;
  return xla_aot_model.scratch_bytes;
}

// A kernel that faults spoils the whole context, so what can be seen of a wrong pointer is refused here.
static int check_aligned(struct call *call, const char *name, const void *const *arrays, size_t count) {
  if (count && !arrays) return xla_aot_fail(call, XLA_AOT_ERROR_ARRAY, "%s is null", name);
  for (size_t at = 0; at < count; at++) {
    if ((uintptr_t)arrays[at] % ARRAY_ALIGNMENT) {
      return xla_aot_fail(call, XLA_AOT_ERROR_ARRAY, "%s[%zu] is not aligned to %d bytes", name, at, ARRAY_ALIGNMENT);
    }
  }
  return 0;
}

int xla_aot_check_present(struct call *call, const struct entry *entry, const struct routine *routine) {
  for (size_t at = 0; at < entry->parameter_count; at++) {
    if (call->args[at] || routine->is_empty_parameter[at]) continue;
    return xla_aot_fail(call, XLA_AOT_ERROR_ARRAY, "args[%zu] is null", at);
  }
  for (size_t at = 0; at < entry->result_count; at++) {
    if (call->results[at] || routine->is_empty_result[at]) continue;
    return xla_aot_fail(call, XLA_AOT_ERROR_ARRAY, "results[%zu] is null", at);
  }
  return 0;
}

// For an entry without ranges, whose details are its routine.
INTERNAL int xla_aot_run_routine(struct call *call, const struct entry *entry, const int64_t *sizes) {
  (void)sizes;
  const struct routine *routine = entry->details;
  if (xla_aot_check_present(call, entry, routine) || xla_aot_find_instance(call)) return call->error;
  return xla_aot_run_steps(call, &routine->steps[call->instance->build->number]);
}

// The generated function of each entry passes its own arguments on. `sizes` is null unless it has ranges.
INTERNAL int xla_aot_enter(const struct entry *entry, const int64_t *sizes, const void *const *args,
                           void *const *results, void *scratch, const xla_aot_options *options) {
  struct call call = {.args = args, .results = results, .scratch = (uintptr_t)scratch};
  if (options && options->size < sizeof options->size) {
    return xla_aot_fail(&call, XLA_AOT_ERROR_OPTIONS, "options->size is not set");
  }
  // Members that an older caller's struct lacks are zero.
  if (options) __builtin_memcpy(&call.options, options, MIN(options->size, sizeof *options));
  if (call.options.device) {
    return xla_aot_fail(&call, XLA_AOT_ERROR_DEVICE, "options->device is not 0; the current context chooses the GPU");
  }
  if (!scratch || call.scratch % XLA_AOT_SCRATCH_ALIGNMENT) {
    return xla_aot_fail(&call, XLA_AOT_ERROR_SCRATCH, "scratch is null, or not aligned to %d bytes",
                        XLA_AOT_SCRATCH_ALIGNMENT);
  }
  if (check_aligned(&call, "args", args, entry->parameter_count) ||
      check_aligned(&call, "results", (const void *const *)results, entry->result_count)) {
    return call.error;
  }
  return entry->run(&call, entry, sizes);
}
