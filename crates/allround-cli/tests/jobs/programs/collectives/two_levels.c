/* The four collectives that can have the host's own between the nodes, with every root, in place and not. */
#include "../common/operation.h"

static void on_team(struct team team) {
    static const enum collective four[] = {BARRIER, BCAST, REDUCE, ALLREDUCE};
    static const long sizes[] = {0, 6, 30000};
    for (int turn = 0; turn < LENGTH(four) * LENGTH(sizes) * 2; turn++)
        for (int root = 0; root < (is_rooted(four[turn % 4]) ? team.size : 1); root++)
            perform(&team, (struct recipe){four[turn % 4], BLOCKING, UINT64, SUM, sizes[turn % 3], root, turn / 12, turn});
    /* The host cannot work on a packed copy of these, so they take the next rule. */
    perform(&team, (struct recipe){ALLREDUCE, BLOCKING, AFFINE, COMPOSE, 6, 0, false, 1});
}

static void reversed_and_freed(void) {
    struct team reversed = split_team(MPI_COMM_WORLD, 0, -rank);
    on_team(reversed);
    free_team(&reversed);
}

static void world(void) { on_team(world_team()); }

MAIN_WITH_TYPES(MPI_THREAD_SINGLE, SCENARIO(world), SCENARIO(reversed_and_freed))
