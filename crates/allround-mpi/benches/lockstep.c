// Ranks that exchange small messages every few microseconds, so that whatever stops one of them stops all.
//
//   mpirun -n RANKS lockstep [STEPS]       RANKS is a power of two
//
// The usual step shows what each call costs. The share of the run beyond the usual steps shows the stalls, and
// varies much less from run to run than the whole time does.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// About 5 us.
static double work(double value) {
  for (int turn = 0; turn < 2000; turn++) value = value * 0.5 + 1;
  return value;
}

int main(int argc, char **argv) {
  int rank, ranks, steps = argc > 1 ? atoi(argv[1]) : 40000;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (steps < 1 || (ranks & (ranks - 1))) {
    fprintf(stderr, "lockstep: it needs at least one step, and a power of two of ranks\n");
    MPI_Abort(MPI_COMM_WORLD, 2);
  }
  double *times = malloc(steps * sizeof *times), own = rank, theirs;
  for (int step = 0; step < steps; step++) times[step] = 1;
  MPI_Barrier(MPI_COMM_WORLD);

  double start = MPI_Wtime(), last = start;
  for (int step = 0; step < steps; step++) {
    for (int distance = 1; distance < ranks; distance *= 2) {
      MPI_Request request;
      own = work(own);
      MPI_Irecv(&theirs, 1, MPI_DOUBLE, rank ^ distance, 0, MPI_COMM_WORLD, &request);
      MPI_Send(&own, 1, MPI_DOUBLE, rank ^ distance, 0, MPI_COMM_WORLD);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      own += theirs;
    }
    double now = MPI_Wtime();
    times[step] = now - last;
    last = now;
  }

  qsort(times, steps, sizeof *times, ascending);
  double usual = times[steps / 2], all = last - start, long_stalls = 0;
  for (int step = steps - 1; times[step] > usual + 1e-3; step--) long_stalls += times[step] - usual;
  if (rank == 0)
    printf("%.3f s, usual step %.2f us, stalls %.1f%% under 1 ms and %.1f%% longer\n", all, usual * 1e6,
           100 * (all - steps * usual - long_stalls) / all, 100 * long_stalls / all);
  free(times);
  MPI_Finalize();
}
