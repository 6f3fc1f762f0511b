/* Collectives on communicators of every origin and shape. */
#include "../common/operation.h"

static void use_and_free(struct team team) {
    static int seed;
    seed++;
    for (int form = 0; form < FORMS; form++) perform_each(&team, form, form == seed % FORMS ? 1026 : 6, seed);
    free_team(&team);
}

static void every_constructor(void) {
    struct team world = world_team();
    MPI_Group everyone, alike;
    MPI_Comm comm;
    use_and_free(dup_team(world));
    use_and_free(idup_team(world));
    use_and_free(split_team(MPI_COMM_WORLD, rank == 1 ? MPI_UNDEFINED : 0, -rank));
    use_and_free(group_team(2, (int[]){ranks - 1, 0}));
    use_and_free(merged_team());
    MPI_Comm_dup_with_info(MPI_COMM_WORLD, MPI_INFO_NULL, &comm);
    use_and_free(team_of(comm, "dup_with_info"));
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL, &comm);
    use_and_free(team_of(comm, "split_type"));

    /* One call makes two communicators, from the different groups that the ranks pass. */
    MPI_Comm_group(MPI_COMM_WORLD, &everyone);
    MPI_Group_range_incl(everyone, 1, (int[][3]){{rank % 2, ranks - 1, 2}}, &alike);
    MPI_Comm_create(MPI_COMM_WORLD, alike, &comm);
    use_and_free(team_of(comm, "create"));
    MPI_Group_free(&alike), MPI_Group_free(&everyone);
#if MPI_VERSION >= 4
    MPI_Request request;
    MPI_Comm_idup_with_info(MPI_COMM_WORLD, MPI_INFO_NULL, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    use_and_free(team_of(comm, "idup_with_info"));
#endif
}

/* Communicators with the same members are told apart, though the ranks have made different numbers of others. */
static void twins_stay_apart(void) {
    enum { TWINS = 8 };
    int members[MAX_RANKS];
    struct team twins[TWINS];
    struct operation *operations[TWINS];
    MPI_Request requests[TWINS];
    for (int r = 0; r < ranks; r++) members[r] = r;
    for (int i = 0; i < TWINS; i++) {
        for (int extra = 0; extra < rank; extra++) {
            struct team alone = extra % 2 ? group_team(1, &rank) : dup_team(team_of(MPI_COMM_SELF, "self"));
            free_team(&alone);
        }
        twins[i] = i < 2   ? group_team(ranks, members)
                   : i < 4 ? merged_team()
                   : i < 6 ? dup_team(twins[0])
                           : idup_team(twins[0]);
        operations[i] = prepare(&twins[i], plain(ALLREDUCE, NONBLOCKING, 4, i));
    }
    for (int n = 0; n < TWINS; n++) {
        int i = rank % 2 ? TWINS - 1 - n : n;
        requests[i] = begin(operations[i]);
    }
    for (int i = 0; i < TWINS; i++) complete(operations[i], requests[i]), free_team(&twins[i]);
}

/* Duplication never waits for a peer, overlaps with collectives on the parent, and ends in any order. */
static void duplicates_in_flight(void) {
    enum { COPIES = 3 };
    struct team ring = ring_team(MPI_COMM_WORLD);
    MPI_Comm copies[COPIES];
    MPI_Request requests[COPIES], between[COPIES];
    struct operation *operations[COPIES];
    if (rank > 0) sleep_until("duplicating", rank - 1);
    for (int i = 0; i < COPIES; i++) {
        MPI_Comm_idup(ring.comm, &copies[i], &requests[i]);
        between[i] = begin(operations[i] = prepare(&ring, plain(ALLGATHER, NONBLOCKING, 5, i)));
    }
    announce("duplicating", rank);
    perform(&ring, plain(ALLREDUCE, BLOCKING, 5, 1));
    for (int n = 0; n < COPIES; n++) MPI_Wait(&requests[(n + rank) % COPIES], MPI_STATUS_IGNORE);
    for (int i = 0; i < COPIES; i++) complete(operations[i], between[i]);
    free_team(&ring);
    for (int i = COPIES - 1; i >= 0; i--) use_and_free(moved_to(ring, copies[i], "idup"));
}

static void degenerate_grids(void) {
    /* Both neighbours are the rank itself, are one other rank, or are missing. */
    use_and_free(grid_team(MPI_COMM_WORLD, 3, (int[]){1, 2, 1}, (int[]){true, true, false}));
    use_and_free(grid_team(MPI_COMM_WORLD, 2, (int[]){ranks, 1}, (int[]){false, true}));
    use_and_free(grid_team(MPI_COMM_SELF, 1, (int[]){1}, (int[]){false}));
    use_and_free(grid_team(MPI_COMM_WORLD, 0, (int[]){0}, (int[]){0}));

    int lengths[] = {ranks < 4 ? 1 : 2, 2}, periodic[] = {false, true};
    struct team grid = grid_team(MPI_COMM_WORLD, 2, lengths, periodic);
    for (int kept = 0; kept < 2; kept++) {
        MPI_Comm line = MPI_COMM_NULL;
        if (grid.comm != MPI_COMM_NULL) MPI_Cart_sub(grid.comm, (int[]){kept == 0, kept == 1}, &line);
        use_and_free(grid_edges(team_of(line, "cart_sub"), 1, &lengths[kept], &periodic[kept]));
    }
    free_team(&grid);
}

static void degenerate_graphs(void) {
    struct graph empty = {0}, loops = {0}, doubled = {0}, one_way = {0};
    for (int r = 0; r < ranks; r++) loops.edges[r][r] = 2, one_way.edges[0][r] = r > 0;
    doubled.edges[0][1] = doubled.edges[1][0] = 2;
    use_and_free(adjacent_team(empty));
    use_and_free(adjacent_team(loops));
    use_and_free(adjacent_team(one_way));
    use_and_free(distributed_team(one_way));
    use_and_free(distributed_team(doubled));
    use_and_free(graph_team(empty));
    struct team original = graph_team(doubled), copy = dup_team(original);
    free_team(&original);
    use_and_free(copy);
}

/* When the host may renumber the ranks, the edges follow the new numbers. */
static void reordered_grid(void) {
    MPI_Comm comm;
    MPI_Cart_create(MPI_COMM_WORLD, 1, &ranks, (int[]){true}, true, &comm);
    use_and_free(grid_edges(team_of(comm, "reordered cart"), 1, &ranks, (int[]){true}));
}

static void fifteen_hundred_at_once(void) {
    enum { LIVE = 1500 };
    static struct team teams[LIVE];
    static struct operation *operations[LIVE];
    static MPI_Request requests[LIVE];
    for (int i = 0; i < LIVE; i++) teams[i] = dup_team(world_team());
    for (int n = 0; n < LIVE; n++) {
        int i = rank % 2 ? LIVE - 1 - n : n;
        requests[i] = begin(operations[i] = prepare(&teams[i], plain(i % NEIGHBOR_ALLGATHER, NONBLOCKING, 2, i)));
    }
    for (int i = 0; i < LIVE; i++) perform(&teams[i], plain(ALLREDUCE, BLOCKING, 1, i));
    for (int i = 0; i < LIVE; i++) complete(operations[i], requests[i]), free_team(&teams[i]);
}

/* Only the host's answers are checked here: each side gets the other side's sum. */
static void intercommunicators(void) {
    MPI_Comm inter = even_odd_intercommunicator(), copy, part;
    MPI_Comm_dup(inter, &copy);
    MPI_Comm_split(inter, 0, -rank, &part);
    MPI_Comm all[] = {inter, copy, part};
    for (int i = 0; i < LENGTH(all); i++) {
        int mine = 1 << rank, sums[2], others = 0;
        MPI_Request requests[2];
        for (int r = 1 - rank % 2; r < ranks; r += 2) others += 1 << r;
        MPI_Iallreduce(&mine, &sums[0], 1, MPI_INT, MPI_SUM, all[i], &requests[0]);
        MPI_Ibarrier(MPI_COMM_WORLD, &requests[1]);
        MPI_Allreduce(&mine, &sums[1], 1, MPI_INT, MPI_SUM, all[i]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(sums[0] == others && sums[1] == others);
        MPI_Comm_free(&all[i]);
    }
}

MAIN_WITH_TYPES(MPI_THREAD_SINGLE, SCENARIO(every_constructor), SCENARIO(twins_stay_apart),
                SCENARIO(duplicates_in_flight), SCENARIO(degenerate_grids), SCENARIO(degenerate_graphs),
                SCENARIO(reordered_grid), SCENARIO(fifteen_hundred_at_once), SCENARIO(intercommunicators))
