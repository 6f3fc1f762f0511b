/* Jobs on three ranks that hang, or only seem to. The comments after some calls are how the tests find their lines. */
#include "../common/check.h"
#include <pthread.h>
#include <sys/stat.h>

#define WORLD MPI_COMM_WORLD
#define NAMED __attribute__((noinline, noclone))
enum { MANY = 300 };

static int data[MANY];
static volatile int forever = 1;

NAMED static void oversleep(void) { forever += pause(); }
NAMED static void iterate(void) { while (forever) {} }

/* Rank 0 awaits many messages from both others, and rank 1 leaves one of its last out. */
static void one_of_many(void) {
    MPI_Request requests[MANY];
    for (int at = 0; at < MANY; at++) {
        if (rank == 0) MPI_Irecv(&data[at], 1, MPI_INT, 2 - at % 2, at, WORLD, &requests[at]);
        if (rank == 2 - at % 2 && at != 291) MPI_Send(data, 1, MPI_INT, 0, at, WORLD);
    }
    if (rank == 0) MPI_Waitall(MANY, requests, MPI_STATUSES_IGNORE);
    if (rank == 2) oversleep();
    MPI_Barrier(WORLD);
}

/* The polls are past those that are all timed, and slow. */
static void slow_polls(void) {
    MPI_Request request;
    if (rank == 1) oversleep();
    if (rank == 0) MPI_Irecv(data, 1, MPI_INT, 1, 6, WORLD, &request);
    for (int done = rank, polls = 0; !done; polls++) MPI_Test(&request, &done, MPI_STATUS_IGNORE), polls > 2000 && usleep(50000);
    MPI_Barrier(WORLD);
}

static void computing(void) {
    if (rank == 2) iterate();
    MPI_Barrier(WORLD);
}

static void wrong_tag(void) {
    if (rank == 2) MPI_Send(data, 1, MPI_INT, 0, 41, WORLD); /* stray */
    if (rank == 0) MPI_Recv(data, 1, MPI_INT, 2, 14, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
}

static void deserter(void) {
    if (rank == 0) MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    if (rank == 2) MPI_Recv(data, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

static void locked_out(void) {
    MPI_Win window;
    void *memory;
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &memory, &window);
    for (int holder = 2; holder > 0; holder--) {
        if (rank == holder) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window); /* lock */
        if (rank == holder) MPI_Get(data, 1, MPI_BYTE, 0, 0, 1, MPI_BYTE, window), MPI_Win_flush(0, window);
        MPI_Barrier(WORLD);
    }
}

static void unopened(void) {
    MPI_File file;
    if (rank == 1) oversleep();
    MPI_File_open(WORLD, "shared.bin", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
}

static void stalled_disk(void) {
    MPI_File file;
    mkfifo("pipe", 0600);
    MPI_File_open(WORLD, "pipe", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
}

/* The extra call lies further back than any history of single calls. */
static void drifted(void) {
    if (rank == 1) MPI_Barrier(WORLD); /* extra */
    for (int turn = 0; turn < 40; turn++) MPI_Barrier(WORLD);
}

static void disagreeing(void) {
    if (rank == 0) MPI_Allreduce(MPI_IN_PLACE, data, 2, MPI_INT, MPI_MAX, WORLD); /* odd */
    if (rank != 0) MPI_Allreduce(MPI_IN_PLACE, data, 2, MPI_INT, MPI_MIN, WORLD); /* usual */
}

static void *listen_to_neighbour(void *unused) {
    MPI_Recv(data, 1, MPI_INT, (rank + 1) % ranks, 99, WORLD, MPI_STATUS_IGNORE);
    return unused;
}

/* Healthy: each rank has a thread that listens. */
static void listening(void) {
    pthread_t listener;
    pthread_create(&listener, NULL, listen_to_neighbour, NULL);
    while (forever) usleep(20000);
}

/* Healthy: the master waits for whichever worker finishes first. */
static void long_tasks(void) {
    if (rank == 0) MPI_Recv(data, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
    iterate();
}

MAIN(argv[1] && !strcmp(argv[1], "listening") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, SCENARIO(one_of_many),
     SCENARIO(slow_polls), SCENARIO(computing), SCENARIO(wrong_tag), SCENARIO(deserter), SCENARIO(locked_out),
     SCENARIO(unopened), SCENARIO(stalled_disk), SCENARIO(drifted), SCENARIO(disagreeing), SCENARIO(listening),
     SCENARIO(long_tasks))
