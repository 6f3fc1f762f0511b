/* planted SEED FAULT RANK: an endless random program, in which that rank goes wrong in that way at a random step. */
#include "../common/check.h"
#include "../common/seeded.h"
#include <signal.h>

#define WORLD MPI_COMM_WORLD
enum { HALO, POLLED_HALO, SHIFT, GATHERED, REDUCED, REQUESTED, STEPS, MOST = 1 << 14, MOST_RANKS = 8 };

static int outgoing[MOST], incoming[MOST_RANKS][MOST];

/* With all other ranks. A `mute` rank leaves one of its messages out. */
static void halo(int count, int tag, bool polls, bool mute) {
    MPI_Request requests[2 * MOST_RANKS];
    int made = 0;
    for (int distance = 1; distance < ranks; distance++) {
        int peer = (rank + distance) % ranks;
        MPI_Irecv(incoming[peer], count, MPI_INT, peer, tag, WORLD, &requests[made++]);
        if (!mute || distance > 1) MPI_Isend(outgoing, count, MPI_INT, peer, tag, WORLD, &requests[made++]);
    }
    for (int done = !polls; !done;) MPI_Testall(made, requests, &done, MPI_STATUSES_IGNORE);
    MPI_Waitall(made, requests, MPI_STATUSES_IGNORE);
}

int main(int argc, char **argv) {
    start_mpi(MPI_THREAD_SINGLE);
    CHECK(argc == 4 && ranks <= MOST_RANKS);
    uint64_t random = scramble(atoi(argv[1]));
    for (int step = 0, faulty = between(&random, 1, 12);; step++) {
        int kind = between(&random, 0, STEPS - 1), count = 1 << between(&random, 0, 14), tag = between(&random, 0, 3);
        const char *fault = step == faulty && rank == atoi(argv[3]) ? argv[2] : "none";
        MPI_Request request;
        if (step == faulty && rank == 0) printf("reached\n");
        if (!strcmp(fault, "sleeps")) pause();
        if (!strcmp(fault, "stops")) raise(SIGSTOP);
        for (volatile bool spins = !strcmp(fault, "spins"); spins;) {}
        if (step == faulty && !strcmp(argv[2], "mute")) halo(count, tag, kind % 2, !strcmp(fault, "mute")), kind = REDUCED;
        if (kind == HALO || kind == POLLED_HALO) halo(count, tag, kind == POLLED_HALO, false);
        if (kind == SHIFT)
            MPI_Sendrecv(outgoing, count, MPI_INT, (rank + 1) % ranks, tag, incoming, count, MPI_INT,
                         (rank + ranks - 1) % ranks, tag, WORLD, MPI_STATUS_IGNORE);
        if (kind == GATHERED) MPI_Allgather(outgoing, count, MPI_INT, incoming, count, MPI_INT, WORLD);
        if (kind == REDUCED) MPI_Allreduce(outgoing, incoming, count, MPI_INT, MPI_SUM, WORLD);
        if (kind == REQUESTED) MPI_Ibarrier(WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}
