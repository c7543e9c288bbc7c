// The part of CUDA's driver API that an object uses. It is declared here so that nobody needs a toolkit.

#include <stddef.h>
#include <stdint.h>

enum {
  CUDA_ERROR_OUT_OF_MEMORY = 2,
  CUDA_ERROR_INVALID_IMAGE = 200,
  CUDA_ERROR_NO_BINARY_FOR_GPU = 209,
  CUDA_ERROR_JIT_COMPILER_NOT_FOUND = 221,
  CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
  CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
  CU_MEMORYTYPE_DEVICE = 2,
  CU_STREAM_CAPTURE_MODE_RELAXED = 2,
  CU_STREAM_NON_BLOCKING = 1,
  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0,
  CU_TENSOR_MAP_INTERLEAVE_NONE = 0,
};

// CUDA_MEMCPY2D
struct copy_2d {
  struct side {
    size_t x, y;
    int memory_type;
    const void *host;
    uint64_t device;
    void *array;
    size_t pitch;
  } from, to;
  size_t width, height;
};

// CUlaunchAttribute
struct launch_attribute {
  int id;
  _Alignas(8) int value[16];
};

// CUlaunchConfig
struct launch_config {
  unsigned grid[3], block[3], shared_bytes;
  void *stream;
  struct launch_attribute *attributes;
  unsigned attribute_count;
};

// CUtensorMap
struct encoded_tensor_map {
  _Alignas(128) uint64_t opaque[16];
};

// Each function's symbol and parameters. All return a status, which is 0 for success.
#define DRIVER_FUNCTIONS(F)                                                                                          \
  F(cuGetErrorName, int status, const char **name)                                                                   \
  F(cuGetErrorString, int status, const char **text)                                                                 \
  F(cuInit, unsigned flags)                                                                                          \
  F(cuDeviceGet, int *device, int ordinal)                                                                           \
  F(cuDeviceGetName, char *name, int size, int device)                                                               \
  F(cuDeviceGetAttribute, int *value, int attribute, int device)                                                     \
  F(cuDevicePrimaryCtxRetain, void **context, int device)                                                            \
  F(cuCtxGetCurrent, void **context)                                                                                 \
  F(cuCtxSetCurrent, void *context)                                                                                  \
  F(cuCtxGetId, void *context, unsigned long long *id)                                                               \
  F(cuCtxGetDevice, int *device)                                                                                     \
  F(cuCtxSynchronize, void)                                                                                          \
  F(cuThreadExchangeStreamCaptureMode, int *mode)                                                                    \
  F(cuModuleLoadData, void **module, const void *image)                                                              \
  F(cuModuleUnload, void *module)                                                                                    \
  F(cuModuleGetFunction, void **function, void *module, const char *symbol)                                          \
  F(cuFuncSetAttribute, void *function, int attribute, int value)                                                    \
  F(cuStreamCreate, void **stream, unsigned flags)                                                                   \
  F(cuStreamDestroy_v2, void *stream)                                                                                \
  F(cuStreamIsCapturing, void *stream, int *status)                                                                  \
  F(cuStreamSynchronize, void *stream)                                                                               \
  F(cuMemAlloc_v2, uint64_t *address, size_t bytes)                                                                  \
  F(cuMemFree_v2, uint64_t address)                                                                                  \
  F(cuMemcpyHtoDAsync_v2, uint64_t to, const void *from, size_t bytes, void *stream)                                 \
  F(cuMemcpyDtoHAsync_v2, void *to, uint64_t from, size_t bytes, void *stream)                                       \
  F(cuMemcpyDtoDAsync_v2, uint64_t to, uint64_t from, size_t bytes, void *stream)                                    \
  F(cuMemcpy2DAsync_v2, const struct copy_2d *copy, void *stream)                                                    \
  F(cuMemsetD32Async, uint64_t to, unsigned value, size_t count, void *stream)                                       \
  F(cuLaunchKernelEx, const struct launch_config *config, void *function, void **values, void **extra)               \
  F(cuTensorMapEncodeTiled, struct encoded_tensor_map *map, int type, uint32_t rank, void *address,                  \
    const uint64_t *dims, const uint64_t *strides, const uint32_t *box, const uint32_t *element_strides,             \
    int interleave, int swizzle, int l2_promotion, int fill)
