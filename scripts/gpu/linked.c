// Calls a model that is linked in as one object, as a user's program would.
//
// Usage: linked X W Y. It reads the raw bytes of the two arguments, and writes those of the result twice: from a call
// on a stream of its own, and from a graph that captured another call.

#include "model.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { STREAM_NON_BLOCKING = 1, CAPTURE_THREAD_LOCAL = 1 };

static void *driver, *stream;

static void require(int is_true, const char *what, const char *detail) {
    if (is_true) return;
    fprintf(stderr, "%s: %s\n", what, detail);
    exit(1);
}

static void *find(const char *name) {
    void *function = dlsym(driver, name);
    require(function != NULL, name, "the driver lacks it");
    return function;
}

// The machine that links this need not have cuda.h, so each call gives its function's parameters.
#define CU(name, parameters, ...) \
    do { \
        int status = ((int (*) parameters)find(name))(__VA_ARGS__); \
        char text[32]; \
        snprintf(text, sizeof text, "status %d", status); \
        require(!status, name, text); \
    } while (0)
#define MODEL(call) do { if (call) require(0, #call, model_last_error()); } while (0)

static void *allocate(size_t bytes) {
    void *address;
    CU("cuMemAlloc_v2", (void **, size_t), &address, bytes ? bytes : 1);
    return address;
}

static void *upload(const char *path, size_t bytes) {
    void *host = malloc(bytes), *address = allocate(bytes);
    FILE *file = fopen(path, "rb");
    require(host && file && fread(host, 1, bytes, file) == bytes, path, "cannot read it");
    CU("cuMemcpyHtoDAsync_v2", (void *, void *, size_t, void *), address, host, bytes, stream);
    CU("cuStreamSynchronize", (void *), stream);
    fclose(file);
    free(host);
    return address;
}

static void download(void *address, FILE *file) {
    static char host[model_RESULT0_BYTES];
    CU("cuMemcpyDtoHAsync_v2", (void *, void *, size_t, void *), host, address, sizeof host, stream);
    CU("cuStreamSynchronize", (void *), stream);
    require(fwrite(host, 1, sizeof host, file) == sizeof host && !fflush(file), "the result", "cannot write it");
}

int main(int count, char **paths) {
    require(count == 4, "usage", "linked X W Y");
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    require(driver != NULL, "libcuda.so.1", "cannot open it");
    // This makes the first GPU's context current.
    MODEL(model_load());
    CU("cuStreamCreate", (void **, unsigned), &stream, STREAM_NON_BLOCKING);
    xla_aot_options options = XLA_AOT_DEFAULT_OPTIONS;
    options.stream = stream;
    const void *args[] = {upload(paths[1], model_ARG0_BYTES), upload(paths[2], model_ARG1_BYTES)};
    void *results[] = {allocate(model_RESULT0_BYTES), allocate(model_RESULT0_BYTES)}, *graph, *launchable;
    void *scratch[] = {allocate(model_scratch_bytes(&options)), allocate(model_scratch_bytes(&options))};
    FILE *output = fopen(paths[3], "wb");
    require(output != NULL, paths[3], "cannot write it");

    MODEL(model_run(args, &results[0], scratch[0], &options));
    download(results[0], output);

    CU("cuStreamBeginCapture_v2", (void *, int), stream, CAPTURE_THREAD_LOCAL);
    MODEL(model_run(args, &results[1], scratch[1], &options));
    CU("cuStreamEndCapture", (void *, void **), stream, &graph);
    CU("cuGraphInstantiateWithFlags", (void **, void *, unsigned long long), &launchable, graph, 0);
    CU("cuGraphLaunch", (void *, void *), launchable, stream);
    download(results[1], output);
    MODEL(model_unload());
    return 0;
}
