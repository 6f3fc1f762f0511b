/* Another profiling tool. It counts allreduces, and at the end sums the counts with a collective of its own. */
#include <mpi.h>
#include <stdio.h>

static int allreduces, initialized;

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    initialized++;
    return PMPI_Init_thread(argc, argv, required, provided);
}

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    allreduces++;
    return PMPI_Allreduce(in, out, count, type, op, comm);
}

int MPI_Finalize(void) {
    int rank, total;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    PMPI_Reduce(&allreduces, &total, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("the tool saw %d start and %d allreduces\n", initialized, total);
    return PMPI_Finalize();
}
