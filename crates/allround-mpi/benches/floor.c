/* The least time that two ranks need for a collective on shared memory, beside what the MPI library takes for it.
 *
 *   mpicc -O3 -march=native floor.c -o floor && allround run -- mpirun -n 2 ./floor
 *
 * The bare form has no arguments to decode, no matching and no record. It copies each byte twice, as any library must
 * without the kernel's help. The timed form only adds two readings of the cycle counter. The input is rewritten before
 * each call, the root alternates, and the three forms take turns.
 */
#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum kind { ALLREDUCE, IN_PLACE, BCAST, ALLTOALL, KINDS };
enum form { LIBRARY, BARE, TIMED, FORMS };
enum { CELLS = 128, SEGMENT = 64 << 10, BUFFERS = 8, STRIDE = SEGMENT + 1152, LARGEST = 2 << 20, ROUNDS = 21 };

struct cell {
    _Alignas(64) atomic_long stamp;
    /* The one number of a small message, or else where the bytes lie. */
    double number;
    size_t offset;
};

struct channel {
    struct cell cells[CELLS];
    _Alignas(128) atomic_long released;
    _Alignas(4096) char buffers[BUFFERS * STRIDE];
};

static int rank;
static double *in, *out;
static char *shared;
static struct channel *outbound, *inbound;
static long sent, received, released;
/* In an exchange, an answer is written to the buffer that was read last, which is in the cache already. */
static char *last_read;

static void put(const double *from, size_t bytes) {
    while (sent - released >= (bytes == sizeof(double) ? CELLS : BUFFERS)) released = outbound->released;
    struct cell *cell = &outbound->cells[sent % CELLS];
    if (bytes == sizeof(double)) {
        cell->number = *from;
    } else {
        char *buffer = last_read ? last_read : outbound->buffers + sent % BUFFERS * STRIDE;
        cell->offset = (size_t)((char *)memcpy(buffer, from, bytes) - shared);
    }
    atomic_store_explicit(&cell->stamp, ++sent, memory_order_release);
}

static double *get(size_t bytes) {
    struct cell *cell = &inbound->cells[received % CELLS];
    while (atomic_load_explicit(&cell->stamp, memory_order_acquire) != received + 1) continue;
    return bytes == sizeof(double) ? &cell->number : (double *)(shared + cell->offset);
}

static void read_counter(void) {
#ifdef __x86_64__
    __asm__ volatile("rdtsc" ::: "rax", "rdx");
#else
    clock_gettime(CLOCK_MONOTONIC, &(struct timespec){0});
#endif
}

static void add(double *sum, const double *own, const double *other, size_t count) {
#pragma GCC ivdep
    for (size_t at = 0; at < count; at++) sum[at] = own[at] + other[at];
}

static void bare(enum kind kind, size_t count, int root, bool is_timed) {
    size_t own = kind == ALLTOALL ? rank * count : 0, other = kind == ALLTOALL ? !rank * count : 0;
    for (size_t at = 0; at < count; at += SEGMENT / sizeof(double)) {
        size_t part = count - at < SEGMENT / sizeof(double) ? count - at : SEGMENT / sizeof(double);
        size_t bytes = part * sizeof(double);
        if (kind != BCAST || root == rank) put(in + other + at, bytes);
        if (is_timed && at == 0) read_counter();
        if (kind == BCAST && root == rank) continue;
        if (kind == ALLTOALL) memcpy(out + own + at, in + own + at, bytes);
        double *message = get(bytes), *result = kind == IN_PLACE || kind == BCAST ? in + at : out + other + at;
        if (kind == ALLREDUCE || kind == IN_PLACE) add(result, in + at, message, part);
        else memcpy(result, message, bytes);
        last_read = kind == BCAST || count == 1 ? NULL : (char *)message;
        atomic_store_explicit(&inbound->released, ++received, memory_order_release);
    }
    __builtin_prefetch(&outbound->cells[sent % CELLS], 1);
    if (is_timed) read_counter();
}

static void library(enum kind kind, int count, int root) {
    if (kind == BCAST) MPI_Bcast(in, count, MPI_DOUBLE, root, MPI_COMM_WORLD);
    else if (kind == ALLTOALL) MPI_Alltoall(in, count, MPI_DOUBLE, out, count, MPI_DOUBLE, MPI_COMM_WORLD);
    else if (kind == IN_PLACE) MPI_Allreduce(MPI_IN_PLACE, in, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    else MPI_Allreduce(in, out, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e9 * (double)now.tv_sec + (double)now.tv_nsec;
}

/* The slower rank's mean. */
static double batch(enum form form, enum kind kind, size_t count) {
    int calls = 2 * (int)(1 + 400000 / (300 + count));
    double spent = 0;
    last_read = NULL;
    MPI_Barrier(MPI_COMM_WORLD);
    for (int call = 0; call < calls; call++) {
        for (size_t at = 0; at < (kind == ALLTOALL ? 2 : 1) * count; at += count < 8 ? 1 : 8) in[at] = rank + call;
        double start = nanoseconds();
        if (form == LIBRARY) library(kind, (int)count, call % 2);
        else bare(kind, count, call % 2, form == TIMED);
        spent += nanoseconds() - start;
    }
    double last = calls - 1, expected[KINDS] = {2 * last + 1, 2 * last + 1, last + 1, last};
    if ((kind == IN_PLACE || kind == BCAST ? in : out)[0] != expected[kind]) {
        fprintf(stderr, "a wrong result on rank %d\n", rank);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Allreduce(MPI_IN_PLACE, &spent, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return spent / calls;
}

static int ascending(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

static void share_memory(MPI_Win *window) {
    enum { PAGE = 4096 };
    MPI_Aint bytes = rank ? 0 : 2 * sizeof(struct channel) + PAGE;
    int unit;
    MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &shared, window);
    MPI_Win_shared_query(*window, 0, &bytes, &unit, &shared);
    shared += -(size_t)shared % PAGE;
    outbound = memset((struct channel *)shared + rank, 0, sizeof *outbound);
    inbound = (struct channel *)shared + !rank;
}

int main(int argc, char **argv) {
    static const char *const names[KINDS] = {"allreduce", "in place", "bcast", "alltoall"};
    int ranks;
    MPI_Win window;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2) fputs("this needs two ranks\n", stderr), MPI_Abort(MPI_COMM_WORLD, 2);
    share_memory(&window);
    in = calloc(2, LARGEST), out = calloc(2, LARGEST);
    if (rank == 0) printf("%-10s %8s %12s %12s %12s\n", "call", "bytes", "library ns", "bare ns", "timed ns");
    for (enum kind kind = 0; kind < KINDS; kind++)
        for (size_t bytes = 8; bytes <= LARGEST; bytes *= bytes == 8 ? 64 : 16) {
            double times[FORMS][ROUNDS];
            for (int round = 0; round < ROUNDS; round++)
                for (enum form form = 0; form < FORMS; form++) times[form][round] = batch(form, kind, bytes / 8);
            if (rank != 0) continue;
            printf("%-10s %8zu", names[kind], bytes);
            for (enum form form = 0; form < FORMS; form++) {
                qsort(times[form], ROUNDS, sizeof(double), ascending);
                printf(" %12.0f", times[form][ROUNDS / 2]);
            }
            puts("");
        }
    MPI_Win_free(&window);
    return MPI_Finalize();
}
