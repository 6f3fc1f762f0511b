/* A ring of blocking sends and receives, for what a waiting rank costs the others when ranks outnumber cores.
 *
 *   mpicc -O2 exchange.c -o exchange && mpirun -n 4 ./exchange && allround run -- mpirun -n 4 ./exchange
 */
#include <mpi.h>
#include <stdio.h>

enum { TURNS = 300, COUNT = 128 };

int main(int argc, char **argv) {
    int rank, ranks;
    double out[COUNT] = {0}, in[COUNT];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int turn = 0; turn < TURNS; turn++)
        for (int step = -1; step <= 1; step += 2) {
            int to = (rank + ranks + step) % ranks, from = (rank + ranks - step) % ranks;
            if (rank % 2) MPI_Recv(in, COUNT, MPI_DOUBLE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Send(out, COUNT, MPI_DOUBLE, to, 0, MPI_COMM_WORLD);
            if (!(rank % 2)) MPI_Recv(in, COUNT, MPI_DOUBLE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    if (rank == 0) printf("%.1f us for an exchange with both neighbours\n", (MPI_Wtime() - start) * 1e6 / TURNS);
    return MPI_Finalize();
}
