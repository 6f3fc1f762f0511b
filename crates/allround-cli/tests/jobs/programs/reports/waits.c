/* Waiting with a known cause. Delays are sleeps where they can be, which need no core. The comments after some calls
 * are how the tests find their lines. */
#include "../common/check.h"
#include <pthread.h>
#include <time.h>

#define WORLD MPI_COMM_WORLD
#define NAMED __attribute__((noinline, noclone))
enum { TURNS = 20, DELAY = 50000, LARGE = 1 << 20 };

static char outgoing[LARGE], incoming[LARGE];
static volatile int kept;

NAMED static void dawdle(bool is_late) { kept += is_late && usleep(DELAY); }
NAMED static void routine(void) { kept += usleep(DELAY); }

NAMED static void crunch(bool is_late) {
    for (clock_t end = clock() + DELAY * is_late; clock() < end;)
        for (int step = 0; step < 100000; step++) kept += step; /* hot */
}

static void shift(void) {
    MPI_Request requests[2];
    MPI_Irecv(incoming, 64, MPI_BYTE, (rank + 1) % ranks, 1, WORLD, &requests[0]);
    MPI_Isend(outgoing, 64, MPI_BYTE, (rank + ranks - 1) % ranks, 1, WORLD, &requests[1]); /* posted */
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);                                         /* shifted */
}

/* In each of these the last rank makes rank 0 wait for 1 s. */
#define LATE(name, ...)                                                                                                \
    static void name(void) {                                                                                           \
        for (int turn = 0; turn < TURNS; turn++) {                                                                     \
            MPI_Request request = MPI_REQUEST_NULL;                                                                    \
            int done = 0, last = ranks - 1;                                                                            \
            dawdle(rank == last);                                                                                      \
            __VA_ARGS__;                                                                                               \
            (void)request, (void)done;                                                                                 \
        }                                                                                                              \
    }
LATE(sender, shift())
LATE(receiver, rank ? MPI_Recv(incoming, LARGE, MPI_BYTE, 0, 2, WORLD, MPI_STATUS_IGNORE)
                    : MPI_Send(outgoing, LARGE, MPI_BYTE, last, 2, WORLD))
LATE(root, MPI_Bcast(incoming, 8, MPI_BYTE, last, WORLD))
LATE(tested, MPI_Ibarrier(WORLD, &request); while (!done) MPI_Test(&request, &done, MPI_STATUS_IGNORE))
LATE(probed, if (rank) MPI_Send(outgoing, 1, MPI_BYTE, 0, 3, WORLD);
     while (!rank && !done) MPI_Iprobe(MPI_ANY_SOURCE, 3, WORLD, &done, MPI_STATUS_IGNORE);
     if (!rank) MPI_Recv(incoming, 1, MPI_BYTE, last, 3, WORLD, MPI_STATUS_IGNORE))
LATE(split, MPI_Comm part; MPI_Comm_split(WORLD, 0, 0, &part); MPI_Comm_free(&part))
/* The late rank is in `routine` all the while that the other waits. */
LATE(hidden, routine(), MPI_Barrier(WORLD))
/* Each rank but the last is late only because it waits itself. */
LATE(relayed, if (rank < last) MPI_Recv(incoming, 1, MPI_BYTE, rank + 1, 4, WORLD, MPI_STATUS_IGNORE);
     if (rank) MPI_Send(outgoing, 1, MPI_BYTE, rank - 1, 4, WORLD))

static void computed(void) {
    for (int turn = 0; turn < TURNS; turn++) crunch(rank == 1), shift();
}

static void in_turns(void) {
    for (int turn = 0; turn < 2 * TURNS; turn++) dawdle(turn % 2 == rank), shift();
}

NAMED static void meet(void) { kept += MPI_Barrier(WORLD); }
NAMED static void even_step(void) { meet(), kept++; }
NAMED static void uneven_step(void) { dawdle(rank == 1), meet(), kept++; }

/* Rank 0 is late in the first half and rank 1 in the second. */
static void two_parts(void) {
    MPI_Pcontrol(1, "set-up");
    for (int turn = 0; turn < TURNS; turn++) dawdle(rank == 0), shift();
    MPI_Pcontrol(-1, "set-up");
    for (int turn = 0; turn < TURNS; turn++) even_step(), uneven_step();
}

static void files(void) {
    MPI_File file;
    MPI_Request request;
    MPI_File_open(WORLD, "field.bin", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, (MPI_Offset)rank * LARGE, outgoing, LARGE, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_iwrite_at(file, (MPI_Offset)rank * LARGE, outgoing, 100, MPI_BYTE, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_File_read_at(file, (MPI_Offset)rank * LARGE, incoming, 1000, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

static void *meet_often(void *comm) {
    for (int turn = 0; turn < TURNS; turn++) dawdle(rank == 1), MPI_Barrier(*(MPI_Comm *)comm);
    return NULL;
}

static void threads(void) {
    MPI_Comm comms[3];
    pthread_t workers[3];
    for (int at = 0; at < 3; at++) MPI_Comm_dup(WORLD, &comms[at]);
    for (int at = 0; at < 3; at++) pthread_create(&workers[at], NULL, meet_often, &comms[at]);
    for (int at = 0; at < 3; at++) pthread_join(workers[at], NULL);
}

static void same_work(void) {
    for (int turn = 0; turn < TURNS; turn++) crunch(true), shift();
}

MAIN(argv[1] && !strcmp(argv[1], "threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, SCENARIO(sender),
     SCENARIO(receiver), SCENARIO(root), SCENARIO(tested), SCENARIO(probed), SCENARIO(split), SCENARIO(hidden),
     SCENARIO(relayed), SCENARIO(computed), SCENARIO(in_turns), SCENARIO(two_parts), SCENARIO(files), SCENARIO(threads),
     SCENARIO(same_work))
