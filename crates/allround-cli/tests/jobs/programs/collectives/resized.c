/* Calls without arrays, made from one line with another count each time, and the w form. Few of them are prepared, since
 * an entry of the call cache is refitted. Each rank prints the bytes that it has given to MPI_Allreduce. */
#include "../common/engine.h"
#include "../common/seeded.h"

enum kind { BCAST, REDUCE, ALLREDUCE, SCAN, REDUCE_SCATTER_BLOCK, GATHER, SCATTER, ALLGATHER, ALLTOALL, KINDS };
enum { TURNS = 150, MOST_RANKS = 4, LONGEST = 9000, ROOM = 2 * (MOST_RANKS * LONGEST + 4), UNTOUCHED = -1 };

struct way {
    enum kind kind;
    bool is_nonblocking, is_in_place;
    /* The ints from one element to the next. */
    int stride;
};

static int inputs[ROOM], outputs[ROOM], wanted[ROOM];
static long bytes_reduced;

static bool reduces(enum kind kind) { return kind >= REDUCE && kind <= REDUCE_SCATTER_BLOCK; }

static int value_of(int turn, int from, int index) { return turn + 1000 * from + 7 * index; }

static int sum_of(int turn, int parties, int index) { return parties * value_of(turn, 0, index) + 500 * parties * (parties - 1); }

static void call(struct way way, MPI_Comm comm, MPI_Datatype type, void *from, void *to, int count) {
    MPI_Request request = MPI_REQUEST_NULL;
#define EITHER(blocking, nonblocking, ...) way.is_nonblocking ? nonblocking(__VA_ARGS__, comm, &request) : blocking(__VA_ARGS__, comm)
    if (way.kind == BCAST) EITHER(MPI_Bcast, MPI_Ibcast, to, count, type, 0);
    if (way.kind == REDUCE) EITHER(MPI_Reduce, MPI_Ireduce, from, to, count, type, MPI_SUM, 0);
    if (way.kind == ALLREDUCE) EITHER(MPI_Allreduce, MPI_Iallreduce, from, to, count, type, MPI_SUM);
    if (way.kind == SCAN) EITHER(MPI_Scan, MPI_Iscan, from, to, count, type, MPI_SUM);
    if (way.kind == REDUCE_SCATTER_BLOCK) EITHER(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, from, to, count, type, MPI_SUM);
    if (way.kind == GATHER) EITHER(MPI_Gather, MPI_Igather, from, count, type, to, count, type, 0);
    if (way.kind == SCATTER) EITHER(MPI_Scatter, MPI_Iscatter, from, count, type, to, count, type, 0);
    if (way.kind == ALLGATHER) EITHER(MPI_Allgather, MPI_Iallgather, from, count, type, to, count, type);
    if (way.kind == ALLTOALL) EITHER(MPI_Alltoall, MPI_Ialltoall, from, count, type, to, count, type);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* What the output holds at an index afterwards, if the call writes there. */
static int result_at(enum kind kind, int turn, int own, int size, int count, int index) {
    int blocks = kind == GATHER || kind == ALLGATHER || kind == ALLTOALL ? size : 1;
    if (index >= blocks * count || ((kind == REDUCE || kind == GATHER) && own != 0)) return UNTOUCHED;
    if (kind == REDUCE_SCATTER_BLOCK) return sum_of(turn, size, own * count + index);
    if (reduces(kind)) return sum_of(turn, kind == SCAN ? own + 1 : size, index);
    return value_of(turn, index / count, index % count + (kind == SCATTER || kind == ALLTOALL ? own * count : 0));
}

static void one_turn(struct way way, MPI_Comm comm, MPI_Datatype type, int turn, int count) {
    int own, size, *input = inputs + turn % 3, *output = outputs + turn % 2, stride = way.stride;
    MPI_Comm_rank(comm, &own), MPI_Comm_size(comm, &size);
    bool is_rooted = way.kind == REDUCE || way.kind == GATHER || way.kind == SCATTER;
    bool is_in_place = way.is_in_place && (!is_rooted || own == 0), keeps_block = is_in_place && way.kind == SCATTER;
    int all = size * count, own_start = way.kind == GATHER || way.kind == ALLGATHER ? own * count : 0;
    for (int at = 0; at < stride * (all + 1); at++) output[at] = wanted[at] = UNTOUCHED;
    for (int index = 0; index < all; index++) {
        input[stride * index] = value_of(turn, own, index);
        if (!keeps_block) wanted[stride * index] = result_at(way.kind, turn, own, size, count, index);
    }
    int given = way.kind == ALLTOALL || way.kind == REDUCE_SCATTER_BLOCK ? all : count;
    if (way.kind == BCAST ? own == 0 : is_in_place && !keeps_block)
        for (int index = 0; index < given; index++) output[stride * (own_start + index)] = value_of(turn, own, index);
    call(way, comm, type, is_in_place && !keeps_block ? MPI_IN_PLACE : input, keeps_block ? MPI_IN_PLACE : output, count);
    int defined = is_in_place && way.kind == REDUCE_SCATTER_BLOCK ? count : stride * (all + 1);
    for (int at = 0; at < defined; at++) CHECK(output[at] == wanted[at], "(at %d of %d in turn %d)", at, count, turn);
    if (way.kind == ALLREDUCE && !way.is_nonblocking) bytes_reduced += count * sizeof(int);
}

/* Turns come in runs whose counts have as many binary digits, or lie on both sides of a message's or a rule's limit. */
static void in_every_way(void) {
    static const int ranges[][2] = {{0, 3}, {4, 15}, {128, 255}, {512, 2047}, {4096, LONGEST}};
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced), MPI_Type_commit(&spaced);
    for (int index = 0; index < 16 * KINDS; index++) {
        struct way way = {index / 16, index & 1, index & 2, index & 4 ? 2 : 1};
        if ((way.stride == 2 && reduces(way.kind)) || (way.is_in_place && way.kind == BCAST)) continue;
        snprintf(doing, sizeof doing, "way %d", index);
        MPI_Comm comm;
        MPI_Comm_dup(index & 8 ? MPI_COMM_SELF : MPI_COMM_WORLD, &comm);
        for (int turn = 0; turn < TURNS; turn++) {
            const int *range = ranges[turn * LENGTH(ranges) / TURNS];
            one_turn(way, comm, way.stride == 2 ? spaced : MPI_INT, turn, between(&(uint64_t){turn}, range[0], range[1]));
        }
        MPI_Comm_free(&comm);
    }
    MPI_Type_free(&spaced);
    printf("reduced: %ld\n", bytes_reduced);
}

static void counts_that_never_come_again(void) {
    for (enum kind kind = 0; kind < KINDS; kind++) {
        long prepared = engine_count("prepared");
        for (int count = 1; count < 500; count++) one_turn((struct way){kind, true, false, 1}, MPI_COMM_WORLD, MPI_INT, count, count);
        /* Each binary digit takes a few, and so does a table that grows. */
        CHECK(engine_count("prepared") - prepared < 100, "(%ld times for kind %d)", engine_count("prepared") - prepared, kind);
    }
}

/* The types change places, and one is made anew with another stride, which the host gives the same handle. */
static void types_for_each_block(void) {
    MPI_Datatype vector = MPI_DATATYPE_NULL, send_types[MOST_RANKS], receive_types[MOST_RANKS];
    int ones[MOST_RANKS], send_counts[MOST_RANKS], places[MOST_RANKS], slot = 16;
    long prepared = engine_count("prepared");
    for (int turn = 0, stride = 0; turn < 600; turn++) {
        if (turn % 100 == 0) {
            if (stride++ > 0) MPI_Type_free(&vector);
            MPI_Type_vector(2, 1, stride, MPI_INT, &vector), MPI_Type_commit(&vector);
        }
        for (int at = 0; at < ranks * slot; at++) inputs[at] = value_of(turn, rank, at), outputs[at] = UNTOUCHED;
        for (int peer = 0; peer < ranks; peer++) {
            ones[peer] = 1, places[peer] = peer * slot * sizeof(int), send_counts[peer] = 2, send_types[peer] = MPI_INT;
            receive_types[peer] = (turn / 20 + peer) % 2 ? vector : MPI_2INT;
        }
        MPI_Alltoallw(inputs, send_counts, places, send_types, outputs, ones, places, receive_types, MPI_COMM_WORLD);
        for (int at = 0; at < ranks * slot; at++) {
            int peer = at / slot, second = receive_types[peer] == vector ? stride : 1;
            int index = at % slot == 0 ? 0 : at % slot == second ? 1 : -1;
            CHECK_EQUAL(outputs[at], index < 0 ? UNTOUCHED : value_of(turn, peer, rank * slot + index));
        }
    }
    MPI_Type_free(&vector);
    CHECK(engine_count("prepared") - prepared < 100, "(prepared %ld times)", engine_count("prepared") - prepared);
}

/* Each call has a new type, under the last one's handle. Their shapes come round, and the two sides differ in theirs. */
static void shapes_in_turns(void) {
    long prepared = 0;
    for (int turn = 0; turn < 600; turn++) {
        if (turn == 500) prepared = engine_count("prepared");
        int count = 1 + turn % 2, strides[] = {1 + turn % 3, 2 + turn / 2 % 2}, extent = (count - 1) * strides[1] + 1;
        MPI_Datatype types[2];
        for (int side = 0; side < 2; side++) MPI_Type_vector(count, 1, strides[side], MPI_INT, &types[side]), MPI_Type_commit(&types[side]);
        for (int at = 0; at <= ranks * extent + 3; at++) inputs[at] = value_of(turn, rank, at), outputs[at] = UNTOUCHED;
        MPI_Allgather(inputs, 1, types[0], outputs, 1, types[1], MPI_COMM_WORLD);
        for (int at = 0; at <= ranks * extent; at++) {
            bool is_filled = at < ranks * extent && at % extent % strides[1] == 0;
            CHECK_EQUAL(outputs[at], is_filled ? value_of(turn, at / extent, at % extent / strides[1] * strides[0]) : UNTOUCHED);
        }
        MPI_Type_free(&types[1]), MPI_Type_free(&types[0]);
    }
    /* Two shapes may share a slot of the cache. */
    CHECK(engine_count("prepared") - prepared < 60, "(prepared %ld times)", engine_count("prepared") - prepared);
}

/* For two ranks. The engine has seen a handle as one int, and the host then gets it as two ints, 1 to 6 times, and as one again. */
static void a_handle_that_only_the_host_sees_change(void) {
    MPI_Comm across;
    MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - rank, 0, &across);
    for (int repeats = 1; repeats <= 6; repeats++) {
        for (int turn = -2; turn <= repeats; turn++) {
            MPI_Datatype type;
            MPI_Type_contiguous(turn < 0 || turn == repeats ? 1 : 2, MPI_INT, &type), MPI_Type_commit(&type);
            if (turn < 0) MPI_Bcast(inputs, 1, type, 0, MPI_COMM_WORLD);
            else MPI_Alltoallw(inputs, (int[]){1}, (int[]){0}, &type, outputs, (int[]){1}, (int[]){0}, &type, across);
            MPI_Type_free(&type);
        }
    }
    MPI_Comm_free(&across);
}

/* For a rule whose limit is no power of two. */
static void all_counts_below_256(void) {
    for (int count = 255; count > 0; count--) one_turn((struct way){ALLREDUCE, false, false, 1}, MPI_COMM_WORLD, MPI_INT, count, count);
}

static void a_mismatch_at_last(void) {
    for (int count = 64; count <= 100; count++)
        MPI_Allreduce(inputs, outputs, count + (count == 100 && rank == 1), MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(in_every_way), SCENARIO(counts_that_never_come_again), SCENARIO(types_for_each_block),
     SCENARIO(shapes_in_turns), SCENARIO(a_handle_that_only_the_host_sees_change),
     SCENARIO(all_counts_below_256), SCENARIO(a_mismatch_at_last))
