/* What programs do against the standard's letter, and every host lets them. */
#include "../common/check.h"

#define WORLD MPI_COMM_WORLD
enum { MOST = 40, SLOT = 24 };

static int name_of(char *name, int from, int to) { return sprintf(name, "%d>%d%.*s", from, to, from % 7, "-------") + 1; }

static void check_names(char (*slots)[SLOT], int to) {
    for (int from = 0; from < ranks; from++) {
        char wanted[SLOT];
        memset(wanted, '.', SLOT);
        name_of(wanted, from, to);
        CHECK(!memcmp(slots[from], wanted, SLOT), "(slot %d holds %.24s)", from, slots[from]);
    }
}

static void short_blocks(void) {
    char own[MOST * SLOT], slots[MOST][SLOT];
    for (int turn = 0; turn < 4; turn++) {
        int length = name_of(own, rank, 0);
        MPI_Request request;
        memset(slots, '.', sizeof slots);
        if (turn < 3) MPI_Allgather(own, length, MPI_CHAR, slots, SLOT, MPI_CHAR, WORLD);
        else MPI_Iallgather(own, length, MPI_CHAR, slots, SLOT, MPI_CHAR, WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        check_names(slots, 0);

        memset(slots, '.', sizeof slots);
        MPI_Gather(own, length, MPI_CHAR, slots, SLOT, MPI_CHAR, turn % ranks, WORLD);
        if (rank == turn % ranks) check_names(slots, 0);

        for (int to = 0; to < ranks; to++) name_of(own + to * length, rank, to);
        memset(slots, '.', sizeof slots);
        MPI_Alltoall(own, length, MPI_CHAR, slots, SLOT, MPI_CHAR, WORLD);
        check_names(slots, rank);
    }
}

static void sum_ranks(void) {
    int sum;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK_EQUAL(sum, ranks * (ranks - 1) / 2);
}

static void skipped_calls(void) {
    for (int turn = 0; turn < 4 * ranks; turn++) {
        int none, got[MOST] = {0}, counts[MOST] = {0}, places[MOST] = {0}, root = turn % ranks, other = (root + 1) % ranks;
        MPI_Request request;
        if (rank != root) MPI_Bcast(&none, 0, MPI_INT, root, WORLD);
        if (rank == root) MPI_Allreduce(&none, got, 0, MPI_INT, MPI_SUM, WORLD);
        if (rank == other) MPI_Ibcast(&none, 0, MPI_INT, root, WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        /* Only two ranks have data, and only they make the calls. */
        counts[other] = 1;
        if (rank == root || rank == other) {
            MPI_Gatherv(&turn, rank == other, MPI_INT, got, counts, places, MPI_INT, root, WORLD);
            CHECK(rank != root || got[0] == turn);
            MPI_Scatterv(&root, counts, places, MPI_INT, got, rank == other, MPI_INT, root, WORLD);
            CHECK(rank != other || got[0] == root);
            MPI_Datatype types[MOST];
            for (int i = 0; i < MOST; i++) types[i] = MPI_INT, counts[i] = i == root + other - rank;
            MPI_Alltoallw(&rank, counts, places, types, got, counts, places, types, WORLD);
            CHECK_EQUAL(got[0], root + other - rank);
        }
        if (turn % 3 == 0) sum_ranks();
    }
}

/* A rank without neighbours leaves the exchange out. */
static void isolated_rank(void) {
    MPI_Comm graph;
    int peer = 1 - rank, degree = rank < 2, weight = 1, got;
    MPI_Dist_graph_create_adjacent(WORLD, degree, &peer, &weight, degree, &peer, &weight, MPI_INFO_NULL, 0, &graph);
    for (int turn = 0; turn < 3; turn++) {
        if (degree) MPI_Neighbor_alltoall(&rank, 1, MPI_INT, &got, 1, MPI_INT, graph);
        CHECK(!degree || got == peer);
        MPI_Barrier(graph);
    }
    MPI_Comm_free(&graph);
}

static void unusable_arguments(void) {
    int data[2] = {7, 8}, counts[MOST] = {2}, places[MOST] = {0}, zeros[MOST] = {0};
    MPI_Gatherv(MPI_IN_PLACE, counts[rank], MPI_INT, data, counts, places, MPI_INT, 0, WORLD);
    MPI_Scatterv(data, counts, places, MPI_INT, MPI_IN_PLACE, counts[rank], MPI_INT, 0, WORLD);
    MPI_Reduce(MPI_IN_PLACE, NULL, 0, MPI_INT, MPI_SUM, 0, WORLD);
    MPI_Allgatherv(rank ? NULL : data, counts[rank], rank ? MPI_DATATYPE_NULL : MPI_INT, zeros, counts, places, MPI_INT, WORLD);
    CHECK(zeros[0] == 7 && zeros[1] == 8);
    zeros[0] = zeros[1] = 0;
    MPI_Alltoallv(NULL, zeros, rank ? NULL : places, MPI_INT, NULL, zeros, rank ? NULL : places, MPI_INT, WORLD);
    sum_ranks();
}

static void requests_out_of_turn(void) {
    MPI_Request request;
    int value = rank ? 0 : 5;
    if (rank == 0) MPI_Ibcast(&value, 1, MPI_INT, 0, WORLD, &request);
    sum_ranks();
    if (rank != 0) MPI_Ibcast(&value, 1, MPI_INT, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQUAL(value, 5);
}

/* The root sends `count` ints so many times before the others may receive any. */
static void run_ahead(int calls, int count, bool in_collective) {
    static int data[1000];
    MPI_Comm other;
    MPI_Comm_dup(WORLD, &other);
    if (rank != 0 && in_collective) MPI_Barrier(other);
    if (rank != 0 && !in_collective) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    for (int call = 0; call < calls; call++) {
        data[count - 1] = rank ? -1 : call;
        MPI_Bcast(data, count, MPI_INT, 0, WORLD);
        CHECK_EQUAL(data[count - 1], call);
    }
    if (rank == 0 && in_collective) MPI_Barrier(other);
    for (int to = 1; rank == 0 && !in_collective && to < ranks; to++) MPI_Send(NULL, 0, MPI_INT, to, 0, WORLD);
    MPI_Comm_free(&other);
}

/* The last two are more than the engine keeps for a rank that is merely slow. */
static void far_ahead(void) { run_ahead(2000, 1, false), run_ahead(3000, 1000, false), run_ahead(40000, 1, true); }

/* The last rank never completes its part, and rank 0 starts a call that nobody joins. It must come last. */
static void unfinished_requests(void) {
    static double in[100000], out[100000];
    MPI_Request request;
    in[99999] = 1;
    MPI_Iallreduce(in, out, 100000, MPI_DOUBLE, MPI_SUM, WORLD, &request);
    if (rank == ranks - 1) return;
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(out[99999] == ranks);
    if (rank == 0) MPI_Ibarrier(WORLD, &request);
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(short_blocks), SCENARIO(skipped_calls), SCENARIO(isolated_rank),
     SCENARIO(unusable_arguments), SCENARIO(requests_out_of_turn), SCENARIO(far_ahead), SCENARIO(unfinished_requests))
