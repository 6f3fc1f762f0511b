/* Times the MPI library's collectives in turns with their bare forms, up to a size in bytes.
 *
 *   mpicc -O3 -march=native floor.c bare.c -lm -o floor && allround run -- mpirun -n 2 ./floor [BYTES]
 *
 * The input is rewritten before each call, and the root rotates. A size is that of the vector, or of one block.
 */
#include "persistent.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum kind { BARRIER, ALLREDUCE, IN_PLACE, BCAST, REDUCE, ALLGATHER, ALLTOALL, REDUCE_SCATTER, IALLREDUCE, IBCAST, PERSISTENT, KINDS };
enum { ROUNDS = 15, DOUBLES_PER_LINE = 8 };
static const char *const NAMES[KINDS] = {"barrier", "allreduce", "in_place", "bcast", "reduce", "allgather", "alltoall",
                                         "reduce_scatter", "iallreduce", "ibcast", "persistent"};
static const double BATCH_NANOSECONDS = 2e6;

static int rank, ranks;
static double *in, *out;
static MPI_Request persistent[2];

/* bare.c has the plain names, and the library those for profilers. */
#define CALL(name, ...) (is_bare ? MPI_##name(__VA_ARGS__) : PMPI_##name(__VA_ARGS__))

static void call(bool is_bare, enum kind kind, int count, int root) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Request request;
    switch (kind) {
    case BARRIER: CALL(Barrier, world); break;
    case ALLREDUCE: CALL(Allreduce, in, out, count, MPI_DOUBLE, MPI_SUM, world); break;
    case IN_PLACE: CALL(Allreduce, MPI_IN_PLACE, in, count, MPI_DOUBLE, MPI_SUM, world); break;
    case BCAST: CALL(Bcast, in, count, MPI_DOUBLE, root, world); break;
    case REDUCE: CALL(Reduce, in, out, count, MPI_DOUBLE, MPI_SUM, root, world); break;
    case ALLGATHER: CALL(Allgather, in, count, MPI_DOUBLE, out, count, MPI_DOUBLE, world); break;
    case ALLTOALL: CALL(Alltoall, in, count, MPI_DOUBLE, out, count, MPI_DOUBLE, world); break;
    case REDUCE_SCATTER: CALL(Reduce_scatter_block, in, out, count, MPI_DOUBLE, MPI_SUM, world); break;
    case IALLREDUCE: CALL(Iallreduce, in, out, count, MPI_DOUBLE, MPI_SUM, world, &request); break;
    case IBCAST: CALL(Ibcast, in, count, MPI_DOUBLE, root, world, &request); break;
    default: CALL(Start, &persistent[is_bare]);
    }
    if (kind >= IALLREDUCE) CALL(Wait, kind == PERSISTENT ? &persistent[is_bare] : &request, MPI_STATUS_IGNORE);
}

/* Each rank has given its rank plus `turn`. */
static bool is_right(enum kind kind, long count, int turn) {
    long last = (count - 1) / DOUBLES_PER_LINE * DOUBLES_PER_LINE, root = turn % ranks;
    if (kind == BARRIER || (kind == REDUCE && rank != root)) return true;
    if (kind == BCAST || kind == IBCAST) return in[last] == root + turn;
    if (kind == ALLGATHER || kind == ALLTOALL) return out[root * count + last] == root + turn;
    return (kind == IN_PLACE ? in : out)[last] == ranks * turn + ranks * (ranks - 1) / 2;
}

static double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e9 * (double)now.tv_sec + (double)now.tv_nsec;
}

/* The slowest rank's mean. */
static double batch(bool is_bare, enum kind kind, long count, int calls) {
    int blocks = kind == ALLTOALL || kind == REDUCE_SCATTER ? ranks : 1;
    double spent = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    for (int turn = 0; turn < calls; turn++) {
        for (int block = 0; block < blocks; block++)
            for (long at = 0; at < count; at += DOUBLES_PER_LINE) in[block * count + at] = rank + turn;
        double start = nanoseconds();
        call(is_bare, kind, (int)count, turn % ranks);
        spent += nanoseconds() - start;
    }
    if (!is_right(kind, count, calls - 1)) {
        fprintf(stderr, "a wrong result of %s on rank %d\n", NAMES[kind], rank);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    PMPI_Allreduce(MPI_IN_PLACE, &spent, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return spent / calls;
}

static int ascending(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

static double median(double *values) { return qsort(values, ROUNDS, sizeof *values, ascending), values[ROUNDS / 2]; }

/* Gives the library's time over the bare form's. */
static double cell(enum kind kind, long bytes) {
    long count = bytes / (long)sizeof(double);
    double library[ROUNDS], bare[ROUNDS], ratios[ROUNDS];
    if (kind == PERSISTENT) {
        PMPI_Allreduce_init(in, out, (int)count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &persistent[false]);
        MPI_Allreduce_init(in, out, (int)count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &persistent[true]);
    }
    batch(false, kind, count, ranks), batch(true, kind, count, ranks);
    int calls = ranks * (1 + (int)(BATCH_NANOSECONDS / ranks / batch(true, kind, count, ranks)));
    for (int round = 0; round < ROUNDS; round++) {
        library[round] = batch(false, kind, count, calls), bare[round] = batch(true, kind, count, calls);
        ratios[round] = library[round] / bare[round];
    }
    if (kind == PERSISTENT) PMPI_Request_free(&persistent[false]);
    if (rank == 0) printf("%-15s %9ld %12.0f %12.0f %7.2f\n", NAMES[kind], bytes, median(library), median(bare), median(ratios));
    return median(ratios);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    long largest = argc > 1 ? atol(argv[1]) : 32 << 20;
    in = calloc(ranks, largest), out = calloc(ranks, largest);
    if (rank == 0) printf("%-15s %9s %12s %12s %7s\n", "call", "bytes", "library ns", "bare ns", "ratio");
    double logs = 0, logs_of_slower = 0, cells = 0;
    for (enum kind kind = BARRIER; kind < KINDS; kind++)
        for (long bytes = 8; bytes <= (kind == BARRIER ? 8 : largest); bytes *= bytes == 8 ? 64 : 16) {
            double ratio = cell(kind, kind == BARRIER ? 0 : bytes);
            logs += log(ratio), logs_of_slower += log(fmax(ratio, 1)), cells++;
        }
    if (rank == 0)
        printf("geometric mean of %.0f cells: %.2f; against the quicker form of each: %.2f\n", cells, exp(logs / cells),
               exp(logs_of_slower / cells));
    return MPI_Finalize();
}
