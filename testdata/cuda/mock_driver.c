// A stand-in for libcuda that holds its caller to the driver API's documented rules.
//
// It is linked with an artifact's emulator object, so it really runs kernels that have no barrier or shuffle, and it
// takes their parameters and block sizes from the PTX that MOCK_PTX names. MOCK_CAPABILITY is the GPU's, such as 90.
// MOCK_FAIL=FUNCTION=STATUS makes the first call of that function fail. What is loaded and leaked goes to MOCK_LOG,
// and how often graphs were recorded and launched and the host waited goes to MOCK_COUNTS, if that is set.
//
// Work on the stream is put off until the host waits for it, as a GPU may do.

#define _GNU_SOURCE
#include "mock.h"
#include <dlfcn.h>
#include <stdio.h>

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, INVALID_CONTEXT = 201, NOT_FOUND = 500 };
enum { INVALID_HANDLE = 400, ILLEGAL_STATE = 401, CAPTURE_UNSUPPORTED = 900 };
enum { NON_BLOCKING = 1 };
enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, MAX_DYNAMIC_SHARED_BYTES = 8 };

#define IN_CONTEXT() do { REQUIRE(current, INVALID_CONTEXT); MAY_FAIL(); } while (0)
#define ON_STREAM(stream) do { IN_CONTEXT(); REQUIRE(stream == &pending, INVALID_HANDLE); } while (0)
#define NOT_CAPTURING() REQUIRE(!captured, CAPTURE_UNSUPPORTED)

struct kernel {
    int (*thread)(const uint64_t *arguments, uint32_t block, uint32_t thread, void *execute, void *context);
    unsigned parameters, threads, shared;
};

// Work in its order: each a function, and its own copy of what it needs.
struct queue {
    size_t count;
    struct work { void (*run)(const void *); const void *arguments; } *items;
};

static int initialized, failed, context, modules, allocations, streams, graphs;
static int recordings, replays, waits;
int mock_objects;
static void *current;
// The one stream's work, and the graph that takes it instead during a capture.
static struct queue pending, *captured;

int planned_failure(const char *function) {
    const char *plan = getenv("MOCK_FAIL");
    size_t length = strlen(function);
    if (failed || !plan || strncmp(plan, function, length) || plan[length] != '=') return SUCCESS;
    failed = 1;
    return atoi(plan + length + 1);
}

static void push(struct queue *queue, struct work work) {
    queue->items = realloc(queue->items, ++queue->count * sizeof work);
    queue->items[queue->count - 1] = work;
}

int mock_enqueue(void *stream, void (*run)(const void *), const void *arguments, size_t bytes) {
    ON_STREAM(stream);
    push(captured ? captured : &pending, (struct work){run, memcpy(malloc(bytes), arguments, bytes)});
    return SUCCESS;
}

static void note(const char *format, const char *text, int number) {
    FILE *log = fopen(getenv("MOCK_LOG"), "a");
    fprintf(log, format, text, number);
    fclose(log);
}

int cuGetErrorString(int status, const char **text) { (void)status; *text = "as planned"; return SUCCESS; }
int cuInit(unsigned flags) { MAY_FAIL(); REQUIRE(!flags, INVALID_VALUE); initialized = 1; return SUCCESS; }
int cuDeviceGet(int *device, int ordinal) { REQUIRE(initialized, NOT_INITIALIZED); *device = ordinal; return SUCCESS; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Mock GPU %d", device); return SUCCESS; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    REQUIRE(!device && (attribute == CAPABILITY_MAJOR || attribute == CAPABILITY_MINOR), INVALID_VALUE);
    int capability = atoi(getenv("MOCK_CAPABILITY"));
    *value = attribute == CAPABILITY_MAJOR ? capability / 10 : capability % 10;
    return SUCCESS;
}

int cuDevicePrimaryCtxRetain(void **handle, int device) { MAY_FAIL(); *handle = &context + device; return SUCCESS; }
int cuCtxSetCurrent(void *handle) { REQUIRE(handle == &context, INVALID_CONTEXT); current = handle; return SUCCESS; }

int cuDevicePrimaryCtxRelease_v2(int device) {
    (void)device;
    current = NULL;
    note("%s %d\n", "leaked", modules + allocations + streams + graphs + mock_objects);
    FILE *counts = getenv("MOCK_COUNTS") ? fopen(getenv("MOCK_COUNTS"), "w") : NULL;
    if (counts) {
        fprintf(counts, "%d recorded, %d replayed, %d waits\n", recordings, replays, waits);
        fclose(counts);
    }
    return SUCCESS;
}

int cuModuleLoadData(void **module, const char *image) {
    IN_CONTEXT();
    if (!memcmp(image, "\177ELF", 4)) {
        // The second byte of e_flags, in the ELF format of CUDA 13.
        note("%s %d\n", "cubin", (unsigned char)image[49]);
    } else {
        REQUIRE(strstr(image, ".target sm_"), INVALID_VALUE);
        note("%s %d\n", "ptx", atoi(strstr(image, ".target sm_") + strlen(".target sm_")));
    }
    *module = &modules;
    modules++;
    return SUCCESS;
}

int cuModuleUnload(void *module) { IN_CONTEXT(); REQUIRE(module == &modules, INVALID_VALUE); modules--; return SUCCESS; }

int cuModuleGetFunction(struct kernel **function, void *module, const char *name) {
    IN_CONTEXT();
    REQUIRE(module == &modules, INVALID_VALUE);
    struct kernel *kernel = *function = calloc(1, sizeof *kernel);
    char line[512], wanted[256];
    snprintf(wanted, sizeof wanted, ".entry %s(", name);
    FILE *ptx = fopen(getenv("MOCK_PTX"), "r");
    while (fgets(line, sizeof line, ptx) && !strstr(line, wanted)) {}
    while (fgets(line, sizeof line, ptx) && sscanf(line, ".reqntid %u", &kernel->threads) != 1) {
        kernel->parameters += strstr(line, ".param .u64") != NULL;
    }
    fclose(ptx);
    Dl_info self;
    dladdr(&modules, &self);
    snprintf(wanted, sizeof wanted, "%s_independent", name);
    kernel->thread = dlsym(dlopen(self.dli_fname, RTLD_NOW), wanted);
    return kernel->threads && kernel->thread ? SUCCESS : NOT_FOUND;
}

int cuStreamCreate(void **stream, unsigned flags) {
    IN_CONTEXT();
    REQUIRE(flags == NON_BLOCKING, INVALID_VALUE);
    *stream = &pending;
    streams++;
    return SUCCESS;
}

int cuStreamDestroy_v2(void *stream) { ON_STREAM(stream); NOT_CAPTURING(); streams--; return SUCCESS; }

int cuStreamSynchronize(void *stream) {
    NOT_CAPTURING();
    for (size_t i = 0; i < pending.count; i++) pending.items[i].run(pending.items[i].arguments);
    waits += pending.count > 0;
    pending.count = 0;
    ON_STREAM(stream);
    return SUCCESS;
}

int cuStreamBeginCapture_v2(void *stream, int mode) {
    ON_STREAM(stream);
    REQUIRE(!captured && mode >= 0 && mode <= 2, ILLEGAL_STATE);
    captured = calloc(1, sizeof *captured);
    return SUCCESS;
}

int cuStreamEndCapture(void *stream, struct queue **graph) {
    REQUIRE(captured, ILLEGAL_STATE);
    *graph = captured;
    captured = NULL;
    ON_STREAM(stream);
    graphs++;
    return SUCCESS;
}

int cuGraphInstantiateWithFlags(struct queue **launchable, const struct queue *graph, unsigned long long flags) {
    IN_CONTEXT();
    REQUIRE(!flags, INVALID_VALUE);
    *launchable = memcpy(malloc(sizeof *graph), graph, sizeof *graph);
    graphs++, recordings++;
    return SUCCESS;
}

int cuGraphLaunch(const struct queue *launchable, void *stream) {
    ON_STREAM(stream);
    NOT_CAPTURING();
    for (size_t i = 0; i < launchable->count; i++) push(&pending, launchable->items[i]);
    replays++;
    return SUCCESS;
}

int cuGraphDestroy(struct queue *graph) { graph->count = 0; graphs--; return SUCCESS; }
int cuGraphExecDestroy(struct queue *launchable) { return cuGraphDestroy(launchable); }

struct launch { struct kernel *kernel; unsigned blocks; uint64_t *arguments; };

static void run_launch(const void *work) {
    const struct launch *launch = work;
    unsigned threads = launch->kernel->threads;
    for (unsigned i = 0; i < launch->blocks * threads; i++) {
        launch->kernel->thread(launch->arguments, i / threads, i % threads, NULL, NULL);
    }
}

int cuFuncSetAttribute(struct kernel *kernel, int attribute, int value) {
    IN_CONTEXT();
    REQUIRE(attribute == MAX_DYNAMIC_SHARED_BYTES && value >= 0, INVALID_VALUE);
    kernel->shared = value;
    return SUCCESS;
}

// CUlaunchConfig.
struct config { unsigned blocks[3], threads[3], shared; void *stream; const void *attributes; unsigned attribute_count; };

int cuLaunchKernelEx(const struct config *config, struct kernel *kernel, void **values, void **extra) {
    void *stream = config->stream;
    unsigned blocks = config->blocks[0];
    ON_STREAM(stream);
    REQUIRE(blocks && config->threads[0] == kernel->threads, INVALID_VALUE);
    REQUIRE(config->blocks[1] * config->blocks[2] * config->threads[1] * config->threads[2] == 1, INVALID_VALUE);
    REQUIRE(config->shared == kernel->shared && !extra, INVALID_VALUE);
    struct launch launch = {kernel, blocks, calloc(kernel->parameters, sizeof(uint64_t))};
    for (unsigned i = 0; i < kernel->parameters; i++) launch.arguments[i] = *(uint64_t *)values[i] ^ DEVICE;
    return mock_enqueue(stream, run_launch, &launch, sizeof launch);
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
    IN_CONTEXT();
    NOT_CAPTURING();
    REQUIRE(bytes, INVALID_VALUE);
    *address = (uint64_t)aligned_alloc(256, (bytes + 255) / 256 * 256) ^ DEVICE;
    allocations++;
    return SUCCESS;
}

int cuMemFree_v2(uint64_t address) {
    IN_CONTEXT();
    REQUIRE(!pending.count && !captured, ILLEGAL_STATE);
    free(HOST(address));
    allocations--;
    return SUCCESS;
}

struct copy { void *to; const void *from; size_t bytes; };

static void run_copy(const void *work) {
    const struct copy *copy = work;
    memcpy(copy->to, copy->from, copy->bytes);
}

#define COPY(to, from) \
    ON_STREAM(stream); \
    return mock_enqueue(stream, run_copy, &(struct copy){to, from, n}, sizeof(struct copy))

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t n, void *stream) { NOT_CAPTURING(); COPY(HOST(to), from); }
int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t n, void *stream) { NOT_CAPTURING(); COPY(to, HOST(from)); }
int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t n, void *stream) { COPY(HOST(to), HOST(from)); }

// CUDA_MEMCPY2D. Each side is a place in memory of some type, of which only the device's is mocked.
struct side { size_t x, y; int type; const void *host; uint64_t device; void *array; size_t pitch; };
struct rows { struct side from, to; size_t width, height; };
enum { MEMORY_OF_DEVICE = 2 };

static void run_rows(const void *work) {
    const struct rows *rows = work;
    for (size_t row = 0; row < rows->height; row++) {
        memcpy(HOST(rows->to.device + row * rows->to.pitch), HOST(rows->from.device + row * rows->from.pitch), rows->width);
    }
}

int cuMemcpy2DAsync_v2(const struct rows *rows, void *stream) {
    for (const struct side *side = &rows->from; side; side = side == &rows->from ? &rows->to : NULL) {
        REQUIRE(side->type == MEMORY_OF_DEVICE && !side->x && !side->y && side->pitch >= rows->width, INVALID_VALUE);
    }
    return mock_enqueue(stream, run_rows, rows, sizeof *rows);
}

struct words { uint32_t *to, value; size_t count; };

static void run_words(const void *work) {
    const struct words *words = work;
    for (size_t word = 0; word < words->count; word++) words->to[word] = words->value;
}

int cuMemsetD32Async(uint64_t to, unsigned value, size_t count, void *stream) {
    REQUIRE(to % sizeof value == 0, INVALID_VALUE);
    return mock_enqueue(stream, run_words, &(struct words){HOST(to), value, count}, sizeof(struct words));
}
