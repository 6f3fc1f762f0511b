/* The process's memory and threads stay the program's. */
#include "../common/check.h"
#include <dirent.h>
#include <pthread.h>
#include <sys/resource.h>

#define WORLD MPI_COMM_WORLD
enum { MEGABYTE = 1 << 20 };

static long megabytes(const char *field) {
    char line[256];
    long kilobytes = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, field, strlen(field))) kilobytes = atol(line + strlen(field));
    fclose(status);
    return kilobytes >> 10;
}

/* Rank 0 polls a request that needs rank 1, which meanwhile has 200 MiB for it in calls of this size. */
static void flood(int bytes) {
    MPI_Comm control;
    MPI_Request stop;
    char *data = zeroed(bytes, 1);
    int done;
    memset(data, 1, bytes);
    MPI_Comm_dup(WORLD, &control);
    long before = megabytes("VmRSS:");
    if (rank == 0) MPI_Ibarrier(control, &stop);
    for (double start = MPI_Wtime(); rank == 0 && MPI_Wtime() < start + 0.7;) MPI_Test(&stop, &done, MPI_STATUS_IGNORE);
    CHECK(megabytes("VmRSS:") < before + 40, "(%ld MiB more)", megabytes("VmRSS:") - before);
    for (int call = 0; call < 200 * MEGABYTE / bytes; call++) {
        data[bytes - 1] = rank == 1 ? call % 100 : -1;
        MPI_Bcast(data, bytes, MPI_CHAR, 1, WORLD);
        CHECK_EQUAL(data[bytes - 1], call % 100);
    }
    if (rank != 0) MPI_Ibarrier(control, &stop);
    MPI_Wait(&stop, MPI_STATUS_IGNORE);
    MPI_Comm_free(&control), free(data);
}

static void floods(void) { flood(100000), flood(50 * MEGABYTE); }

static void plain_allocations(void) {
    void *block;
    long before = megabytes("VmSize:");
    MPI_Alloc_mem(MEGABYTE, MPI_INFO_NULL, &block);
    MPI_Bcast(block, MEGABYTE, MPI_CHAR, 0, WORLD);
    CHECK(megabytes("VmSize:") < before + 16);
    MPI_Free_mem(block);
}

/* Each list takes some MiB to describe, and its call is made often enough to be cached. */
static void free_lists(int blocks, MPI_Datatype item) {
    enum { TYPES = 24 };
    MPI_Aint lower_bound, extent;
    MPI_Type_get_extent(item, &lower_bound, &extent);
    int *places = zeroed(blocks, sizeof(int));
    char *data = zeroed(4 * blocks, extent);
    MPI_Datatype types[TYPES];
    long before = megabytes("VmRSS:");
    for (int type = 0; type < TYPES; type++) {
        for (int i = 0; i < blocks; i++) places[i] = 4 * i + (i / 7 + i * (type + 1) / 29) % 3;
        MPI_Type_create_indexed_block(blocks, 1, places, item, &types[type]), MPI_Type_commit(&types[type]);
        for (int call = 0; call < 3; call++) MPI_Bcast(data, 1, types[type], 0, WORLD);
    }
    for (int type = 0; type < TYPES; type++) MPI_Type_free(&types[type]);
    CHECK(megabytes("VmRSS:") < before + 25, "(%ld MiB more)", megabytes("VmRSS:") - before);
    free(places), free(data);
}

static void freed_long_types(void) {
    MPI_Datatype sparse;
    MPI_Type_vector(16, 1, 2, MPI_CHAR, &sparse);
    free_lists(150000, MPI_CHAR), free_lists(10000, sparse);
    MPI_Type_free(&sparse);
}

/* In place, this call needs as much again as its result. */
static void no_memory(void) {
    int counts[2] = {64 * MEGABYTE, 64 * MEGABYTE}, class;
    char *data = zeroed(128, MEGABYTE);
    struct rlimit usual, tight;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    getrlimit(RLIMIT_AS, &usual);
    tight = (struct rlimit){(megabytes("VmSize:") + 16) * MEGABYTE, usual.rlim_max};
    setrlimit(RLIMIT_AS, &tight);
    MPI_Error_class(MPI_Reduce_scatter(MPI_IN_PLACE, data, counts, MPI_BYTE, MPI_BOR, comm), &class);
    setrlimit(RLIMIT_AS, &usual);
    CHECK_EQUAL(class, MPI_ERR_NO_MEM);
    MPI_Barrier(WORLD);
}

static int our_threads(void) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) {
        char path[300], name[32] = "";
        snprintf(path, sizeof path, "/proc/self/task/%s/comm", task->d_name);
        FILE *file = fopen(path, "r");
        count += file && fgets(name, sizeof name, file) && !strncmp(name, "allround", 8);
        if (file) fclose(file);
    }
    closedir(tasks);
    return count;
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {SCENARIO(floods), SCENARIO(plain_allocations), SCENARIO(no_memory),
                                                SCENARIO(freed_long_types)};
    (void)argc;
    start_mpi(MPI_THREAD_SINGLE);
    run_scenarios(argv, scenarios, LENGTH(scenarios));
    CHECK(our_threads() > 0);
    MPI_Finalize();
    for (int naps = 0; our_threads() > 0; naps++) CHECK(naps < 1000 && !usleep(1000));
    return 0;
}
