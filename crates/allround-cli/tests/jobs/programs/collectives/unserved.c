/* Repeated calls for the host to serve. */
#include "../common/check.h"
#include "../common/seeded.h"

#include <dlfcn.h>

enum kind { ALLREDUCE, ALLGATHERV, ALLTOALLW, KINDS };
enum { MOST_RANKS = 4, LONGEST = 9, MOST_ELEMENTS = 3, ROOM = MOST_RANKS * MOST_ELEMENTS * LONGEST, TURNS = 1500 };

static int inputs[ROOM], outputs[ROOM], length;

static void add(void *from, void *to, int *count, MPI_Datatype *type) {
    (void)type;
    for (int at = 0; at < *count * length; at++) ((int *)to)[at] += ((int *)from)[at];
}

/* Gives the ints that it has sent. */
static int one_call(enum kind kind, bool is_nonblocking, int count, MPI_Datatype type, MPI_Op op) {
    int counts[MOST_RANKS], starts[MOST_RANKS], offsets[MOST_RANKS], block = count * length;
    MPI_Datatype types[MOST_RANKS];
    MPI_Request request = MPI_REQUEST_NULL;
    for (int peer = 0; peer < ranks; peer++)
        counts[peer] = count, starts[peer] = peer * count, offsets[peer] = peer * block * sizeof(int), types[peer] = type;
    for (int at = 0; at < ROOM; at++) inputs[at] = rank + 1, outputs[at] = 0;
#define EITHER(blocking, nonblocking, ...) \
    is_nonblocking ? nonblocking(__VA_ARGS__, MPI_COMM_WORLD, &request) : blocking(__VA_ARGS__, MPI_COMM_WORLD)
    if (kind == ALLREDUCE) EITHER(MPI_Allreduce, MPI_Iallreduce, inputs, outputs, count, type, op);
    if (kind == ALLGATHERV) EITHER(MPI_Allgatherv, MPI_Iallgatherv, inputs, count, type, outputs, counts, starts, type);
    if (kind == ALLTOALLW) EITHER(MPI_Alltoallw, MPI_Ialltoallw, inputs, counts, offsets, types, outputs, counts, offsets, types);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int at = 0; at < (kind == ALLREDUCE ? 1 : ranks) * block; at++)
        CHECK_EQUAL(outputs[at], kind == ALLREDUCE ? ranks * (ranks + 1) / 2 : at / block + 1);
    return (kind == ALLTOALLW ? ranks : 1) * block;
}

/* Datatypes stay for a while, or are made again under one handle with the same size or another. Each rank prints the bytes
 * that it has given to each function. */
static void types_that_stay_or_change(void) {
    static const char *names[KINDS][2] = {
        {"MPI_Allreduce", "MPI_Iallreduce"}, {"MPI_Allgatherv", "MPI_Iallgatherv"}, {"MPI_Alltoallw", "MPI_Ialltoallw"}};
    MPI_Op op;
    MPI_Op_create(add, true, &op);
    for (int way = 0; way < 2 * KINDS; way++) {
        MPI_Datatype type = MPI_DATATYPE_NULL;
        uint64_t seed = way;
        long sent = 0;
        for (int turn = 0, count = 1; turn < TURNS; turn++) {
            /* At last it changes so often that the cache stops searching, and then settles again. */
            int changes_one_in = turn < 500 ? 25 : turn < 800 ? 1 : 100;
            bool changes = turn == 0 || between(&seed, 1, changes_one_in) == 1;
            if (changes) length = between(&seed, 1, LONGEST);
            if (between(&seed, 1, 40) == 1) count = between(&seed, 0, MOST_ELEMENTS);
            if (changes || turn % 7 == 0) {
                if (turn > 0) MPI_Type_free(&type);
                MPI_Type_contiguous(length, MPI_INT, &type), MPI_Type_commit(&type);
            }
            sent += one_call(way / 2, way % 2, count, type, op) * sizeof(int);
        }
        MPI_Type_free(&type);
        printf("%s: %ld\n", names[way / 2][way % 2], sent);
    }
    MPI_Op_free(&op);
}

typedef int alltoallv(void *, void *, void *, MPI_Datatype, void *, void *, void *, MPI_Datatype, MPI_Comm);

static __attribute__((noinline)) int from_one_site(alltoallv *function, void *counts, void *starts) {
    for (int at = 0; at < ROOM; at++) inputs[at] = rank + 1, outputs[at] = 0;
    int code = function(inputs, counts, starts, MPI_INT, outputs, counts, starts, MPI_INT, MPI_COMM_WORLD);
    for (int peer = 0; code == MPI_SUCCESS && peer < ranks; peer++) CHECK_EQUAL(outputs[peer], peer + 1);
    return code;
}

/* For two ranks. */
static void plain_and_large_counts_in_turns(void) {
    alltoallv *plain = dlsym(RTLD_DEFAULT, "MPI_Alltoallv"), *large = dlsym(RTLD_DEFAULT, "MPI_Alltoallv_c");
    for (int turn = 0; turn < 20; turn++) {
        if (turn < 10) from_one_site(plain, (int[]){1, 1}, (int[]){0, 1});
        else from_one_site(large, (MPI_Count[]){1, 1}, (MPI_Aint[]){0, 1});
    }
}

/* For two ranks, which make ten valid calls. */
static void invalid_calls_come_first(void) {
    alltoallv *plain = dlsym(RTLD_DEFAULT, "MPI_Alltoallv");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int turn = rank == 0 ? -10 : 0; turn < 10; turn++)
        CHECK((from_one_site(plain, (int[]){1, turn < 0 ? -1 : 1}, (int[]){0, 1}) == MPI_SUCCESS) == (turn >= 0));
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(types_that_stay_or_change), SCENARIO(plain_and_large_counts_in_turns),
     SCENARIO(invalid_calls_come_first))
