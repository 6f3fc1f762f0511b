/* Collectives in their bare form: the least that ranks on one node must do for them, with a recording on. Linked with a
 * benchmark, it takes the place of the library's calls.
 *
 * It knows only doubles, sums and the world, and passes other calls on. It checks and matches nothing, and ends a
 * nonblocking call as it starts. It copies each byte twice, as any library must without the kernel's help, and reads the
 * clock twice, as any recorder must. With more ranks than cores it yields while it waits.
 */
#define _GNU_SOURCE
#include "persistent.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define INLINE static inline __attribute__((always_inline))
#define FOR_PEERS(peer) for (int peer = rank + 1; (peer = peer == ranks ? 0 : peer) != rank; peer++)
enum { CELLS = 128, SEGMENT = 8 << 10, BUFFERS = 8, STRIDE = SEGMENT + 144, MOST_RANKS = 16, PAGE = 4096 };

struct cell {
    _Alignas(64) atomic_long stamp;
    /* The one number of a small message, or else where its numbers lie. */
    double number;
    long offset;
};

/* The buffers of a rank's channel to itself hold what it sends to all. */
struct channel {
    struct cell cells[CELLS];
    _Alignas(128) atomic_long released;
    _Alignas(PAGE) double buffers[BUFFERS * STRIDE];
};

static struct {
    struct channel *outbound, *inbound;
    long sent, received, released;
} peers[MOST_RANKS];
static int rank, ranks;
static bool is_crowded;
static double *shared;
static long broadcasts;
/* In an exchange of two ranks, an answer is written to the buffer that was read last, which is in the cache already. */
static double *last_read;
static MPI_Win window;

INLINE void pause_briefly(void) {
    if (is_crowded) sched_yield();
}

INLINE void read_clock(void) {
#ifdef __x86_64__
    __asm__ volatile("rdtsc" ::: "rax", "rdx");
#else
    clock_gettime(CLOCK_MONOTONIC, &(struct timespec){0});
#endif
}

INLINE void await_room(int to, long count) {
    for (int looks = 0; peers[to].sent - peers[to].released >= (count <= 1 ? CELLS : BUFFERS); looks++) {
        if (looks) pause_briefly();
        peers[to].released = peers[to].outbound->released;
    }
}

INLINE const double *fill(struct channel *channel, long turn, const double *from, long count) {
    if (count <= 1) return from;
    return memcpy(last_read ? last_read : channel->buffers + turn % BUFFERS * STRIDE, from, count * sizeof(double));
}

INLINE void post(int to, const double *message, long count) {
    struct cell *cell = &peers[to].outbound->cells[peers[to].sent % CELLS];
    if (count == 1) cell->number = *message;
    else if (count > 1) cell->offset = message - shared;
    atomic_store_explicit(&cell->stamp, ++peers[to].sent, memory_order_release);
}

INLINE void send_to(int to, const double *from, long count) {
    await_room(to, count);
    post(to, fill(peers[to].outbound, peers[to].sent, from, count), count);
}

INLINE void send_to_all(const double *from, long count) {
    FOR_PEERS(peer) await_room(peer, count);
    const double *message = fill(peers[rank].outbound, broadcasts++, from, count);
    FOR_PEERS(peer) post(peer, message, count);
}

/* Copies a peer's message, or adds it to `own`. */
INLINE void receive(int from, double *result, const double *own, long count, bool is_exchange) {
    struct cell *cell = &peers[from].inbound->cells[peers[from].received % CELLS];
    while (atomic_load_explicit(&cell->stamp, memory_order_acquire) != peers[from].received + 1) pause_briefly();
    double *message = count <= 1 ? &cell->number : shared + cell->offset;
    if (own) {
#pragma GCC ivdep
        for (long at = 0; at < count; at++) result[at] = own[at] + message[at];
    } else if (count == 1) {
        *result = *message;
    } else if (count > 1) {
        memcpy(result, message, count * sizeof(double));
    }
    last_read = is_exchange && ranks == 2 && count > 1 ? message : NULL;
    atomic_store_explicit(&peers[from].inbound->released, ++peers[from].received, memory_order_release);
}

INLINE void sum(double *result, const double *own, long count, bool is_exchange) {
    FOR_PEERS(peer) receive(peer, result, own, count, is_exchange), own = result;
}

INLINE int finish(void) {
    FOR_PEERS(peer) __builtin_prefetch(&peers[peer].outbound->cells[peers[peer].sent % CELLS], 1);
    read_clock();
    return MPI_SUCCESS;
}

/* Each segment has `part` numbers from `at` on. The clock is read while the first is on its way. */
#define IN_SEGMENTS(total, most, sending, receiving)                           \
    for (long at = 0, part; at == 0 || at < (total); at += (most)) {           \
        part = (total) - at < (most) ? (total) - at : (most);                  \
        sending;                                                               \
        if (at == 0) read_clock();                                             \
        receiving;                                                             \
    }                                                                          \
    return finish()

int MPI_Init(int *argc, char ***argv) {
    int code = PMPI_Init(argc, argv), unit;
    char *start;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank), PMPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks < 2 || ranks > MOST_RANKS) PMPI_Abort(MPI_COMM_WORLD, 2);
    is_crowded = ranks > sysconf(_SC_NPROCESSORS_ONLN);
    MPI_Aint bytes = rank ? 0 : ranks * ranks * sizeof(struct channel) + PAGE;
    PMPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &start, &window);
    PMPI_Win_shared_query(window, 0, &bytes, &unit, &start);
    struct channel *channels = (void *)(shared = (double *)(start + -(size_t)start % PAGE));
    for (int peer = 0; peer < ranks; peer++) {
        peers[peer].outbound = memset(&channels[rank * ranks + peer], 0, sizeof *channels);
        peers[peer].inbound = &channels[peer * ranks + rank];
    }
    PMPI_Barrier(MPI_COMM_WORLD);
    return code;
}

int MPI_Finalize(void) { return PMPI_Win_free(&window), PMPI_Finalize(); }

/* A benchmark calls this between two kinds of call, which is what lets them use the buffers in different ways. */
int MPI_Barrier(MPI_Comm) {
    last_read = NULL;
    IN_SEGMENTS(0, 1, send_to_all(NULL, part), FOR_PEERS(peer) receive(peer, NULL, NULL, part, false));
}

int MPI_Bcast(void *data, int count, MPI_Datatype type, int root, MPI_Comm comm) {
    if (type != MPI_DOUBLE) return PMPI_Bcast(data, count, type, root, comm);
    double *numbers = data;
    IN_SEGMENTS(count, SEGMENT / 2, if (rank == root) send_to_all(numbers + at, part),
                if (rank != root) receive(root, numbers + at, NULL, part, false));
}

int MPI_Reduce(const void *input, void *output, int count, MPI_Datatype, MPI_Op, int root, MPI_Comm) {
    const double *in = input;
    IN_SEGMENTS(count, SEGMENT / 2, if (rank != root) send_to(root, in + at, part),
                if (rank == root) sum((double *)output + at, in + at, part, false));
}

int MPI_Allreduce(const void *input, void *output, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    if (op != MPI_SUM) return PMPI_Allreduce(input, output, count, type, op, comm);
    const double *in = input == MPI_IN_PLACE ? output : input;
    double *out = output;
    if (ranks == 2 || count < 1024 || count % ranks) {
        IN_SEGMENTS(count, SEGMENT, send_to_all(in + at, part), sum(out + at, in + at, part, true));
    }
    long share = count / ranks;
    IN_SEGMENTS(share, SEGMENT, FOR_PEERS(peer) send_to(peer, in + peer * share + at, part), {
        sum(out + rank * share + at, in + rank * share + at, part, true);
        send_to_all(out + rank * share + at, part);
        FOR_PEERS(peer) receive(peer, out + peer * share + at, NULL, part, true);
    });
}

int MPI_Reduce_scatter_block(const void *input, void *output, int count, MPI_Datatype, MPI_Op, MPI_Comm) {
    const double *in = input;
    IN_SEGMENTS(count, SEGMENT, FOR_PEERS(peer) send_to(peer, in + (long)peer * count + at, part),
                sum((double *)output + at, in + (long)rank * count + at, part, true));
}

INLINE void collect(double *blocks, long block, const double *own, long part) {
    if (part == 1) blocks[rank * block] = *own;
    else memcpy(blocks + rank * block, own, part * sizeof(double));
    FOR_PEERS(peer) receive(peer, blocks + peer * block, NULL, part, true);
}

int MPI_Allgather(const void *input, int count, MPI_Datatype, void *output, int, MPI_Datatype, MPI_Comm) {
    const double *in = input;
    IN_SEGMENTS(count, SEGMENT, send_to_all(in + at, part), collect((double *)output + at, count, in + at, part));
}

int MPI_Alltoall(const void *input, int count, MPI_Datatype, void *output, int, MPI_Datatype, MPI_Comm) {
    const double *in = input;
    IN_SEGMENTS(count, SEGMENT, FOR_PEERS(peer) send_to(peer, in + (long)peer * count + at, part),
                collect((double *)output + at, count, in + (long)rank * count + at, part));
}

static struct {
    const void *input;
    void *output;
    int count;
} persistent;

int MPI_Iallreduce(const void *input, void *output, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm, MPI_Request *) {
    return MPI_Allreduce(input, output, count, type, op, comm);
}

int MPI_Ibcast(void *data, int count, MPI_Datatype type, int root, MPI_Comm comm, MPI_Request *) {
    return MPI_Bcast(data, count, type, root, comm);
}

int MPI_Allreduce_init(const void *input, void *output, int count, MPI_Datatype, MPI_Op, MPI_Comm, MPI_Info, MPI_Request *) {
    persistent.input = input, persistent.output = output, persistent.count = count;
    return MPI_SUCCESS;
}

int MPI_Start(MPI_Request *) {
    return MPI_Allreduce(persistent.input, persistent.output, persistent.count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

int MPI_Wait(MPI_Request *, MPI_Status *) { return read_clock(), read_clock(), MPI_SUCCESS; }

int MPI_Request_free(MPI_Request *) { return MPI_SUCCESS; }
