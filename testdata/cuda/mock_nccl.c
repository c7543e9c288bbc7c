// A stand-in for libnccl.so.2, for ranks in one process. It moves and reduces data, and enforces NCCL's rules.
//
// Like NCCL it sums in an order of its own, rounds 16-bit floats at each step, and loses a NaN in a minimum or maximum.
// What would hang or corrupt memory with NCCL ends the process here, with a message and the status 86. That includes
// the deadlock: a call of the driver that waits for a whole GPU, while a launched operation lacks a peer.
//
// Each operation is written to MOCK_NCCL_LOG. MOCK_NCCL_VERSION is the library's version code. MOCK_NCCL_PAUSE is how
// many microseconds pass between the launches on two GPUs.

#define _GNU_SOURCE
#include "mock.h"
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

int cuCtxGetCurrent(void **context);
int cuCtxSetCurrent(void *context);
int cuStreamSynchronize(void *stream);

enum { INVALID_ARGUMENT = 4, INVALID_USAGE = 5 };
enum { MOST_RANKS = 16, MOST_CLIQUES = 256, PATIENCE_SECONDS = 60 };
enum { S8, U8, S32, U32, S64, U64, F16, F32, F64, BF16, TYPES };
enum { SUM, PROD, MAX, MIN, REDUCERS };
enum kind { INIT, SEND, RECV, ALL_GATHER, ALL_REDUCE, REDUCE_SCATTER };

static const size_t SIZES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
static const char *const TYPE_NAMES[] = {"s8", "u8", "s32", "u32", "s64", "u64", "f16", "f32", "f64", "bf16"};
static const char *const REDUCER_NAMES[] = {"sum", "prod", "max", "min"};
static const char *const KIND_NAMES[] = {"init", "send", "recv", "all-gather", "all-reduce", "reduce-scatter"};

typedef struct { char bytes[128]; } unique_id;

// The ranks that share an id.
struct clique {
    int size, joined;
    struct comm *ranks[MOST_RANKS];
};

struct comm {
    struct clique *clique;
    int rank, is_closed;
    void *context;
    struct op *launched;  // What waits for its peers, in order.
};

struct op {
    enum kind kind;
    struct comm *comm;
    uint64_t from, to;
    size_t count;
    int type, reducer, peer;
    void *stream;
    struct comm **handle;  // Where an INIT puts its communicator.
    int is_done;
    struct op *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct clique cliques[MOST_CLIQUES];
static atomic_int ids, spinning;
// The group that this thread is making.
static _Thread_local struct { int depth, frees; size_t count; struct op *ops; } group;

#define DEMAND(condition, ...) \
    do { if (!(condition)) { fprintf(stderr, "mock NCCL: " __VA_ARGS__); _exit(86); } } while (0)

static int setting(const char *name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }

static void on_synchronizing_call(const char *function) {
    DEMAND(!spinning, "deadlock: %s waits for a collective, and keeps its other ranks from being launched\n", function);
}

__attribute__((constructor)) static void watch_the_driver(void) { mock_on_synchronizing_call = on_synchronizing_call; }

// Arithmetic

static float from_bf16(uint16_t bits) { return (union { uint32_t bits; float value; }){(uint32_t)bits << 16}.value; }

static uint16_t to_bf16(float value) {
    uint32_t bits = (union { float value; uint32_t bits; }){value}.bits;
    return isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#define REDUCE(T, result) \
    for (size_t i = 0; i < count; i++) { \
        T a = ((T *)total)[i], b = ((const T *)term)[i]; \
        ((T *)total)[i] = result; \
    } \
    break
#define INTEGERS(a, b) \
    (reducer == SUM ? (uint64_t)a + b : reducer == PROD ? (uint64_t)a * b : (uint64_t)((a > b) == (reducer == MAX) ? a : b))
#define FLOATS(a, b) (reducer == SUM ? a + b : reducer == PROD ? a * b : reducer == MAX ? fmax(a, b) : fmin(a, b))

static void reduce(void *total, const void *term, size_t count, int type, int reducer) {
    switch (type) {
    case S8: REDUCE(int8_t, INTEGERS(a, b));
    case U8: REDUCE(uint8_t, INTEGERS(a, b));
    case S32: REDUCE(int32_t, INTEGERS(a, b));
    case U32: REDUCE(uint32_t, INTEGERS(a, b));
    case S64: REDUCE(int64_t, INTEGERS(a, b));
    case U64: REDUCE(uint64_t, INTEGERS(a, b));
    case F16: REDUCE(_Float16, FLOATS(a, b));
    case F32: REDUCE(float, FLOATS(a, b));
    case F64: REDUCE(double, FLOATS(a, b));
    case BF16: REDUCE(uint16_t, to_bf16(FLOATS(from_bf16(a), from_bf16(b))));
    }
}

// Running what all peers have launched

static size_t sent_bytes(const struct op *op) {
    return op->kind == RECV ? 0 : op->count * SIZES[op->type] * (op->kind == REDUCE_SCATTER ? op->comm->clique->size : 1);
}

static size_t received_bytes(const struct op *op) {
    return op->kind == SEND ? 0 : op->count * SIZES[op->type] * (op->kind == ALL_GATHER ? op->comm->clique->size : 1);
}

// What the operation sends, once its stream has done all that comes before it.
static const char *operand(const struct op *op) {
    DEMAND(!cuCtxSetCurrent(op->comm->context) && !cuStreamSynchronize(op->stream), "a stream is not on its rank's GPU\n");
    return HOST(op->from);
}

struct result { void *to, *data; size_t bytes; };

static void write_result(const void *work) {
    const struct result *result = work;
    memcpy(result->to, result->data, result->bytes);
    free(result->data);
}

// The result arrives only when the stream gets that far.
static void finish(struct op *op, const char *data) {
    size_t bytes = received_bytes(op);
    if (bytes) {
        struct result result = {HOST(op->to), memcpy(malloc(bytes), data, bytes), bytes};
        int failed = cuCtxSetCurrent(op->comm->context) || mock_enqueue(op->stream, write_result, &result, sizeof result);
        DEMAND(!failed, "a stream is not on its rank's GPU\n");
    }
    struct op **link = &op->comm->launched;
    while (*link != op) link = &(*link)->next;
    *link = op->next;
    op->is_done = 1;
    spinning--;
}

static void note(const struct op *op) {
    FILE *log = getenv("MOCK_NCCL_LOG") ? fopen(getenv("MOCK_NCCL_LOG"), "a") : NULL;
    if (!log) return;
    fprintf(log, "%s %s[%zu]", KIND_NAMES[op->kind], TYPE_NAMES[op->type], op->count);
    if (op->kind >= ALL_REDUCE) fprintf(log, " %s", REDUCER_NAMES[op->reducer]);
    fprintf(log, " among %d\n", op->comm->clique->size);
    fclose(log);
}

// Runs the clique's next collective, if every rank has launched it.
static int run_collective(struct clique *clique) {
    struct op *ops[MOST_RANKS];
    int size = clique->size;
    for (int rank = 0; rank < size; rank++) {
        struct op *op = ops[rank] = clique->ranks[rank]->launched;
        if (!op || op->kind < ALL_GATHER) return 0;
        int matches = op->kind == ops[0]->kind && op->count == ops[0]->count && op->type == ops[0]->type;
        DEMAND(matches && op->reducer == ops[0]->reducer, "rank %d is in another collective than rank 0\n", rank);
    }
    const struct op *first = ops[0];
    size_t bytes = sent_bytes(first);
    char *all = malloc(bytes * size);
    for (int rank = size - 1; rank >= 0; rank--) {
        if (first->kind == ALL_GATHER) memcpy(all + rank * bytes, operand(ops[rank]), bytes);
        else if (rank == size - 1) memcpy(all, operand(ops[rank]), bytes);
        else reduce(all, operand(ops[rank]), bytes / SIZES[first->type], first->type, first->reducer);
    }
    note(first);
    for (int rank = 0; rank < size; rank++) {
        finish(ops[rank], all + (first->kind == REDUCE_SCATTER ? rank * received_bytes(first) : 0));
    }
    free(all);
    return 1;
}

// Runs one of the rank's sends, if its receive has been launched. Those between two ranks match in order.
static int run_send(struct comm *comm) {
    for (struct op *send = comm->launched; send && send->kind < ALL_GATHER; send = send->next) {
        if (send->kind != SEND) continue;
        for (struct op *recv = comm->clique->ranks[send->peer]->launched; recv; recv = recv->next) {
            if (recv->kind != RECV || recv->peer != comm->rank) continue;
            DEMAND(recv->count == send->count && recv->type == send->type, "a send and its receive differ\n");
            note(send);
            finish(recv, operand(send));
            finish(send, NULL);
            return 1;
        }
    }
    return 0;
}

// Launching

static void join(struct op *op) {
    struct comm *comm = op->comm;
    struct clique *clique = comm->clique;
    clique->size = clique->size ?: (int)op->count;
    DEMAND(clique->size == (int)op->count, "the ranks of an id disagree on their number\n");
    DEMAND(!clique->ranks[comm->rank], "rank %d of an id is taken\n", comm->rank);
    for (int rank = 0; rank < clique->size; rank++) {
        DEMAND(!clique->ranks[rank] || clique->ranks[rank]->context != comm->context, "two ranks have one GPU\n");
    }
    clique->ranks[comm->rank] = comm;
    clique->joined++, mock_objects++;
}

static void launch(struct op *op) {
    DEMAND(!op->comm->is_closed, "a communicator is used after its end\n");
    struct op **link = &op->comm->launched;
    while (*link) link = &(*link)->next;
    *link = op;
    spinning++;
}

static int is_done(const struct op *op) {
    return op->kind == INIT ? op->comm->clique->joined == op->comm->clique->size : op->is_done;
}

// Launches on one GPU after another, and returns when the peers have launched too.
static void launch_group(struct op *ops, size_t count) {
    struct timespec deadline = {time(NULL) + PATIENCE_SECONDS, 0};
    pthread_mutex_lock(&lock);
    for (struct op *op = ops; op < ops + count; op++) {
        if (op > ops && op->comm != op[-1].comm) {
            pthread_mutex_unlock(&lock);
            usleep(setting("MOCK_NCCL_PAUSE", 0));
            pthread_mutex_lock(&lock);
        }
        op->kind == INIT ? join(op) : launch(op);
    }
    for (struct op *op = ops; op < ops + count; op++) {
        struct clique *clique = op->comm->clique;
        while (op->kind != INIT && run_collective(clique)) {}
        for (int rank = 0; op->kind != INIT && rank < clique->size; rank++) {
            while (run_send(clique->ranks[rank])) {}
        }
    }
    pthread_cond_broadcast(&changed);
    for (struct op *op = ops; op < ops + count; op++) {
        while (!is_done(op)) {
            DEMAND(!pthread_cond_timedwait(&changed, &lock, &deadline), "no peer comes to a %s\n", KIND_NAMES[op->kind]);
        }
        if (op->kind == INIT) *op->handle = op->comm;
    }
    pthread_mutex_unlock(&lock);
}

int ncclGroupStart(void) { group.depth++; return SUCCESS; }

int ncclGroupEnd(void) {
    REQUIRE(group.depth > 0, INVALID_USAGE);
    if (--group.depth > 0) return SUCCESS;
    if (group.frees) on_synchronizing_call("freeing a communicator");
    size_t count = group.count;
    group.count = group.frees = 0;
    // A call that failed spoils its whole group.
    if (count && group.ops[count - 1].is_done) return INVALID_USAGE;
    void *context;
    cuCtxGetCurrent(&context);
    launch_group(group.ops, count);
    cuCtxSetCurrent(context);
    return SUCCESS;
}

static int check(const struct op *op) {
    REQUIRE(op->comm, INVALID_ARGUMENT);
    if (op->kind == INIT) return SUCCESS;
    REQUIRE(op->type >= 0 && op->type < TYPES && op->reducer >= 0 && op->reducer < REDUCERS, INVALID_ARGUMENT);
    REQUIRE(op->peer >= 0 && op->peer < op->comm->clique->size, INVALID_ARGUMENT);
    size_t sent = sent_bytes(op), received = received_bytes(op), own = op->comm->rank * op->count * SIZES[op->type];
    DEMAND((op->from | op->to) % SIZES[op->type] == 0, "a buffer is not aligned to its elements\n");
    int is_in_place = op->from + (op->kind == REDUCE_SCATTER ? own : 0) == op->to + (op->kind == ALL_GATHER ? own : 0);
    DEMAND(is_in_place || op->from + sent <= op->to || op->to + received <= op->from, "buffers overlap\n");
    return SUCCESS;
}

static int submit(const char *function, struct op op) {
    int status = planned_failure(function) ?: check(&op);
    ncclGroupStart();
    op.is_done = status || (group.count && group.ops[group.count - 1].is_done);
    group.ops = realloc(group.ops, ++group.count * sizeof op);
    group.ops[group.count - 1] = op;
    int ended = ncclGroupEnd();
    return status ?: ended;
}

int ncclSend(uint64_t from, size_t count, int type, int peer, struct comm *comm, void *stream) {
    return submit(__func__, (struct op){SEND, comm, from, 0, count, type, SUM, peer, stream});
}

int ncclRecv(uint64_t to, size_t count, int type, int peer, struct comm *comm, void *stream) {
    return submit(__func__, (struct op){RECV, comm, 0, to, count, type, SUM, peer, stream});
}

int ncclAllGather(uint64_t from, uint64_t to, size_t count, int type, struct comm *comm, void *stream) {
    return submit(__func__, (struct op){ALL_GATHER, comm, from, to, count, type, SUM, 0, stream});
}

int ncclAllReduce(uint64_t from, uint64_t to, size_t count, int type, int reducer, struct comm *comm, void *stream) {
    return submit(__func__, (struct op){ALL_REDUCE, comm, from, to, count, type, reducer, 0, stream});
}

int ncclReduceScatter(uint64_t from, uint64_t to, size_t count, int type, int reducer, struct comm *comm, void *stream) {
    return submit(__func__, (struct op){REDUCE_SCATTER, comm, from, to, count, type, reducer, 0, stream});
}

// Communicators

int ncclGetVersion(int *version) { *version = setting("MOCK_NCCL_VERSION", 22203); return SUCCESS; }
const char *ncclGetErrorString(int status) { return status == INVALID_ARGUMENT ? "invalid argument" : "as planned"; }

int ncclGetUniqueId(unique_id *id) {
    MAY_FAIL();
    int number = ids++;
    DEMAND(number < MOST_CLIQUES, "there are too many communicators\n");
    memset(id->bytes, number, sizeof id->bytes);
    return SUCCESS;
}

int ncclCommInitRank(struct comm **handle, int size, unique_id id, int rank) {
    unsigned char number = id.bytes[0];
    REQUIRE(number < ids && !memcmp(id.bytes, id.bytes + 1, sizeof id.bytes - 1), INVALID_ARGUMENT);
    REQUIRE(rank >= 0 && rank < size && size <= MOST_RANKS, INVALID_ARGUMENT);
    struct comm *comm = malloc(sizeof *comm);
    *comm = (struct comm){&cliques[number], rank};
    DEMAND(!cuCtxGetCurrent(&comm->context) && comm->context, "a rank starts without a GPU\n");
    return submit(__func__, (struct op){INIT, comm, .count = size, .handle = handle});
}

int ncclCommGetAsyncError(struct comm *comm, int *status) {
    DEMAND(!comm->is_closed, "a communicator is used after its end\n");
    *status = planned_failure(__func__);
    return SUCCESS;
}

// It frees the communicator's memory on the GPU.
// NCCL frees the memory when the group ends, and that waits for the kernels of any communicator not yet told to stop.
int ncclCommDestroy(struct comm *comm) {
    DEMAND(group.depth > 0, "communicators are ended one at a time, which can hang\n");
    group.frees = 1;
    pthread_mutex_lock(&lock);
    DEMAND(!comm->is_closed, "a communicator is ended twice\n");
    comm->is_closed = 1, mock_objects--;
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}

int ncclCommAbort(struct comm *comm) { return ncclCommDestroy(comm); }
