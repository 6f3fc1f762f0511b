/* What else a rank does beside its collectives, and what it shows to the rest of the machine. */
#include "../common/check.h"
#include <sys/wait.h>

static char *program;

static void sum_on(MPI_Comm comm) {
    int size, sum = 1;
    MPI_Comm_size(comm, &size);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQUAL(sum, size);
}

/* A child that ends through exit runs the handlers of the parent's libraries. */
static void forks(void) {
    int in = 1, out, status;
    MPI_Request request;
    for (int turn = 0; turn < 10; turn++) {
        MPI_Iallreduce(&in, &out, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
        fflush(stdout);
        pid_t child = fork();
        if (child == 0) exit(7);
        CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
        CHECK_EQUAL(system("! ls -l /proc/$$/fd | grep -e memfd:allround -e '[.]allround$'"), 0);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQUAL(out, ranks);
    }
}

static void join(MPI_Comm other_side, bool is_child) {
    MPI_Comm all;
    sum_on(MPI_COMM_WORLD);
    MPI_Barrier(other_side);
    MPI_Intercomm_merge(other_side, is_child, &all);
    sum_on(all), sum_on(MPI_COMM_WORLD);
    MPI_Comm_free(&all), MPI_Comm_disconnect(&other_side);
}

static void spawns(void) {
    MPI_Comm children;
    MPI_Comm_spawn(program, (char *[]){"was_spawned", NULL}, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
    join(children, false);
}

static void was_spawned(void) {
    MPI_Comm parents;
    MPI_Comm_get_parent(&parents);
    join(parents, true);
}

static void finalize(void) { sum_on(MPI_COMM_WORLD), MPI_Finalize(); }

static void finalizes_at_exit(void) {
    atexit(finalize);
    sum_on(MPI_COMM_WORLD);
    exit(0);
}

static void sends_a_secret(void) {
    char text[64];
    strcpy(text, getenv("SECRET"));
    MPI_Bcast(text, 8, MPI_CHAR, 0, MPI_COMM_WORLD), MPI_Bcast(text, sizeof text, MPI_CHAR, 0, MPI_COMM_WORLD);
    MPI_Sendrecv_replace(text, sizeof text, MPI_CHAR, 1 - rank, 0, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void waits_to_be_examined(void) {
    sum_on(MPI_COMM_WORLD);
    printf("pid %d\n", getpid());
    sleep_until("examined", 0);
    sum_on(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {SCENARIO(forks), SCENARIO(spawns), SCENARIO(was_spawned),
        SCENARIO(finalizes_at_exit), SCENARIO(sends_a_secret), SCENARIO(waits_to_be_examined)};
    CHECK(argc == 2);
    program = argv[0];
    start_mpi(MPI_THREAD_SINGLE);
    run_scenarios(argv, scenarios, LENGTH(scenarios));
    return MPI_Finalize();
}
