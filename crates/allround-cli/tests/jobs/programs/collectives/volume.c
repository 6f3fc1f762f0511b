/* volume allreduce|bcast BYTES: one call of that size, so that a test can count what crosses a link. */
#include "../common/check.h"

int main(int argc, char **argv) {
    start_mpi(MPI_THREAD_SINGLE);
    CHECK(argc == 3);
    int count = atoi(argv[2]) / sizeof(int), *data = zeroed(count, sizeof *data);
    bool sums = !strcmp(argv[1], "allreduce");
    for (int i = 0; i < count; i++) data[i] = i + rank;
    if (sums) MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    else MPI_Bcast(data, count, MPI_INT, 1, MPI_COMM_WORLD);
    for (int i = 0; i < count; i++) CHECK_EQUAL(data[i], sums ? ranks * i + ranks * (ranks - 1) / 2 : i + 1);
    return MPI_Finalize();
}
