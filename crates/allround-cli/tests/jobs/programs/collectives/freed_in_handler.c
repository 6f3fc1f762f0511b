/* A call that the host fails, after it has been made often enough for a short cut, and whose handler frees the
 * communicator. */
#include "../common/check.h"

static MPI_Comm comm;

static void free_it(MPI_Comm *failed, int *code, ...) {
    (void)failed, (void)code;
    MPI_Comm_free(&comm);
}

int main(void) {
    start_mpi(MPI_THREAD_SINGLE);
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(free_it, &handler);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, handler);
    for (int turn = 0, data[2] = {0}; turn < 10; turn++)
        MPI_Bcast(data, rank == 0 && turn == 9 ? 2 : 1, MPI_INT, 0, comm);
    CHECK_EQUAL(comm == MPI_COMM_NULL, rank == 1);
    if (rank == 0) MPI_Comm_free(&comm);
    return MPI_Finalize();
}
