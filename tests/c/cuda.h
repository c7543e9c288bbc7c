// What a test needs of the CUDA driver, which it opens itself so that it links with no more than a model's object does.

#include "check.h"
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuDevicePrimaryCtxRelease_v2(int device);
int cuDevicePrimaryCtxReset_v2(int device);
int cuCtxSetCurrent(void *context);
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamSynchronize(void *stream);
int cuStreamDestroy_v2(void *stream);
int cuStreamBeginCapture_v2(void *stream, int mode);
int cuStreamEndCapture(void *stream, void **graph);
int cuGraphInstantiateWithFlags(void **launchable, void *graph, unsigned long long flags);
int cuGraphLaunch(void *launchable, void *stream);
int cuGraphDestroy(void *graph);
int cuGraphExecDestroy(void *launchable);
int cuMemAlloc_v2(void **memory, size_t bytes);
int cuMemFree_v2(void *memory);
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream);
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream);

#define CU(function, ...) \
  CHECK(!(__extension__(__typeof__(&function)) dlsym(dlopen("libcuda.so.1", RTLD_NOW), #function))(__VA_ARGS__))

static inline void open_gpu(int device) {
  void *context;
  CU(cuInit, 0);
  CU(cuDevicePrimaryCtxRetain, &context, device);
  CU(cuCtxSetCurrent, context);
}

static inline void *new_stream(void) {
  void *stream;
  CU(cuStreamCreate, &stream, 1);
  return stream;
}

// Null for no bytes. It has `contents` unless those are null. This and `download` use the default stream.
static inline void *new_array(const void *contents, size_t bytes) {
  void *array = NULL;
  if (bytes) CU(cuMemAlloc_v2, &array, bytes);
  if (bytes && contents) CU(cuMemcpyHtoDAsync_v2, array, contents, bytes, NULL);
  CU(cuStreamSynchronize, NULL);
  return array;
}

static inline void download(void *to, const void *array, size_t bytes) {
  if (bytes) CU(cuMemcpyDtoHAsync_v2, to, array, bytes, NULL);
  CU(cuStreamSynchronize, NULL);
}

static inline void free_array(const void *array) {
  if (array) CU(cuMemFree_v2, (void *)array);
}
