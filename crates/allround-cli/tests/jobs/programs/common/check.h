/* What the test programs share: checks that end the job, and a main loop over named scenarios. */
#pragma once
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define QUOTED(words) QUOTED_AS_THEY_ARE(words)
#define QUOTED_AS_THEY_ARE(words) #words

/* Open MPI 4 has the persistent collectives under other names. */
#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION < 5
#include <mpi-ext.h>
#define PERSISTENT(name) MPIX_##name##_init
#else
#define PERSISTENT(name) MPI_##name##_init
#endif

static int rank, ranks;

/* What the program is doing, for the message of a failed check. */
static _Thread_local char doing[512];

/* Ends with a signal, not MPI_Abort, which may lose the message and cannot be called at all times. */
#define CHECK(condition, ...)                                                                                          \
    do {                                                                                                               \
        if (condition) break;                                                                                          \
        char detail[256];                                                                                              \
        snprintf(detail, sizeof detail, " " __VA_ARGS__);                                                              \
        fprintf(stderr, "FAILED on rank %d of %d in %s\n%s:%d: %s%s\n", rank, ranks, doing, __FILE__, __LINE__,        \
                #condition, detail);                                                                                   \
        usleep(100000);                                                                                                \
        _exit(1);                                                                                                      \
    } while (0)

#define CHECK_EQUAL(got, wanted)                                                                                       \
    do {                                                                                                               \
        long long got_value = (got), wanted_value = (wanted);                                                          \
        CHECK(got_value == wanted_value, "(%s is %lld, not %lld)", #got, got_value, wanted_value);                     \
    } while (0)

static inline void *zeroed(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    CHECK(memory);
    return memory;
}

/* Memory that peers use where it lies. */
static inline void *shared_memory(size_t bytes) {
    void *memory;
    MPI_Info hints;
    MPI_Info_create(&hints), MPI_Info_set(hints, "allround_shared", "true");
    MPI_Alloc_mem(bytes, hints, &memory);
    MPI_Info_free(&hints);
    return memory;
}

static inline void start_mpi(int thread_level) {
    int provided;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(provided >= thread_level);
    /* MPICH has taken stdout's buffer away. Without one a line leaves in pieces, and other ranks' lines land between them. */
    static char line[BUFSIZ];
    setvbuf(stdout, line, _IOLBF, sizeof line);
}

/* Ranks signal each other through files in the job's folder where MPI must not be called. */
static inline void announce(const char *event, int number) {
    char name[4096];
    snprintf(name, sizeof name, "%s.%d", event, number);
    FILE *file = fopen(name, "w");
    CHECK(file);
    fclose(file);
}

static inline void sleep_until(const char *event, int number) {
    char name[4096];
    snprintf(name, sizeof name, "%s.%d", event, number);
    for (int naps = 0; access(name, F_OK); naps++) {
        CHECK(naps < 60000, "(%.200s never happened)", name);
        usleep(500);
    }
}

struct scenario {
    const char *name;
    void (*run)(void);
};
#define SCENARIO(function) {#function, function}

/* Runs the scenarios that the arguments name, or all of them. */
static inline void run_scenarios(char **argv, const struct scenario *scenarios, int count) {
    for (int turn = 0; argv[1] ? argv[turn + 1] != NULL : turn < count; turn++) {
        int index = argv[1] ? 0 : turn;
        while (argv[1] && index < count && strcmp(argv[turn + 1], scenarios[index].name)) index++;
        CHECK(index < count, "(no scenario %s)", argv[turn + 1]);
        snprintf(doing, sizeof doing, "%s", scenarios[index].name);
        if (rank == 0) printf("%s\n", doing);
        scenarios[index].run();
    }
}

#define MAIN(thread_level, ...)                                                                                        \
    int main(int argc, char **argv) {                                                                                  \
        static const struct scenario scenarios[] = {__VA_ARGS__};                                                      \
        (void)argc;                                                                                                    \
        start_mpi(thread_level);                                                                                       \
        run_scenarios(argv, scenarios, LENGTH(scenarios));                                                             \
        return MPI_Finalize();                                                                                         \
    }
