/* Jobs that hang, with rank 1 at fault. The comments after some calls are how the tests find their lines. */
#include "../common/check.h"

static int in[8], out[8];

/* Rank 1 stays away until the test creates a file. */
static void stay_away(void) {
    MPI_Barrier(MPI_COMM_WORLD); /* before */
    while (rank == 1 && access("come-back", F_OK) != 0) usleep(10000);
}

static void absent(void) {
    stay_away();
    MPI_Allreduce(in, out, 4, MPI_INT, MPI_SUM, MPI_COMM_WORLD); /* awaited */
    CHECK_EQUAL(out[0], 0);
}

static void requested(void) {
    MPI_Request request;
    MPI_Iallreduce(in, out, 4, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void absent_from_request(void) {
    stay_away();
    requested();
}

static void absent_from_repeated_request(void) {
    for (int turn = 0; turn < 20; turn++) requested();
    absent_from_request();
}

static void silent_sender(void) {
    MPI_Request request;
    stay_away();
    if (rank == 1) MPI_Send(in, 1, MPI_INT, 0, 9, MPI_COMM_WORLD);
    if (rank != 0) return;
    MPI_Irecv(in, 1, MPI_INT, 1, 9, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void ring(void) {
    MPI_Ssend(in, 1, MPI_INT, (rank + 1) % ranks, 4, MPI_COMM_WORLD);
    MPI_Recv(in, 1, MPI_INT, (rank + ranks - 1) % ranks, 4, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void other_call(void) {
    if (rank == 1) MPI_Bcast(in, 4, MPI_INT, 0, MPI_COMM_WORLD);
    if (rank != 1) MPI_Barrier(MPI_COMM_WORLD);
    pause();
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(absent), SCENARIO(absent_from_request), SCENARIO(absent_from_repeated_request),
     SCENARIO(silent_sender), SCENARIO(ring),
     SCENARIO(other_call))
