/* Calls at many sizes, to show which rule gets which. */
#include "../common/check.h"

enum { LARGEST = 300, COUNT = 8, STEPS = 8 };

static void say_if(bool condition, const char *collective, int number) {
    if (condition) printf("%s %d\n", collective, number);
}

/* Names each size of block that the library refuses, as Open MPI does when a rule has an unknown algorithm. */
static void refusals(void) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    char *in = zeroed(LARGEST, ranks), *out = zeroed(LARGEST, ranks);
#define TRY(name, call) say_if(call == MPI_ERR_ARG && rank == 0, name, size)
    for (int size = 1; size <= LARGEST; size++) {
        TRY("allgather", MPI_Allgather(in, size, MPI_BYTE, out, size, MPI_BYTE, world));
        TRY("allreduce", MPI_Allreduce(in, out, size, MPI_BYTE, MPI_BOR, world));
        TRY("alltoall", MPI_Alltoall(in, size, MPI_BYTE, out, size, MPI_BYTE, world));
        TRY("bcast", MPI_Bcast(out, size, MPI_BYTE, 0, world));
        TRY("gather", MPI_Gather(in, size, MPI_BYTE, out, size, MPI_BYTE, 0, world));
        TRY("reduce", MPI_Reduce(in, out, size, MPI_BYTE, MPI_BOR, 0, world));
        TRY("reduce_scatter_block", MPI_Reduce_scatter_block(in, out, size, MPI_BYTE, MPI_BOR, world));
        TRY("scatter", MPI_Scatter(in, size, MPI_BYTE, out, size, MPI_BYTE, 0, world));
    }
}

/* A number whose decimal digits are the ranks, from 1, that went into it. */
static void append(void *left, void *right, int *count, MPI_Datatype *type) {
    int size;
    MPI_Type_size(*type, &size);
    for (int index = 0; index < *count * size / 8; index++) {
        uint64_t *low = (uint64_t *)right + index, shift = 10;
        while (shift <= *low) shift *= 10;
        *low += ((uint64_t *)left)[index] * shift;
    }
}

static bool is_not_first(int contributors, const uint64_t *words, int length) {
    uint64_t expected = 0;
    for (int digit = 1; digit <= contributors; digit++) expected = expected * 10 + digit;
    for (int index = 0; index < length; index++)
        if (words[index] != expected) return true;
    return false;
}

/* Names each reduction that is out of rank order. In step N an element has N words, and each rank's block 8 elements. */
static void disorder(void) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Op op;
    MPI_Op_create(append, false, &op);
    int length = COUNT * ranks, *counts = zeroed(ranks, sizeof(int));
    uint64_t *in = zeroed(length * STEPS, 8), *out = zeroed(length * STEPS, 8);
    for (int index = 0; index < length * STEPS; index++) in[index] = rank + 1;
    for (int other = 0; other < ranks; other++) counts[other] = COUNT;
    for (int step = 1; step <= STEPS; step++) {
        MPI_Datatype type;
        MPI_Type_contiguous(step, MPI_UINT64_T, &type);
        MPI_Type_commit(&type);
        MPI_Allreduce(in, out, length, type, op, world);
        say_if(is_not_first(ranks, out, length * step), "allreduce", step);
        for (int root = 0; root < ranks; root++) {
            MPI_Reduce(in, out, length, type, op, root, world);
            say_if(rank == root && is_not_first(ranks, out, length * step), "reduce", step);
        }
        MPI_Reduce_scatter(in, out, counts, type, op, world);
        say_if(is_not_first(ranks, out, COUNT * step), "reduce_scatter", step);
        MPI_Reduce_scatter_block(in, out, COUNT, type, op, world);
        say_if(is_not_first(ranks, out, COUNT * step), "reduce_scatter_block", step);
        MPI_Scan(in, out, length, type, op, world);
        say_if(is_not_first(rank + 1, out, length * step), "scan", step);
        MPI_Exscan(in, out, length, type, op, world);
        say_if(rank > 0 && is_not_first(rank, out, length * step), "exscan", step);
        MPI_Type_free(&type);
    }
}

/* Sums of 8 bytes and of 40000 on the world, and a broadcast of 3000 bytes between ranks 0 and 2. */
static void shapes(void) {
    static double in[5000], out[5000];
    MPI_Comm pair;
    MPI_Comm_split(MPI_COMM_WORLD, rank == 0 || rank == 2 ? 0 : MPI_UNDEFINED, 0, &pair);
    in[0] = in[4999] = rank + 1;
    for (int turn = 0; turn < 10; turn++) {
        MPI_Allreduce(in, out, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        MPI_Allreduce(in, out, 5000, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        CHECK_EQUAL(out[4999], ranks * (ranks + 1) / 2);
        if (pair != MPI_COMM_NULL) MPI_Bcast(out, 3000, MPI_BYTE, 0, pair);
    }
    MPI_Scan(in, out, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    int counts[] = {0, 100, 500}, places[] = {0, 0, 100};
    MPI_Allgatherv(in, counts[rank], MPI_DOUBLE, out, counts, places, MPI_DOUBLE, MPI_COMM_WORLD);
    MPI_Datatype types[] = {MPI_INT, MPI_INT, MPI_INT};
    int ones[] = {1, 1, 1}, offsets[] = {0, 4, 8};
    MPI_Alltoallw(in, ones, offsets, types, out, ones, offsets, types, MPI_COMM_WORLD);
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(refusals), SCENARIO(disorder), SCENARIO(shapes))
