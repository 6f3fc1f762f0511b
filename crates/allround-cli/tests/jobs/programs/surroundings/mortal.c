/* Prints its process id and runs collectives of every size until it is killed, or until the file "enough.0" appears. */
#include "../common/check.h"

int main(void) {
    static double data[100000];
    printf("pid %d\n", getpid()), fflush(stdout);
    start_mpi(MPI_THREAD_SINGLE);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("started %d\n", rank);
    for (int turn = 0, enough = 0; !enough; turn++) {
        MPI_Request request;
        MPI_Iallreduce(MPI_IN_PLACE, data, turn % 3 ? 1 : LENGTH(data), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
        enough = access("enough.0", F_OK) == 0;
        MPI_Bcast(&enough, 1, MPI_INT, turn % ranks, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    return MPI_Finalize();
}
