/* Each call has datatypes that were made just for it, under the handles of the last call's. Each rank prints the bytes that it
 * has sent in MPI_Gatherv and MPI_Bcast. */
#include "../common/engine.h"
#include "../common/seeded.h"

enum { MOST_RANKS = 4, LONGEST = 700, SPAN = 3 * LONGEST, UNTOUCHED = -1 };

static int inputs[SPAN], outputs[MOST_RANKS * SPAN], wanted[MOST_RANKS * SPAN];

static int value_of(int turn, int from, int index) { return turn + 10000 * from + 7 * index; }

static void fill(int turn) {
    for (int at = 0; at < SPAN; at++) inputs[at] = value_of(turn, rank, at);
    for (int at = 0; at < ranks * SPAN; at++) outputs[at] = wanted[at] = UNTOUCHED;
}

static void check_outputs(int turn) { CHECK(!memcmp(outputs, wanted, ranks * SPAN * sizeof(int)), "(turn %d)", turn); }

/* Single ints, of which the last lies as `last` says and the others as `seed` does. Seed 0 makes them adjacent. */
static MPI_Datatype scattered(int length, uint64_t seed, int last, int *places) {
    bool is_adjacent = seed == 0;
    MPI_Datatype type;
    for (int i = 0; i < length; i++) places[i] = is_adjacent ? i : 3 * i + between(&seed, 0, 2);
    places[length - 1] = (is_adjacent ? 1 : 3) * (length - 1) + last;
    MPI_Type_create_indexed_block(length, 1, places, MPI_INT, &type), MPI_Type_commit(&type);
    return type;
}

/* Short and long lists stay for a while, change only in their last entry, or never come again. */
static void lists(void) {
    int places[LONGEST];
    long sent[2] = {0};
    for (int turn = 0; turn < 2400; turn++) {
        int phase = turn / 200, longest = phase % 2 ? LONGEST : 15, kind = phase / 2 % 3;
        int length = kind == 2 ? longest - turn % 7 : longest;
        MPI_Datatype type = scattered(length, kind == 2 ? turn % 5 * turn : 1, kind == 1 ? turn / 3 % 3 : 0, places);
        MPI_Request request;
        fill(turn);
        if (phase < 6) {
            MPI_Bcast(rank == 0 ? inputs : outputs, 1, type, 0, MPI_COMM_WORLD);
            for (int i = 0; rank > 0 && i < length; i++) wanted[places[i]] = value_of(turn, 0, places[i]);
        } else if (turn % 2) {
            MPI_Iallgather(inputs, 1, type, outputs, length, MPI_INT, MPI_COMM_WORLD, &request);
            for (int at = 0; at < ranks * length; at++) wanted[at] = value_of(turn, at / length, places[at % length]);
        } else {
            int counts[MOST_RANKS], starts[MOST_RANKS];
            for (int from = 0; from < ranks; from++) counts[from] = length, starts[from] = from * length;
            MPI_Gatherv(inputs, 1, type, outputs, counts, starts, MPI_INT, 0, MPI_COMM_WORLD);
            for (int at = 0; rank == 0 && at < ranks * length; at++) wanted[at] = value_of(turn, at / length, places[at % length]);
        }
        MPI_Type_free(&type);
        if (phase >= 6 && turn % 2) MPI_Wait(&request, MPI_STATUS_IGNORE);
        check_outputs(turn);
        sent[phase < 6] += (phase < 6 ? rank == 0 : turn % 2 == 0) * length * sizeof(int);
    }
    printf("gathered: %ld\nbroadcast: %ld\n", sent[0], sent[1]);
}

/* Each rank sends a square from a row of them, and receives it into a column. The arrays of counts never change. */
static void transposes(void) {
    long prepared = engine_count("prepared");
    for (int turn = 0; turn < 1500; turn++) {
        int side = 2 + turn % 3, whole = ranks * side, square[] = {side, side}, ones[MOST_RANKS], zeros[MOST_RANKS] = {0};
        MPI_Datatype types[2][MOST_RANKS];
        for (int peer = 0; peer < ranks; peer++) {
            MPI_Type_create_subarray(2, (int[]){side, whole}, square, (int[]){0, peer * side}, MPI_ORDER_C, MPI_INT, &types[0][peer]);
            MPI_Type_create_subarray(2, (int[]){whole, side}, square, (int[]){peer * side, 0}, MPI_ORDER_C, MPI_INT, &types[1][peer]);
            MPI_Type_commit(&types[0][peer]), MPI_Type_commit(&types[1][peer]), ones[peer] = 1;
        }
        fill(turn);
        MPI_Alltoallw(inputs, ones, zeros, types[0], outputs, ones, zeros, types[1], MPI_COMM_WORLD);
        for (int at = 0; at < whole * side; at++)
            wanted[at] = value_of(turn, at / side / side, at / side % side * whole + rank * side + at % side);
        check_outputs(turn);
        for (int peer = 0; peer < ranks; peer++) MPI_Type_free(&types[0][peer]), MPI_Type_free(&types[1][peer]);
    }
    CHECK(engine_count("prepared") - prepared < 500, "(prepared %ld times)", engine_count("prepared") - prepared);
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(transposes), SCENARIO(lists))
