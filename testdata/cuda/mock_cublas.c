// A stand-in for libcublasLt that multiplies f32 matrices on a stream of the stand-in driver, and holds its caller to the
// rules of cublasLt.h.

#include "mock.h"

enum { BAD_VALUE = 7, NOT_SUPPORTED = 15 };
enum { R_32F = 0, COMPUTE_32F = 68, COMPUTE_32F_FAST_TF32 = 77 };
enum { TRANSA = 3, TRANSB = 4, BATCH_COUNT = 5, BATCH_OFFSET = 6 };
enum { MAX_WORKSPACE = 1, REDUCTION_SCHEMES = 3, MIN_ALIGNMENT_A = 5, MIN_ALIGNMENT_D = 8 };

struct operation { int32_t transposes[2]; };
struct layout { int64_t rows, columns, leading, batch_offset; int32_t batches; };
// It serves as the algorithm too, so that a product can be held to what was promised when that was chosen.
struct preference { uint64_t workspace; uint32_t schemes, alignments[4]; };
struct heuristic { union { struct preference promised; uint64_t data[8]; }; size_t workspace; int state; };

#define CREATE(object, ...) \
    MAY_FAIL(); \
    *object = malloc(sizeof **object); \
    **object = (__typeof__(**object)){__VA_ARGS__}; \
    mock_objects++; \
    return SUCCESS
#define SET(field) REQUIRE(size == sizeof field, BAD_VALUE); memcpy(&field, value, size); return SUCCESS

static int destroy(void *object) { free(object); mock_objects--; return SUCCESS; }

int cublasLtCreate(int **handle) { CREATE(handle, 0); }
int cublasLtMatmulPreferenceCreate(struct preference **preference) { CREATE(preference, 0, 7, {256, 256, 256, 256}); }
int cublasLtDestroy(void *handle) { return destroy(handle); }
int cublasLtMatmulDescDestroy(void *operation) { return destroy(operation); }
int cublasLtMatrixLayoutDestroy(void *layout) { return destroy(layout); }
int cublasLtMatmulPreferenceDestroy(void *preference) { return destroy(preference); }

int cublasLtMatmulDescCreate(struct operation **operation, int compute, int scale) {
    REQUIRE((compute == COMPUTE_32F || compute == COMPUTE_32F_FAST_TF32) && scale == R_32F, NOT_SUPPORTED);
    CREATE(operation, {0, 0});
}

int cublasLtMatrixLayoutCreate(struct layout **layout, int type, uint64_t rows, uint64_t columns, int64_t leading) {
    REQUIRE(type == R_32F, NOT_SUPPORTED);
    REQUIRE(leading >= (int64_t)rows, BAD_VALUE);
    CREATE(layout, rows, columns, leading, 0, 1);
}

int cublasLtMatmulDescSetAttribute(struct operation *operation, int attribute, const void *value, size_t size) {
    REQUIRE(attribute == TRANSA || attribute == TRANSB, NOT_SUPPORTED);
    SET(operation->transposes[attribute - TRANSA]);
}

int cublasLtMatrixLayoutSetAttribute(struct layout *layout, int attribute, const void *value, size_t size) {
    if (attribute == BATCH_COUNT) { SET(layout->batches); }
    REQUIRE(attribute == BATCH_OFFSET, NOT_SUPPORTED);
    SET(layout->batch_offset);
}

int cublasLtMatmulPreferenceSetAttribute(struct preference *preference, int attribute, const void *value, size_t size) {
    if (attribute == MAX_WORKSPACE) { SET(preference->workspace); }
    if (attribute == REDUCTION_SCHEMES) { SET(preference->schemes); }
    REQUIRE(attribute >= MIN_ALIGNMENT_A && attribute <= MIN_ALIGNMENT_D, NOT_SUPPORTED);
    SET(preference->alignments[attribute - MIN_ALIGNMENT_A]);
}

// The rows (0) or columns (1) of op(matrix).
static int64_t extent(const struct layout *matrix, int transposed, int dim) {
    return dim != transposed ? matrix->columns : matrix->rows;
}

int cublasLtMatmulAlgoGetHeuristic(int *handle, struct operation *operation, struct layout *a, struct layout *b,
                                   struct layout *c, struct layout *d, struct preference *preference, int wanted,
                                   struct heuristic *results, int *count) {
    MAY_FAIL();
    const int32_t *t = operation->transposes;
    REQUIRE(handle && wanted > 0 && c == d && a->batches == d->batches && b->batches == d->batches, BAD_VALUE);
    REQUIRE(extent(a, t[0], 0) == d->rows && extent(b, t[1], 1) == d->columns, BAD_VALUE);
    REQUIRE(extent(a, t[0], 1) == extent(b, t[1], 0), BAD_VALUE);
    *results = (struct heuristic){.promised = *preference, preference->workspace, SUCCESS};
    *count = 1;
    return SUCCESS;
}

struct product { int32_t transposes[3]; struct layout layouts[3]; float *data[3]; };

static float *at(const struct product *product, int matrix, int64_t batch, int64_t row, int64_t column) {
    const struct layout *layout = &product->layouts[matrix];
    int64_t within = product->transposes[matrix] ? column + row * layout->leading : row + column * layout->leading;
    return product->data[matrix] + batch * layout->batch_offset + within;
}

static void run_product(const void *work) {
    const struct product *p = work;
    const struct layout *d = &p->layouts[2];
    for (int64_t n = 0; n < d->batches * d->rows * d->columns; n++) {
        int64_t batch = n / d->rows / d->columns, i = n % d->rows, j = n / d->rows % d->columns;
        float sum = 0;
        for (int64_t k = 0; k < extent(&p->layouts[0], p->transposes[0], 1); k++) {
            sum += *at(p, 0, batch, i, k) * *at(p, 1, batch, k, j);
        }
        *at(p, 2, batch, i, j) = sum;
    }
}

int cublasLtMatmul(int *handle, struct operation *operation, const float *alpha, uint64_t a, struct layout *a_layout,
                   uint64_t b, struct layout *b_layout, const float *beta, uint64_t c, struct layout *c_layout,
                   uint64_t d, struct layout *d_layout, const struct preference *promised, uint64_t workspace,
                   size_t workspace_bytes, void *stream) {
    MAY_FAIL();
    REQUIRE(handle && *alpha == 1 && *beta == 0 && c == d && c_layout == d_layout, BAD_VALUE);
    // The handle is an address of the host's.
    REQUIRE((workspace ^ (uintptr_t)handle) & DEVICE, BAD_VALUE);
    REQUIRE(workspace % 256 == 0 && workspace_bytes >= promised->workspace, BAD_VALUE);
    const uint64_t addresses[] = {a, b, c, d};
    for (int i = 0; i < 4; i++) REQUIRE(addresses[i] % promised->alignments[i] == 0, BAD_VALUE);
    const int32_t *t = operation->transposes;
    struct product product = {{t[0], t[1], 0}, {*a_layout, *b_layout, *d_layout}, {HOST(a), HOST(b), HOST(d)}};
    return mock_enqueue(stream, run_product, &product, sizeof product) ? BAD_VALUE : SUCCESS;
}
