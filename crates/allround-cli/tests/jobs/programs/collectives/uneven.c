/* Calls with arrays, made from one line with other counts and displacements each time. Few of them are prepared, since an
 * entry of the call cache is refitted. Each rank prints the bytes that it has sent in MPI_Alltoallv. */
#include "../common/engine.h"
#include "../common/seeded.h"

enum kind { GATHERV, SCATTERV, ALLGATHERV, ALLTOALLV, KINDS };
enum { TURNS = 120, MOST_RANKS = 4, LONGEST = 20000, SLOT = LONGEST + 3, ROOM = 2 * MOST_RANKS * SLOT, UNTOUCHED = -1 };

struct way {
    enum kind kind;
    bool is_nonblocking, is_in_place;
    /* The ints from one element to the next. */
    int stride;
};

static int input[ROOM], output[ROOM], wanted[ROOM];
static long bytes_sent;

/* Turns come in runs whose blocks are mostly empty, small, never empty, of a few messages, or all as before. */
static int count_between(struct way way, int turn, int from, int to) {
    static const int ranges[][2] = {{0, 1}, {0, 9}, {1, 200}, {0, LONGEST}, {3, 3}, {0, 0}};
    const int *range = ranges[turn / 10 % LENGTH(ranges)];
    if ((way.kind == GATHERV && to != 0) || (way.kind == SCATTERV && from != 0)) return 0;
    int pair = way.kind == ALLGATHERV ? from : way.is_in_place ? from + to : MOST_RANKS * from + to;
    return between(&(uint64_t){100 * turn + pair}, range[0], range[1]);
}

static int value_of(struct way way, int turn, int from, int to, int index) {
    return (turn * MOST_RANKS + from) * MOST_RANKS + (way.kind == ALLGATHERV ? 0 : to) + 7 * index;
}

static void call(struct way way, MPI_Datatype type, int counts[2][MOST_RANKS], int *places) {
    bool is_in_place = way.is_in_place && (way.kind >= ALLGATHERV || rank == 0);
    void *from = is_in_place && way.kind != SCATTERV ? MPI_IN_PLACE : input, *own = input + way.stride * places[0];
    void *to = is_in_place && way.kind == SCATTERV ? MPI_IN_PLACE : output + way.stride * places[0];
    MPI_Request request = MPI_REQUEST_NULL;
#define EITHER(blocking, nonblocking, ...) \
    way.is_nonblocking ? nonblocking(__VA_ARGS__, MPI_COMM_WORLD, &request) : blocking(__VA_ARGS__, MPI_COMM_WORLD)
    own = from == MPI_IN_PLACE ? from : own;
    if (way.kind == GATHERV) EITHER(MPI_Gatherv, MPI_Igatherv, own, counts[0][0], type, output, counts[1], places, type, 0);
    if (way.kind == SCATTERV) EITHER(MPI_Scatterv, MPI_Iscatterv, from, counts[0], places, type, to, counts[1][0], type, 0);
    if (way.kind == ALLGATHERV) EITHER(MPI_Allgatherv, MPI_Iallgatherv, own, counts[0][0], type, output, counts[1], places, type);
    if (way.kind == ALLTOALLV) EITHER(MPI_Alltoallv, MPI_Ialltoallv, from, counts[0], places, type, output, counts[1], places, type);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void one_turn(struct way way, MPI_Datatype type, int turn) {
    int counts[2][MOST_RANKS], places[MOST_RANKS], used = 0;
    for (int peer = 0; peer < ranks; peer++) {
        counts[0][peer] = count_between(way, turn, rank, peer), counts[1][peer] = count_between(way, turn, peer, rank);
        places[peer] = used + turn / 2 % 3;
        used = places[peer] + (counts[0][peer] > counts[1][peer] ? counts[0][peer] : counts[1][peer]);
        /* A rank's one block lies at the first place. */
        if (way.kind == ALLGATHERV && used < places[0] + counts[0][0]) used = places[0] + counts[0][0];
        if (way.kind == ALLTOALLV && !way.is_nonblocking) bytes_sent += counts[0][peer] * sizeof(int);
    }
    for (int at = 0; at < way.stride * (used + 1); at++) output[at] = wanted[at] = UNTOUCHED;
    for (int peer = 0; peer < ranks; peer++) {
        int start = way.stride * places[peer];
        bool stays = way.is_in_place && peer == rank;
        for (int index = 0; index < counts[0][peer] && (way.kind != ALLGATHERV || peer == 0); index++)
            input[start + way.stride * index] = value_of(way, turn, rank, peer, index);
        for (int index = 0; index < counts[1][peer] && !(stays && way.kind == SCATTERV); index++) {
            int at = start + way.stride * index;
            wanted[at] = value_of(way, turn, peer, rank, index);
            if (stays || (way.is_in_place && way.kind == ALLTOALLV)) output[at] = value_of(way, turn, rank, peer, index);
        }
    }
    call(way, type, counts, places);
    for (int at = 0; at < way.stride * (used + 1); at++) CHECK(output[at] == wanted[at], "(at %d in turn %d)", at, turn);
}

static void in_every_way(void) {
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced), MPI_Type_commit(&spaced);
    for (int index = 0; index < 8 * KINDS; index++) {
        struct way way = {index / 8, index & 1, index & 2, index & 4 ? 2 : 1};
        snprintf(doing, sizeof doing, "way %d", index);
        for (int turn = 0; turn < TURNS; turn++) one_turn(way, way.stride == 2 ? spaced : MPI_INT, turn);
    }
    MPI_Type_free(&spaced);
    printf("sent: %ld\n", bytes_sent);
}

static void counts_that_never_come_again(void) {
    long prepared = engine_count("prepared");
    for (int turn = 0; turn < 2000; turn++) {
        int counts[MOST_RANKS], places[MOST_RANKS];
        for (int peer = 0; peer < ranks; peer++) counts[peer] = turn + peer, places[peer] = peer * SLOT;
        for (int at = 0; at < counts[rank]; at++) input[at] = turn + rank;
        MPI_Allgatherv(input, counts[rank], MPI_INT, output, counts, places, MPI_INT, MPI_COMM_WORLD);
        for (int peer = 0; peer < ranks; peer++)
            for (int at = 0; at < counts[peer]; at++) CHECK_EQUAL(output[places[peer] + at], turn + peer);
    }
    /* A table that grows begins empty. */
    CHECK(engine_count("prepared") - prepared < 20, "(prepared %ld times)", engine_count("prepared") - prepared);
}

static void reduce_scatter(void) {
    for (int turn = 0; turn < TURNS; turn++) {
        int counts[MOST_RANKS], first = 0, all = 0;
        for (int peer = 0; peer < ranks; peer++) {
            if (peer == rank) first = all;
            all += counts[peer] = count_between((struct way){.kind = ALLGATHERV}, turn, peer, 0);
        }
        for (int at = 0; at < all; at++) input[at] = at + rank;
        output[counts[rank]] = UNTOUCHED;
        MPI_Reduce_scatter(input, output, counts, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        for (int at = 0; at < counts[rank]; at++) CHECK_EQUAL(output[at], ranks * (first + at) + ranks * (ranks - 1) / 2);
        CHECK_EQUAL(output[counts[rank]], UNTOUCHED);
    }
}

static void reduce_scatter_in_place_once(const int *counts, int turn) {
    int first = 0, all = 0, *data = output + turn % 7;
    for (int peer = 0; peer < ranks; peer++) first += peer < rank ? counts[peer] : 0, all += counts[peer];
    for (int at = 0; at < all; at++) data[at] = turn + at + rank;
    data[all] = UNTOUCHED;
    MPI_Reduce_scatter(MPI_IN_PLACE, data, counts, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int at = 0; at < counts[rank]; at++) CHECK_EQUAL(data[at], ranks * (turn + first + at) + ranks * (ranks - 1) / 2);
    CHECK_EQUAL(data[all], UNTOUCHED);
}

/* The result overlaps the rank's own block wholly, partly or not at all, in a buffer that moves. */
static void reduce_scatter_in_place(void) {
    static const int shapes[][MOST_RANKS] = {{3, 3, 3, 3}, {1, 40, 90, 2}, {0, 50, 0, 7}, {0, 0, 0, 0}, {70, 20, 30, 1}};
    for (int turn = 0; turn < 30 * LENGTH(shapes); turn++) {
        long prepared = engine_count("prepared"), dataflow = engine_count("dataflow");
        reduce_scatter_in_place_once(shapes[turn / 30], turn);
        if (turn % 30 > 9) CHECK_EQUAL(engine_count("prepared"), prepared);
        if (ranks == 2) CHECK_EQUAL(engine_count("dataflow"), dataflow);
    }
}

/* The same with new counts each time, so that one cached call meets every kind of overlap. */
static void reduce_scatter_in_place_with_new_counts(void) {
    enum { CALLS = 600 };
    long prepared = engine_count("prepared"), dataflow = engine_count("dataflow");
    uint64_t seed = 17;
    for (int turn = 0; turn < CALLS; turn++) {
        int counts[MOST_RANKS];
        for (int peer = 0; peer < ranks; peer++) counts[peer] = between(&seed, 0, 99);
        reduce_scatter_in_place_once(counts, turn);
    }
    CHECK(engine_count("prepared") - prepared < CALLS / 10, "(prepared %ld times)", engine_count("prepared") - prepared);
    if (ranks == 2) CHECK_EQUAL(engine_count("dataflow"), dataflow);
}

/* After many calls without data: a bad count, one array named twice, a freed type, and data that is nowhere. */
static void with_surprises(void) {
    MPI_Comm comm;
    MPI_Datatype type, stale;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm), MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Type_contiguous(1, MPI_INT, &type), MPI_Type_commit(&type), stale = type;
    for (int turn = 0; turn < 60; turn++) {
        int count = turn >= 40 || turn % 20 < 10 ? 0 : turn % 20 == 15 ? -1 : 1, *to = turn < 20 ? input : output;
        int counts[MOST_RANKS], places[MOST_RANKS], reversed[MOST_RANKS], class;
        for (int peer = 0; peer < ranks; peer++)
            counts[peer] = count, places[peer] = peer, reversed[peer] = ranks - 1 - peer, input[peer] = 10 * rank + peer;
        if (turn == 45) MPI_Type_free(&type);
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Error_class(MPI_Ialltoallv(input, counts, places, stale, to, counts, reversed, stale, comm, &request), &class);
        CHECK_EQUAL(class, count < 0 ? MPI_ERR_COUNT : MPI_SUCCESS);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int peer = 0; peer < ranks && count > 0; peer++) CHECK_EQUAL(to[reversed[peer]], 10 * peer + rank);
    }
    /* Hosts bear MPI_IN_PLACE away from the root only beside a count of zero. */
    for (int turn = 0; turn < 10; turn++) {
        int zeros[MOST_RANKS] = {0}, count = turn == 9 && rank != 0;
        int code = MPI_Gatherv(MPI_IN_PLACE, count, MPI_INT, output, zeros, zeros, MPI_INT, 0, comm);
        CHECK_EQUAL(code != MPI_SUCCESS, count);
    }
    MPI_Comm_free(&comm);
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(in_every_way), SCENARIO(counts_that_never_come_again), SCENARIO(reduce_scatter),
     SCENARIO(reduce_scatter_in_place), SCENARIO(reduce_scatter_in_place_with_new_counts), SCENARIO(with_surprises))
