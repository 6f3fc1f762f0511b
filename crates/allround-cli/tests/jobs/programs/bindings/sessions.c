/* A program that starts through MPI Sessions: sessions alone|before_init|after_init. */
#include "../common/operation.h"

static struct team team_from(MPI_Session session, const char *process_set) {
    MPI_Group group;
    MPI_Comm comm;
    MPI_Group_from_session_pset(session, process_set, &group);
    MPI_Comm_create_from_group(group, "allround.test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    return team_of(comm, process_set);
}

static void use(struct team team) {
    for (int form = 0; form < FORMS; form++) perform_each(&team, form, form == NONBLOCKING ? 30000 : 6, form);
}

int main(int argc, char **argv) {
    MPI_Session first, second;
    CHECK(argc == 2);
    if (!strcmp(argv[1], "after_init")) start_mpi(MPI_THREAD_SINGLE);
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &first);
    struct team everyone = team_from(first, "mpi://WORLD"), alone = team_from(first, "mpi://SELF");
    rank = everyone.rank, ranks = everyone.size;
    make_types_and_ops();
    use(everyone), use(alone);
    if (!strcmp(argv[1], "before_init")) start_mpi(MPI_THREAD_SINGLE);

    /* A second session, with the same group and tag, outlives the first. */
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &second);
    struct team again = team_from(second, "mpi://WORLD"), ring = ring_team(again.comm);
    struct operation *operations[] = {prepare(&everyone, plain(ALLREDUCE, NONBLOCKING, 4, 1)),
                                      prepare(&again, plain(ALLREDUCE, NONBLOCKING, 4, 2))};
    MPI_Request requests[2];
    for (int n = 0; n < 2; n++) requests[(n + rank) % 2] = begin(operations[(n + rank) % 2]);
    for (int i = 0; i < 2; i++) complete(operations[i], requests[i]);
    free_team(&everyone), free_team(&alone), free_team(&again);
    MPI_Session_finalize(&first);
    if (strcmp(argv[1], "alone")) {
        use(world_team());
        MPI_Finalize();
    }
    use(ring);
    free_team(&ring);
    return MPI_Session_finalize(&second);
}
