/* Small calls made again and again from one line, which the library works out only once. */
#include "../common/operation.h"

enum { TURNS = 8 };

/* The same seed gives the same counts and types, on new buffers. */
static void on_new_buffers_each_time(void) {
    struct team world = world_team();
    for (int c = 0; c < NEIGHBOR_ALLGATHER; c++)
        for (uint64_t seed = 0; seed < 12; seed++) {
            struct recipe is = plain(c, seed % 2 ? NONBLOCKING : BLOCKING, (long[]){0, 1, 60}[seed % 3], seed);
            struct operation *operations[TURNS];
            MPI_Request requests[TURNS];
            for (int turn = 0; turn < TURNS; turn++) {
                is.in_place = turn >= TURNS / 2 && seed >= 6;
                operations[turn] = prepare(&world, is);
                for (int again = 0; again < turn; again++) fill(operations[turn]);
                requests[turn] = begin(operations[turn]);
            }
            for (int turn = TURNS; turn--;) complete(operations[turn], requests[turn]);
        }
}

/* Blocks of a few messages each, with several calls in flight, so that channels fill in the middle of a block. */
static void with_blocks_of_several_messages(void) {
    struct team world = world_team();
    for (int c = 0; c < NEIGHBOR_ALLGATHER; c++)
        for (uint64_t seed = 0; seed < 2; seed++) {
            struct recipe is = plain(c, seed ? NONBLOCKING : BLOCKING, 19001, seed);
            struct operation *operations[TURNS];
            MPI_Request requests[TURNS];
            for (int turn = 0; turn < TURNS; turn++) operations[turn] = prepare(&world, is);
            if (rank == c % 2) usleep(2000);
            for (int turn = 0; turn < TURNS; turn++) requests[turn] = begin(operations[turn]);
            for (int turn = TURNS; turn--;) complete(operations[turn], requests[turn]);
        }
}

/* A freed handle comes back with another meaning. */
static void with_handles_that_are_reused(void) {
    for (int turn = 0; turn < 40; turn++) {
        int length = 1 + turn / 4 % 3, data[4] = {rank, rank, rank, rank};
        MPI_Datatype type;
        MPI_Type_contiguous(length, MPI_INT, &type), MPI_Type_commit(&type);
        struct side side = {.buffer = data, .count = 1, .type = type};
        call(&(struct arguments){.collective = BCAST, .receive = side, .comm = MPI_COMM_WORLD}, NULL);
        CHECK(data[length - 1] == 0 && data[length] == rank);
        MPI_Type_free(&type);
    }
}

MAIN_WITH_TYPES(MPI_THREAD_SINGLE, SCENARIO(on_new_buffers_each_time), SCENARIO(with_blocks_of_several_messages),
                SCENARIO(with_handles_that_are_reused))
