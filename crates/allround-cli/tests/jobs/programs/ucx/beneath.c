/* Point-to-point messages whose sizes occur nowhere else in a job, for the layer beneath MPI to carry. */
#include "../common/check.h"

static char buffer[3 << 20];

static void messages(void) {
    static const int sizes[] = {700, 50000, 3000000};
    for (int turn = 0; turn < 30; turn++) {
        MPI_Request request;
        if (rank == 0) MPI_Send(buffer, sizes[turn % 3], MPI_CHAR, 1, turn, MPI_COMM_WORLD);
        if (rank == 0) continue;
        if (turn % 2) MPI_Probe(0, turn, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(buffer, sizeof buffer, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(messages))
