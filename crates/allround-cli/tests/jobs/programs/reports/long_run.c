/* long_run CALLS COMMUNICATORS: mixed calls, after which a rank must hold no more than it did after a tenth of them. */
#include "../common/check.h"
#include <dirent.h>
#include <limits.h>

enum { CALLS_A_ROUND = 10, LONG = 20000 };

struct holdings { long kilobytes, descriptors, mappings; };

/* The least of several counts, since a thread of allround's may be reading a file just now. */
static long lasting_descriptors(void) {
    long least = LONG_MAX;
    for (int look = 0; look < 8; look++, usleep(3000)) {
        long count = 0;
        DIR *folder = opendir("/proc/self/fd");
        while (readdir(folder)) count++;
        closedir(folder);
        if (count < least) least = count;
    }
    return least;
}

static struct holdings holdings(void) {
    struct holdings held = {0};
    char line[1024];
    FILE *file = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, file)) sscanf(line, "RssAnon: %ld", &held.kilobytes);
    fclose(file), file = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, file)) held.mappings++;
    fclose(file);
    held.descriptors = lasting_descriptors();
    return held;
}

/* Sizes and tags keep changing, so that no table can keep up by growing. */
static void round_of_calls(MPI_Comm comm, long turn) {
    static long in[LONG], out[LONG];
    int count = turn % 4096 ? 1 + turn % 7 : 1 + turn / 4096 % LONG, tag = turn % 30011, other = 1 - rank, flag;
    MPI_Request requests[2];
    in[0] = turn;
    MPI_Allreduce(in, out, count, MPI_LONG, MPI_SUM, comm);
    CHECK_EQUAL(out[0], 2 * turn);
    MPI_Irecv(out + 1, 1, MPI_LONG, other, tag, comm, &requests[0]);
    MPI_Ibcast(out, 1, MPI_LONG, turn % 2, comm, &requests[1]);
    MPI_Send(in, 1, MPI_LONG, other, tag, comm);
    MPI_Test(&requests[1], &flag, MPI_STATUS_IGNORE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK_EQUAL(out[1], turn);
    MPI_Allgather(in, 1, MPI_LONG, out, 1, MPI_LONG, comm);
    MPI_Iscan(in, out, count, MPI_LONG, MPI_SUM, comm, &requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    CHECK_EQUAL(out[0], (rank + 1) * turn);
    MPI_Barrier(comm);
}

int main(int argc, char **argv) {
    start_mpi(MPI_THREAD_SINGLE);
    CHECK(argc == 3 && ranks == 2);
    long rounds = atol(argv[1]) / CALLS_A_ROUND, communicators = atol(argv[2]);
    struct holdings early = {0};
    MPI_Comm comm = MPI_COMM_WORLD;
    for (long turn = 0, made = 0; turn < rounds; turn++) {
        if (turn == rounds / 10) early = holdings();
        if (turn * communicators >= made * rounds) {
            if (made++) MPI_Comm_free(&comm);
            if (made % 2) MPI_Comm_dup(MPI_COMM_WORLD, &comm);
            else MPI_Comm_split(MPI_COMM_WORLD, 0, 0, &comm);
        }
        round_of_calls(turn % 3 ? comm : MPI_COMM_WORLD, turn);
    }
    struct holdings late = holdings();
    printf("rank %d: %ld kB and then %ld kB\n", rank, early.kilobytes, late.kilobytes);
    CHECK(late.kilobytes <= early.kilobytes + 1024);
    CHECK_EQUAL(late.descriptors, early.descriptors);
    CHECK(late.mappings <= early.mappings + 4, "(%ld, then %ld)", early.mappings, late.mappings);
    return MPI_Finalize();
}
