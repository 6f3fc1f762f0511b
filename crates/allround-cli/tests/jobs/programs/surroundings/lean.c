/* Small and large sums, on memory from MPI_Alloc_mem. With an argument, rank 1 first runs out of something. */
#include "../common/check.h"
#include <fcntl.h>
#include <sys/resource.h>

enum { LONG = 300000 };

static void limit(int resource, rlim_t most) { CHECK(setrlimit(resource, &(struct rlimit){most, most}) == 0); }

static void starve(const char *what) {
    long pages = 0;
    if (!strcmp(what, "descriptors")) {
        limit(RLIMIT_NOFILE, 200);
        while (open("/dev/null", O_RDONLY) >= 0) {}
    } else if (!strcmp(what, "addresses")) {
        CHECK(fscanf(fopen("/proc/self/statm", "r"), "%ld", &pages) == 1);
        limit(RLIMIT_AS, pages * getpagesize() + (3 << 20));
    }
}

int main(int argc, char **argv) {
    double *in, *out;
    start_mpi(MPI_THREAD_SINGLE);
    in = shared_memory(LONG * sizeof *in), out = zeroed(LONG, sizeof *out);
    if (rank == 1 && argc > 1) starve(argv[1]);
    for (int turn = 0; turn < 20; turn++) {
        int count = turn % 2 ? LONG : 1;
        for (int i = 0; i < count; i++) in[i] = rank + turn + i;
        MPI_Allreduce(in, out, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        for (int i = 0; i < count; i++) CHECK(out[i] == ranks * (ranks - 1) / 2 + ranks * (turn + i));
        MPI_Bcast(out, count, MPI_DOUBLE, turn % ranks, MPI_COMM_WORLD);
        fprintf(stderr, "%s", turn == 10 && getenv("NOISY") ? "a line that must not land in one of allround's files\n" : "");
    }
    if (rank == 0) puts("right");
    MPI_Free_mem(in);
    return MPI_Finalize();
}
