// Puts the kernels and the constants into a context, and takes them out again.

#include "support.h"

static struct instance *instances;
static struct mutex instances_mutex;

// Where the list has that context's instance, or else its end. The caller holds the mutex.
static struct instance **place_of(unsigned long long context_id) {
  struct instance **place = &instances;
  while (*place && (*place)->context_id != context_id) place = &(*place)->next;
  return place;
}

static void unload_modules(struct call *call, struct instance *instance) {
  for (size_t at = 0; at < instance->module_count; at++) {
    xla_aot_check(call, cu.cuModuleUnload(instance->modules[at]), "unload the kernels");
  }
  instance->module_count = 0;
}

// Gives the driver's status.
static int load_modules(struct instance *instance, const void *const *images, size_t count) {
  for (; instance->module_count < count; instance->module_count++) {
    int status = cu.cuModuleLoadData(&instance->modules[instance->module_count], images[instance->module_count]);
    if (status) return status;
  }
  return 0;
}

// The cubins if the GPU runs them and the driver takes them, and otherwise the PTX.
static int load_code(struct call *call, struct instance *instance, const struct code *code, int has_cubins) {
  instance->build = code->build;
  size_t parts = code->build->part_count;
  if (!(instance->modules = xla_aot_allocate_zeros(call, parts * sizeof(void *)))) return call->error;
  if (has_cubins) {
    int status = load_modules(instance, code->cubins, parts);
    // As a driver answers that is older than the ptxas.
    int is_refused = status == CUDA_ERROR_INVALID_IMAGE || status == CUDA_ERROR_NO_BINARY_FOR_GPU;
    if (!is_refused || !code->ptx) return xla_aot_check(call, status, "load the cubins for %s", code->architecture);
    unload_modules(call, instance);
  }
  return xla_aot_check(call, load_modules(instance, &code->ptx, 1), "load the PTX for %s", code->architecture);
}

// Takes the newest code that the GPU runs.
static int choose_code(struct call *call, struct instance *instance) {
  int device, major, minor;
  char gpu[128];
  int status = cu.cuCtxGetDevice(&device);
  if (!status) status = cu.cuDeviceGetName(gpu, sizeof gpu, device);
  if (!status) status = cu.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  if (!status) status = cu.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  if (status) return xla_aot_check(call, status, "query the GPU");
  unsigned capability = major * 10 + minor;
  for (const struct code *code = xla_aot_model.codes; code < xla_aot_model.codes + xla_aot_model.code_count; code++) {
    if (capability < code->least_capability || capability > code->most_ptx_capability) continue;
    int has_cubins = code->cubins && capability <= code->most_cubin_capability;
    if (has_cubins || code->ptx) return load_code(call, instance, code, has_cubins);
  }
  return xla_aot_fail(call, XLA_AOT_ERROR_GPU,
                      "the kernels are compiled for %s, which %s cannot run; compile with --arch=sm_%u",
                      xla_aot_model.architectures, gpu, capability);
}

static int find_kernels(struct call *call, struct instance *instance) {
  const struct build *build = instance->build;
  if (!(instance->functions = xla_aot_allocate_zeros(call, build->kernel_count * sizeof(void *)))) return call->error;
  for (size_t at = 0; at < build->kernel_count; at++) {
    const struct kernel *kernel = &build->kernels[at];
    void *module = instance->modules[instance->module_count > 1 ? kernel->part : 0];
    void **function = &instance->functions[at];
    int status = cu.cuModuleGetFunction(function, module, kernel->symbol);
    if (status) return xla_aot_check(call, status, "find kernel %s", kernel->symbol);
    // Unless it asks, a kernel may have only 48 KB.
    status = cu.cuFuncSetAttribute(*function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel->shared_bytes);
    if (status) return xla_aot_check(call, status, "give kernel %s its shared memory", kernel->symbol);
  }
  return 0;
}

// On a stream of its own, since the caller's may be busy or being captured.
static int upload_constants(struct call *call, struct instance *instance) {
  size_t bytes = instance->build->constant_bytes;
  uint64_t constants;
  void *stream;
  if (!bytes) return 0;
  int status = cu.cuMemAlloc_v2(&constants, bytes);
  if (status) return xla_aot_check(call, status, "allocate %zu bytes on the GPU", bytes);
  instance->constants = constants;
  status = cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  if (status) return xla_aot_check(call, status, "create a stream on the GPU");
  xla_aot_upload(call, constants, instance->build->constants, bytes, stream);
  xla_aot_check(call, cu.cuStreamDestroy_v2(stream), "destroy a stream on the GPU");
  return call->error;
}

// Frees as much as was loaded.
static void release(struct call *call, struct instance *instance) {
  if (instance->library) instance->build->library->unload(call, instance);
  if (instance->constants) xla_aot_check(call, cu.cuMemFree_v2(instance->constants), "free memory on the GPU");
  unload_modules(call, instance);
  free(instance->modules);
  free(instance->functions);
  instance->library = instance->modules = instance->functions = NULL;
  instance->constants = 0;
}

static int load(struct call *call, struct instance *instance) {
  // While any stream is being captured, the driver otherwise refuses to allocate, and spoils the capture.
  int mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (xla_aot_check(call, cu.cuThreadExchangeStreamCaptureMode(&mode), "set the mode of capture")) return call->error;
  instance->is_loaded =
      !(choose_code(call, instance) || find_kernels(call, instance) || upload_constants(call, instance) ||
        (instance->build->library && instance->build->library->load(call, instance)));
  if (!instance->is_loaded) release(call, instance);
  xla_aot_check(call, cu.cuThreadExchangeStreamCaptureMode(&mode), "set the mode of capture");
  return call->error;
}

int xla_aot_find_instance(struct call *call) {
  unsigned long long context_id;
  if (xla_aot_current_context(call, &context_id)) return call->error;
  pthread_mutex_lock(&instances_mutex);
  struct instance **place = place_of(context_id);
  if (!*place && (*place = xla_aot_allocate_zeros(call, sizeof **place))) (*place)->context_id = context_id;
  struct instance *instance = *place;
  pthread_mutex_unlock(&instances_mutex);
  if (!instance) return call->error;

  // Other contexts do not wait for this.
  pthread_mutex_lock(&instance->loading);
  if (!instance->is_loaded) load(call, instance);
  pthread_mutex_unlock(&instance->loading);
  call->instance = instance;
  return call->error;
}

// The compiler renames these two after the model.
int xla_aot_load(void) { return xla_aot_find_instance(&(struct call){0}); }

int xla_aot_unload(void) {
  struct call call = {0};
  unsigned long long context_id;
  pthread_mutex_lock(&instances_mutex);
  struct instance *instance = NULL;
  if (instances && !xla_aot_current_context(&call, &context_id)) {
    struct instance **place = place_of(context_id);
    if ((instance = *place)) *place = instance->next;
  }
  pthread_mutex_unlock(&instances_mutex);
  if (!instance) return call.error;

  xla_aot_check(&call, cu.cuCtxSynchronize(), "finish the GPU's work");
  release(&call, instance);
  free(instance);
  return call.error;
}
