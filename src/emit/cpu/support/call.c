// What each call of a model goes through, and the size of its scratch.

#include "support.h"

static size_t default_threads(void) {
  static size_t first_answer;
  size_t known = LOAD(first_answer, RELAXED);
  if (known) return known;
  size_t count = xla_aot_available_cpus();
  // Threads may have different masks, and a quota may change, but a scratch size must hold for every call.
  return __atomic_compare_exchange_n(&first_answer, &known, count, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED) ? count : known;
}

// Members that an older caller's struct lacks are zero.
__attribute__((noinline)) static void read_options(xla_aot_options *options, const xla_aot_options *given) {
  *options = (xla_aot_options){0};
  if (given) __builtin_memcpy(options, given, MIN(given->size, sizeof *options));
  if (!options->threads) options->threads = default_threads();
  options->threads = MIN(options->threads, XLA_AOT_MAX_THREADS);
}

// The compiler renames this after the model.
size_t xla_aot_scratch_bytes(const xla_aot_options *given) {
  xla_aot_options options;
  read_options(&options, given);
  return xla_aot_model.arena_bytes + options.threads * xla_aot_model.workspace_bytes;
}

// The generated function of each entry passes its own arguments on. `sizes` is null unless it has ranges.
INTERNAL int xla_aot_enter(routine *routine, const int64_t *sizes, const void *const *args, void *const *results,
                           void *scratch, const xla_aot_options *options) {
  // Asking the CPU takes microseconds under a hypervisor.
  static int cpu_is_checked;
  if (!LOAD(cpu_is_checked, RELAXED)) {
    if (!xla_aot_cpu_has(xla_aot_model.cpu_features)) return XLA_AOT_ERROR_CPU;
    STORE(cpu_is_checked, 1, RELAXED);
  }
  if (options && options->size < sizeof options->size) return XLA_AOT_ERROR_OPTIONS;
  if (!scratch || (uintptr_t)scratch % XLA_AOT_SCRATCH_ALIGNMENT) return XLA_AOT_ERROR_SCRATCH;

  struct call call;
  read_options(&call.options, options);
  if (call.options.device >= xla_aot_model.devices) return XLA_AOT_ERROR_DEVICE;
  call.sizes = sizes;
  call.args = args;
  call.results = results;
  call.scratch = scratch;
  call.constants = xla_aot_model.constants;
  call.workspace = call.scratch + xla_aot_model.arena_bytes;
  call.seed = call.options.seed;
  call.device = call.options.device;
  call.run_id = call.error = call.process = 0;
  call.callers_float_mode = xla_aot_enter_float_mode();
  routine(&call);
  xla_aot_restore_float_mode(call.callers_float_mode);
  return call.error;
}

INTERNAL void xla_aot_copy(void *to, const void *from, size_t bytes) {
  if (to != from) __builtin_memcpy(to, from, bytes);
}
