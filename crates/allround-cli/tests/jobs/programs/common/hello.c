/* The smallest job with a known answer: ten allreduces and ten barriers on each rank. */
#include "check.h"

int main(void) {
    start_mpi(MPI_THREAD_SINGLE);
    for (int turn = 0; turn < 10; turn++) {
        int mine = rank + turn, sum;
        MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        CHECK_EQUAL(sum, ranks * (ranks - 1) / 2 + ranks * turn);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    if (rank == 0) printf("hello from %d ranks\n", ranks);
    return MPI_Finalize();
}
