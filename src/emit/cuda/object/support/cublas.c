// A host program's calls of cuBLASLt. Each is planned when the model is loaded.

#include "support.h"

enum {
  CUBLAS_STATUS_NOT_SUPPORTED = 15,
  CUBLASLT_MATMUL_DESC_TRANSA = 3,  // That of B follows.
  CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT = 5,
  CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 6,
  CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1,
  CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5,  // Those of B, C and D follow.
  CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2,
};

// cublasLtMatmulHeuristicResult_t
struct heuristic {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

#define CUBLAS_FUNCTIONS(F)                                                                                           \
  F(cublasLtCreate, void **handle)                                                                                    \
  F(cublasLtDestroy, void *handle)                                                                                    \
  F(cublasLtMatmulDescCreate, void **operation, int compute_type, int scale_type)                                     \
  F(cublasLtMatmulDescSetAttribute, void *operation, int attribute, const void *value, size_t bytes)                  \
  F(cublasLtMatmulDescDestroy, void *operation)                                                                       \
  F(cublasLtMatrixLayoutCreate, void **layout, int type, uint64_t rows, uint64_t columns, int64_t leading)            \
  F(cublasLtMatrixLayoutSetAttribute, void *layout, int attribute, const void *value, size_t bytes)                   \
  F(cublasLtMatrixLayoutDestroy, void *layout)                                                                        \
  F(cublasLtMatmulPreferenceCreate, void **preference)                                                                \
  F(cublasLtMatmulPreferenceSetAttribute, void *preference, int attribute, const void *value, size_t bytes)           \
  F(cublasLtMatmulPreferenceDestroy, void *preference)                                                                \
  F(cublasLtMatmulAlgoGetHeuristic, void *handle, void *operation, void *a, void *b, void *c, void *d,                \
    void *preference, int wanted, struct heuristic *results, int *count)                                              \
  F(cublasLtMatmul, void *handle, void *operation, const void *alpha, const void *a, void *a_layout, const void *b,   \
    void *b_layout, const void *beta, const void *c, void *c_layout, void *d, void *d_layout, const void *algorithm,  \
    void *workspace, size_t workspace_bytes, void *stream)

static struct { CUBLAS_FUNCTIONS(FUNCTION_POINTER) } lt;

// An instance's `library`.
struct cublas {
  void *handle;
  struct plan {
    void *operation, *layouts[3];
    struct heuristic best;
  } plans[];  // For each product.
};

// The functions down to `plan` give the library's status.
#define TRY(call)              \
  do {                         \
    int status = call;         \
    if (status) return status; \
  } while (0)
#define SET(function, object, attribute, value) TRY(lt.function(object, attribute, &(value), sizeof(value)))

static int describe(const struct product *product, struct plan *plan) {
  TRY(lt.cublasLtMatmulDescCreate(&plan->operation, product->compute_type, product->scale_type));
  for (int at = 0; at < 3; at++) {
    const struct matrix *matrix = &product->matrices[at];
    // CUBLAS_OP_N is 0 and CUBLAS_OP_T is 1.
    if (at < 2) {
      SET(cublasLtMatmulDescSetAttribute, plan->operation, CUBLASLT_MATMUL_DESC_TRANSA + at, matrix->is_transposed);
    }
    void **layout = &plan->layouts[at];
    TRY(lt.cublasLtMatrixLayoutCreate(layout, matrix->type, matrix->rows, matrix->columns, matrix->leading));
    SET(cublasLtMatrixLayoutSetAttribute, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, product->batches);
    SET(cublasLtMatrixLayoutSetAttribute, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix->batch_stride);
  }
  return 0;
}

static int choose_algorithm(void *handle, const struct product *product, struct plan *plan, void *preference) {
  // The other schemes round partial sums to the result's type.
  uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  SET(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes);
  SET(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
      xla_aot_model.workspace_bytes);
  for (int at = 0; at < 4; at++) {
    SET(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + at,
        product->matrices[MIN(at, 2)].alignment);
  }
  void **layouts = plan->layouts;
  int count = 0;
  TRY(lt.cublasLtMatmulAlgoGetHeuristic(handle, plan->operation, layouts[0], layouts[1], layouts[2], layouts[2],
                                        preference, 1, &plan->best, &count));
  return count ? plan->best.status : CUBLAS_STATUS_NOT_SUPPORTED;
}

static int plan(void *handle, const struct product *product, struct plan *plan) {
  void *preference;
  TRY(describe(product, plan));
  TRY(lt.cublasLtMatmulPreferenceCreate(&preference));
  int chosen = choose_algorithm(handle, product, plan, preference);
  int destroyed = lt.cublasLtMatmulPreferenceDestroy(preference);
  return chosen ? chosen : destroyed;
}

static int check(struct call *call, int status, const char *action, const char *what) {
  return status ? xla_aot_fail(call, XLA_AOT_ERROR_DRIVER, "cuBLASLt cannot %s%s: status %d", action, what, status) : 0;
}

static int load(struct call *call, struct instance *instance) {
  static struct shared_library library = {
      .files = "libcublasLt.so.13\0libcublasLt.so.12\0",
      .symbols = CUBLAS_FUNCTIONS(FUNCTION_SYMBOL),
      .functions = &lt,
      .advice = "install cuBLAS, or compile with --xla_gpu_enable_triton_gemm=true --xla_gpu_cublas_fallback=false"};
  const struct build *build = instance->build;
  if (xla_aot_open(call, &library)) return call->error;
  struct cublas *cublas = xla_aot_allocate_zeros(call, sizeof *cublas + build->product_count * sizeof(struct plan));
  if (!(instance->library = cublas) || check(call, lt.cublasLtCreate(&cublas->handle), "start", "")) return call->error;
  for (size_t at = 0; at < build->product_count; at++) {
    const struct product *product = &build->products[at];
    if (check(call, plan(cublas->handle, product, &cublas->plans[at]), "plan ", product->description)) break;
  }
  return call->error;
}

static void destroy(struct call *call, int (*function)(void *), void *object) {
  if (object) check(call, function(object), "destroy an object", "");
}

static void unload(struct call *call, struct instance *instance) {
  struct cublas *cublas = instance->library;
  for (struct plan *plan = cublas->plans; plan < cublas->plans + instance->build->product_count; plan++) {
    destroy(call, lt.cublasLtMatmulDescDestroy, plan->operation);
    for (int at = 0; at < 3; at++) destroy(call, lt.cublasLtMatrixLayoutDestroy, plan->layouts[at]);
  }
  destroy(call, lt.cublasLtDestroy, cublas->handle);
  free(cublas);
}

INTERNAL const struct library xla_aot_cublas = {load, unload};

// The number is the product's, and the locations are the slices of A, B and D.
INTERNAL int xla_aot_multiply(struct call *call, const struct step *step) {
  static const uint64_t zero;
  const struct cublas *cublas = call->instance->library;
  const struct product *product = &call->instance->build->products[step->number];
  const struct plan *plan = &cublas->plans[step->number];
  void *starts[3], *const *layouts = plan->layouts;
  for (int at = 0; at < 3; at++) {
    const struct matrix *matrix = &product->matrices[at];
    uint64_t offset = matrix->offset + matrix->trip_stride * call->trip;
    starts[at] = (void *)(uintptr_t)(address(call, step->locations[at]) + offset);
  }
  uint64_t alignment = xla_aot_model.workspace_alignment;
  uint64_t workspace = (call->scratch + xla_aot_model.planned_bytes + alignment - 1) / alignment * alignment;
  // D stands for C too, which is not read, since beta is zero.
  int status = lt.cublasLtMatmul(cublas->handle, plan->operation, &product->one, starts[0], layouts[0], starts[1],
                                 layouts[1], &zero, starts[2], layouts[2], starts[2], layouts[2], plan->best.algorithm,
                                 (void *)(uintptr_t)workspace, xla_aot_model.workspace_bytes, call->options.stream);
  return check(call, status, "compute ", product->description);
}
