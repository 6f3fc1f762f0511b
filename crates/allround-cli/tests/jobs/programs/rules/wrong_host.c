/* A library that stands in front of an MPI, and whose broadcasts of 64 doubles arrive with a wrong last element. */
#include <dlfcn.h>
#include <mpi.h>

int PMPI_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm) {
    __typeof__(PMPI_Bcast) *real = dlsym(RTLD_NEXT, "PMPI_Bcast");
    int code = real(buffer, count, type, root, comm), rank;
    PMPI_Comm_rank(comm, &rank);
    if (count == 64 && rank != root) ((double *)buffer)[63] = -5;
    return code;
}
