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
  if (HAS_THREADS && !options->threads) options->threads = default_threads();
  options->threads = HAS_THREADS ? MIN(options->threads, XLA_AOT_MAX_THREADS) : 1;
}

// The compiler renames this after the model.
size_t xla_aot_scratch_bytes(const xla_aot_options *given) {
  xla_aot_options options;
  read_options(&options, given);
  // With 32 bits and very many threads, an allocation must fail and not come out short.
  return MIN(xla_aot_model.arena_bytes + options.threads * xla_aot_model.workspace_bytes, SIZE_MAX);
}

// One more than the best level that this processor has, or 0 if it has none.
static size_t find_level(void) {
  // Asking the CPU takes microseconds under a hypervisor.
  static size_t known;
  size_t level = LOAD(known, RELAXED);
  for (size_t next = 0; !level && next < xla_aot_model.level_count; next++) {
    if (xla_aot_cpu_has(xla_aot_model.levels[next])) STORE(known, level = next + 1, RELAXED);
  }
  return level;
}

// The generated function of each entry passes its routine for each level, and its own arguments. `sizes` is null unless
// it has ranges.
INTERNAL int xla_aot_enter(routine *const *routines, const int64_t *sizes, const void *const *args, void *const *results,
                           void *scratch, const xla_aot_options *options) {
  size_t level = find_level();
  if (!level) return XLA_AOT_ERROR_CPU;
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
  routines[level - 1](&call);
  xla_aot_restore_float_mode(call.callers_float_mode);
  return call.error;
}

INTERNAL void xla_aot_copy(void *to, const void *from, uint64_t bytes) {
  if (to != from) __builtin_memcpy(to, from, bytes);
}
