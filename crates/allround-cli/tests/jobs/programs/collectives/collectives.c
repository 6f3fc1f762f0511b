/* Every collective in every form, at the sizes where an implementation changes its method. */
#include "../common/operation.h"

static void sweep(enum form form) {
    static const long sizes[] = {1, 0, 6, 7, 8, 510, 4099, 40002};
    struct team ring = ring_team(MPI_COMM_WORLD);
    for (int i = 0; i < LENGTH(sizes); i++) perform_each(&ring, form, sizes[i], i);
    free_team(&ring);
}

static void blocking(void) { sweep(BLOCKING); }
static void nonblocking(void) { sweep(NONBLOCKING); }
static void persistent(void) { sweep(PERSISTENT_FORM); }

static void several_mebibytes(void) {
    struct team ring = ring_team(MPI_COMM_WORLD);
    for (int c = BCAST; c < COLLECTIVES; c++) {
        struct recipe recipe = plain(c, (c + ranks) % FORMS, 1200006 / ranks / GRAIN * GRAIN, c);
        recipe.in_place = c % 2;
        perform(&ring, recipe);
    }
    free_team(&ring);
}

static void every_byte_count_to_300(void) {
    struct team world = world_team();
    for (int bytes = 0; bytes <= 300; bytes++)
        for (int c = BCAST; c <= EXSCAN; c++)
            perform(&world, (struct recipe){c, BLOCKING, UINT8, SUM, bytes, bytes, bytes % 2, mix(bytes, c)});
}

/* Inexact sums and products, compared bit for bit with the canonical tree: so they depend on nothing but the inputs. */
static void same_bits(void) {
    static const long sizes[] = {1, 5, 1000, 70001};
    struct team reversed = split_team(MPI_COMM_WORLD, 0, -rank);
    int turn = 0;
    for (int c = REDUCE; c <= EXSCAN; c++)
        for (int form = 0; form < FORMS; form++)
            for (int i = 0; i < LENGTH(sizes); i++)
                for (int root = 0; root < (c == REDUCE ? ranks : 1); root++, turn++) {
                    if (turn % ranks == rank) usleep(300);
                    enum kind kind = turn % 3 ? DOUBLE : FLOAT;
                    perform(&reversed,
                            (struct recipe){c, form, kind, turn % 7 ? SUM : PROD, sizes[i], root, turn % 5 < 2, 1});
                }
    perform(&reversed, (struct recipe){ALLREDUCE, BLOCKING, DOUBLE, SUM, 1 << 20, 0, false, 1});
    free_team(&reversed);
}

static void user_ops_keep_rank_order(void) {
    static const long sizes[] = {1, 600, 60000};
    struct team reversed = split_team(MPI_COMM_WORLD, 0, -rank);
    int turn = 0;
    for (int c = REDUCE; c <= EXSCAN; c++)
        for (int form = 0; form < FORMS; form++)
            for (int i = 0; i < LENGTH(sizes); i++, turn++)
                perform(&reversed, (struct recipe){c, form, AFFINE, COMPOSE, sizes[i], turn, turn % 2, turn});
    free_team(&reversed);
}

/* A rank that only sends may run far ahead of one that receives. */
static void senders_run_ahead(void) {
    static const enum collective one_way[] = {BCAST, REDUCE, GATHER, SCATTERV, SCAN};
    struct team world = world_team();
    for (int i = 0; i < LENGTH(one_way); i++) {
        int receiver = one_way[i] == REDUCE || one_way[i] == GATHER ? 0 : ranks - 1;
        if (rank == receiver) usleep(30000);
        for (int turn = 0; turn < 1500; turn++)
            perform(&world, plain(one_way[i], BLOCKING, turn % 50 ? 1 : 2000, MAX_RANKS * turn));
    }
}

static void barrier_waits_for_everyone(void) {
    for (int turn = 0; turn < FORMS * ranks; turn++) {
        if (turn % ranks == rank) usleep(10000), announce("arrived", turn);
        call_and_wait(&(struct arguments){.collective = BARRIER, .form = turn / ranks, .comm = MPI_COMM_WORLD});
        char name[32];
        sprintf(name, "arrived.%d", turn);
        CHECK(access(name, F_OK) == 0, "(left the barrier before rank %d came)", turn % ranks);
    }
}

MAIN_WITH_TYPES(MPI_THREAD_SINGLE, SCENARIO(blocking), SCENARIO(nonblocking), SCENARIO(persistent),
                SCENARIO(several_mebibytes), SCENARIO(every_byte_count_to_300), SCENARIO(same_bits),
                SCENARIO(user_ops_keep_rank_order), SCENARIO(senders_run_ahead), SCENARIO(barrier_waits_for_everyone))
