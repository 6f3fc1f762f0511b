/* Two ranks that differ in a call which ranks may leave out, or may make out of turn. Each would hang on the host. */
#include "../common/check.h"

#define WORLD MPI_COMM_WORLD
static int out[2], in[2], ones[2] = {1, 1}, places[2] = {0, 1};

static void gather_to(int root) { MPI_Gatherv(out, 1, MPI_INT, in, ones, places, MPI_INT, root, WORLD); }

static void two_roots(void) { gather_to(rank); }

static void other_collective(void) {
    MPI_Datatype types[2] = {MPI_CHAR, MPI_CHAR};
    if (rank == 0) MPI_Alltoallw(out, ones, places, types, in, ones, places, types, WORLD);
    else MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, WORLD);
}

static void gone_past(void) {
    if (rank == 0) gather_to(0);
    else MPI_Bcast(out, 1, MPI_INT, 1, WORLD), MPI_Recv(in, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

static void other_form(void) {
    MPI_Request request;
    if (rank == 0) MPI_Barrier(WORLD);
    else MPI_Ibarrier(WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(two_roots), SCENARIO(other_collective), SCENARIO(gone_past), SCENARIO(other_form))
