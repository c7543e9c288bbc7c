// The steps of a host program that need only the driver.

#include "support.h"

int xla_aot_run_steps(struct call *call, const struct steps *steps) {
  for (const struct step *step = steps->first; step < steps->first + steps->count; step++) {
    if (step->run(call, step)) return call->error;
  }
  return 0;
}

int xla_aot_copy_bytes(struct call *call, uint64_t to, uint64_t from, size_t bytes) {
  return xla_aot_check(call, cu.cuMemcpyDtoDAsync_v2(to, from, bytes, call->options.stream), "copy within the GPU");
}

int xla_aot_set_word(struct call *call, uint64_t to, uint32_t value) {
  return xla_aot_check(call, cu.cuMemsetD32Async(to, value, 1, call->options.stream), "write a number to the GPU");
}

// A graph would keep the address of memory that is soon gone, and waiting would spoil the capture.
static int check_not_captured(struct call *call, void *stream) {
  int is_captured;
  if (xla_aot_check(call, cu.cuStreamIsCapturing(stream, &is_captured), "query the stream")) return call->error;
  const char *message = "the stream is being captured in a graph, but the model must wait for the GPU";
  return is_captured ? xla_aot_fail(call, XLA_AOT_ERROR_CAPTURE, "%s", message) : 0;
}

static int finish(struct call *call, void *stream) {
  return xla_aot_check(call, cu.cuStreamSynchronize(stream), "finish the GPU's work");
}

int xla_aot_upload(struct call *call, uint64_t to, const void *from, size_t bytes, void *stream) {
  if (!bytes || check_not_captured(call, stream)) return call->error;
  if (xla_aot_check(call, cu.cuMemcpyHtoDAsync_v2(to, from, bytes, stream), "copy to the GPU")) return call->error;
  return finish(call, stream);
}

int xla_aot_download(struct call *call, void *to, uint64_t from, size_t bytes, void *stream) {
  if (!bytes || check_not_captured(call, stream)) return call->error;
  if (xla_aot_check(call, cu.cuMemcpyDtoHAsync_v2(to, from, bytes, stream), "copy from the GPU")) return call->error;
  return finish(call, stream);
}

static int encode(const struct tensor_map *map, const uint64_t *arguments, struct encoded_tensor_map *encoded) {
  static const uint32_t every_element[MOST_TENSOR_RANK] = {1, 1, 1, 1, 1};
  void *start = (void *)(uintptr_t)(arguments[map->argument] + map->offset);
  return cu.cuTensorMapEncodeTiled(encoded, map->type, map->rank, start, map->dims, map->strides, map->box,
                                   every_element, CU_TENSOR_MAP_INTERLEAVE_NONE, map->swizzle, map->l2_promotion,
                                   CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

// The number is the kernel's, and the locations are its arguments.
INTERNAL int xla_aot_launch(struct call *call, const struct step *step) {
  const struct kernel *kernel = &call->instance->build->kernels[step->number];
  if (!kernel->blocks) return 0;
  uint64_t arguments[kernel->argument_count + 1];
  struct encoded_tensor_map maps[kernel->tensor_map_count + 1];
  // The driver takes the address of each value, and has read them all when it returns.
  void *values[kernel->argument_count + kernel->tensor_map_count + 1];
  for (size_t at = 0; at < kernel->argument_count; at++) {
    arguments[at] = address(call, step->locations[at]);
    values[at] = &arguments[at];
  }
  for (size_t at = 0; at < kernel->tensor_map_count; at++) {
    int status = encode(&kernel->tensor_maps[at], arguments, &maps[at]);
    if (xla_aot_check(call, status, "encode a tensor map of kernel %s", kernel->symbol)) return call->error;
    values[kernel->argument_count + at] = &maps[at];
  }
  struct launch_attribute overlap = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
  struct launch_config config = {{kernel->blocks, 1, 1}, {kernel->threads, 1, 1}, kernel->shared_bytes,
                                 call->options.stream,   &overlap,                kernel->overlaps_previous};
  int status = cu.cuLaunchKernelEx(&config, call->instance->functions[step->number], values, NULL);
  return xla_aot_check(call, status, "launch kernel %s", kernel->symbol);
}

// That number of bytes, from the first location to the second.
INTERNAL int xla_aot_copy(struct call *call, const struct step *step) {
  uint64_t from = address(call, step->locations[0]), to = address(call, step->locations[1]);
  return from == to || !step->number ? 0 : xla_aot_copy_bytes(call, to, from, step->number);
}

// The details are the body, which runs that number of times.
INTERNAL int xla_aot_repeat(struct call *call, const struct step *step) {
  uint64_t outer_trip = call->trip;
  for (call->trip = 0; call->trip < step->number && !xla_aot_run_steps(call, step->details); call->trip++) {}
  call->trip = outer_trip;
  return call->error;
}

static int read_value(struct call *call, const struct step *step, void *value, size_t bytes) {
  return xla_aot_download(call, value, address(call, step->locations[0]), bytes, call->options.stream);
}

// The details are the condition and the body, and the location is the predicate's.
INTERNAL int xla_aot_while(struct call *call, const struct step *step) {
  const struct steps *condition = step->details, *body = condition + 1;
  uint8_t goes_on;
  while (!xla_aot_run_steps(call, condition) && !read_value(call, step, &goes_on, sizeof goes_on) && goes_on &&
         !xla_aot_run_steps(call, body)) {}
  return call->error;
}

// The details are that number of branches, and the location is the selector's.
INTERNAL int xla_aot_branch(struct call *call, const struct step *step) {
  const struct steps *branches = step->details;
  // Unsigned, so that a negative number is past the last branch too.
  uint32_t selector;
  if (read_value(call, step, &selector, sizeof selector)) return call->error;
  return xla_aot_run_steps(call, &branches[MIN(selector, step->number - 1)]);
}

INTERNAL int xla_aot_seed(struct call *call, const struct step *step) {
  uint64_t to = address(call, step->locations[0]), seed = call->options.seed;
  return xla_aot_set_word(call, to, seed) ? call->error : xla_aot_set_word(call, to + sizeof(uint32_t), seed >> 32);
}

INTERNAL int xla_aot_device_number(struct call *call, const struct step *step) {
  return xla_aot_set_word(call, address(call, step->locations[0]), call->options.device);
}
