/* Point-to-point traffic whose counts are known. traffic.rs tells the scenarios apart by their tags.
 * Messages go round a ring that runs backwards through the world, so that each rank needs translating. */
#include "../common/check.h"
#include <pthread.h>

static MPI_Comm ring;
static int next, previous;
static char out[1000], in[8][1000];

static void make_ring(void) {
    int position;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &ring);
    MPI_Comm_rank(ring, &position);
    next = (position + 1) % ranks, previous = (position + ranks - 1) % ranks;
}

static void send_modes(void) {
    static char space[4096];
    MPI_Request receives[8], sends[4];
    void *detached;
    int size;
    make_ring();
    MPI_Buffer_attach(space, sizeof space);
    for (int i = 0; i < 8; i++) MPI_Irecv(in[i], 1000, MPI_CHAR, previous, 1, ring, &receives[i]);
    MPI_Barrier(ring);
    MPI_Send(out, 1, MPI_CHAR, next, 1, ring);
    MPI_Bsend(out, 2, MPI_CHAR, next, 1, ring);
    MPI_Ssend(out, 4, MPI_CHAR, next, 1, ring);
    MPI_Rsend(out, 8, MPI_CHAR, next, 1, ring);
    MPI_Isend(out, 16, MPI_CHAR, next, 1, ring, &sends[0]);
    MPI_Ibsend(out, 32, MPI_CHAR, next, 1, ring, &sends[1]);
    MPI_Issend(out, 64, MPI_CHAR, next, 1, ring, &sends[2]);
    MPI_Irsend(out, 128, MPI_CHAR, next, 1, ring, &sends[3]);
    MPI_Waitall(8, receives, MPI_STATUSES_IGNORE);
    MPI_Waitall(4, sends, MPI_STATUSES_IGNORE);
    MPI_Buffer_detach(&detached, &size);
}

/* Completes two receives between null requests, in one of the eight ways. */
static void complete(int way, MPI_Request requests[4], MPI_Status *one, MPI_Status *many) {
    int flag, index, done, indices[4];
    while (requests[1] != MPI_REQUEST_NULL || requests[3] != MPI_REQUEST_NULL) {
        MPI_Request *single = &requests[requests[3] == MPI_REQUEST_NULL ? 1 : 3];
        if (way == 0) MPI_Wait(single, one);
        if (way == 1) MPI_Waitall(4, requests, many);
        if (way == 2) MPI_Waitany(4, requests, &index, one);
        if (way == 3) MPI_Waitsome(4, requests, &done, indices, many);
        if (way == 4) MPI_Test(single, &flag, one);
        if (way == 5) MPI_Testall(4, requests, &flag, many);
        if (way == 6) MPI_Testany(4, requests, &index, &flag, one);
        if (way == 7) MPI_Testsome(4, requests, &done, indices, many);
    }
}

/* Wildcards and spare room, with the communicator and the datatype gone before the messages are in. */
static void completions(void) {
    for (int turn = 0; turn < 16; turn++) {
        MPI_Request requests[4] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        MPI_Status statuses[4];
        MPI_Datatype strided;
        make_ring();
        MPI_Type_vector(2, 1, 3, MPI_INT, &strided);
        MPI_Type_commit(&strided);
        MPI_Irecv(in[0], 20, strided, MPI_ANY_SOURCE, MPI_ANY_TAG, ring, &requests[1]);
        MPI_Irecv(in[1], 20, strided, MPI_ANY_SOURCE, MPI_ANY_TAG, ring, &requests[3]);
        MPI_Send(out, 3, MPI_INT, next, 100 + turn, ring);
        MPI_Send(out, 5, strided, next, 100 + turn, ring);
        MPI_Type_free(&strided);
        MPI_Comm_free(&ring);
        complete(turn / 2, requests, turn % 2 ? statuses : MPI_STATUS_IGNORE, turn % 2 ? statuses : MPI_STATUSES_IGNORE);
        if (turn % 2 && turn / 2 % 2 == 0) CHECK_EQUAL(statuses[0].MPI_TAG, 100 + turn);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

static void many_requests(void) {
    MPI_Request requests[400];
    make_ring();
    for (int i = 0; i < 200; i++) MPI_Irecv(&in[0][2 * i], 2, MPI_CHAR, MPI_ANY_SOURCE, 2, ring, &requests[2 * i]);
    for (int i = 0; i < 200; i++) MPI_Isend(out, 1, MPI_CHAR, next, 2, ring, &requests[2 * i + 1]);
    MPI_Waitall(400, requests, MPI_STATUSES_IGNORE);
}

static void exchanges(void) {
    MPI_Status status;
    int count;
    make_ring();
    MPI_Sendrecv(out, 10, MPI_CHAR, next, 3, in[0], 99, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, ring, &status);
    MPI_Get_count(&status, MPI_CHAR, &count);
    CHECK(count == 10 && status.MPI_SOURCE == previous);
    MPI_Sendrecv(out, 0, MPI_CHAR, next, 3, in[0], 99, MPI_CHAR, previous, 3, ring, MPI_STATUS_IGNORE);
    MPI_Sendrecv_replace(in[0], 5, MPI_INT, next, 3, previous, 3, ring, MPI_STATUS_IGNORE);
}

static void persistent(void) {
    MPI_Request requests[4];
    make_ring();
    MPI_Recv_init(in[0], 99, MPI_CHAR, MPI_ANY_SOURCE, 4, ring, &requests[0]);
    MPI_Send_init(out, 7, MPI_CHAR, next, 4, ring, &requests[1]);
    MPI_Recv_init(in[1], 99, MPI_CHAR, previous, 4, ring, &requests[2]);
    MPI_Ssend_init(out, 9, MPI_CHAR, next, 4, ring, &requests[3]);
    for (int turn = 0; turn < 5; turn++) {
        if (turn % 2) MPI_Startall(2, requests);
        else MPI_Start(&requests[0]), MPI_Start(&requests[1]);
        /* Two of these are never started, and the second time none is active. */
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    }
    for (int i = 0; i < 4; i++) MPI_Request_free(&requests[i]);
}

static void probes(void) {
    MPI_Request sends[3], request;
    MPI_Message message;
    int flag = 0;
    make_ring();
    for (int i = 0; i < 3; i++) MPI_Isend(out, 10 << i, MPI_CHAR, next, 5, ring, &sends[i]);
    MPI_Probe(MPI_ANY_SOURCE, 5, ring, MPI_STATUS_IGNORE);
    MPI_Recv(in[0], 99, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, ring, MPI_STATUS_IGNORE);
    MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, ring, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in[0], 99, MPI_CHAR, &message, MPI_STATUS_IGNORE);
    while (!flag) MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, ring, &flag, &message, MPI_STATUS_IGNORE);
    MPI_Imrecv(in[0], 99, MPI_CHAR, &message, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Waitall(3, sends, MPI_STATUSES_IGNORE);
    for (int i = 0; i < 5000; i++) MPI_Iprobe(MPI_ANY_SOURCE, 5, ring, &flag, MPI_STATUS_IGNORE);
}

/* Each message is counted once, whether its completion is seen twice or only as its request is freed. */
static void peeks(void) {
    MPI_Request requests[2], send;
    int flag = 0;
    make_ring();
    for (int i = 0; i < 2; i++) MPI_Irecv(in[i], 99, MPI_CHAR, previous, 6, ring, &requests[i]);
    MPI_Isend(out, 3, MPI_CHAR, next, 6, ring, &send);
    MPI_Request_free(&send);
    MPI_Send(out, 4, MPI_CHAR, next, 6, ring);
    while (!flag) MPI_Request_get_status(requests[1], &flag, MPI_STATUS_IGNORE);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    MPI_Request_free(&requests[0]);
}

static void nothing_moves(void) {
    MPI_Request requests[2];
    MPI_Message message;
    MPI_Status status;
    int cancelled;
    make_ring();
    MPI_Send(out, 9, MPI_CHAR, MPI_PROC_NULL, 7, ring);
    MPI_Recv(in[0], 9, MPI_CHAR, MPI_PROC_NULL, 7, ring, MPI_STATUS_IGNORE);
    MPI_Sendrecv(out, 9, MPI_CHAR, MPI_PROC_NULL, 7, in[0], 9, MPI_CHAR, MPI_PROC_NULL, 7, ring, MPI_STATUS_IGNORE);
    MPI_Isend(out, 9, MPI_CHAR, MPI_PROC_NULL, 7, ring, &requests[0]);
    MPI_Irecv(in[0], 9, MPI_CHAR, MPI_PROC_NULL, 7, ring, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Mprobe(MPI_PROC_NULL, 7, ring, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in[0], 9, MPI_CHAR, &message, MPI_STATUS_IGNORE);

    MPI_Irecv(in[0], 9, MPI_CHAR, previous, 7, ring, &requests[0]);
    MPI_Cancel(&requests[0]);
    MPI_Wait(&requests[0], &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);

    /* The world's handler stays fatal, so an error raised anywhere but on the ring ends the job. */
    MPI_Comm_set_errhandler(ring, MPI_ERRORS_RETURN);
    CHECK(MPI_Send(out, 9, MPI_CHAR, ranks, 7, ring) != MPI_SUCCESS);
    CHECK(MPI_Send(out, -1, MPI_CHAR, next, 7, ring) != MPI_SUCCESS);
    CHECK(MPI_Send(out, 9, MPI_DATATYPE_NULL, next, 7, ring) != MPI_SUCCESS);
    CHECK(MPI_Irecv(in[0], 9, MPI_DATATYPE_NULL, previous, 7, ring, &requests[0]) != MPI_SUCCESS);
}

/* Of four messages, the three that do not fit were sent but not received. */
static void truncation(void) {
    MPI_Request requests[2];
    make_ring();
    MPI_Comm_set_errhandler(ring, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    for (int i = 0; i < 4; i++) MPI_Send(out, 8, MPI_CHAR, next, 8, ring);
    CHECK(MPI_Recv(in[0], 4, MPI_CHAR, previous, 8, ring, MPI_STATUS_IGNORE) != MPI_SUCCESS);
    MPI_Irecv(in[0], 4, MPI_CHAR, previous, 8, ring, &requests[0]);
    CHECK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE) != MPI_SUCCESS);
    MPI_Irecv(in[0], 8, MPI_CHAR, previous, 8, ring, &requests[0]);
    MPI_Irecv(in[1], 4, MPI_CHAR, previous, 8, ring, &requests[1]);
    CHECK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE) != MPI_SUCCESS);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
}

/* The last rank hears from each of the others, which form the remote group in reverse. */
static void intercommunicator(void) {
    MPI_Comm half, bridge;
    bool alone = rank == ranks - 1;
    MPI_Comm_split(MPI_COMM_WORLD, alone, -rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, alone ? ranks - 2 : ranks - 1, 99, &bridge);
    if (!alone) MPI_Send(out, rank + 1, MPI_CHAR, 0, 9, bridge);
    for (int i = 1; alone && i < ranks; i++) MPI_Recv(in[0], 99, MPI_CHAR, MPI_ANY_SOURCE, 9, bridge, MPI_STATUS_IGNORE);
    MPI_Comm_free(&bridge);
}

static void paused(void) {
    make_ring();
    for (int level = 0; level < 3; level++) {
        MPI_Pcontrol(level == 1 ? 2 : level / 2, "a label for some other tool");
        MPI_Sendrecv(out, 1 << level, MPI_CHAR, next, 10, in[0], 9, MPI_CHAR, previous, 10, ring, MPI_STATUS_IGNORE);
    }
}

/* Each thread talks to its own rank, so that the host reuses handles between threads as fast as it can. */
static void *chatter(void *argument) {
    int number = (int)(intptr_t)argument, flag;
    char buffer[8];
    for (int turn = 0; turn < 5000; turn++) {
        MPI_Request receive, send;
        MPI_Irecv(buffer, 8, MPI_CHAR, MPI_ANY_SOURCE, 20 + number, MPI_COMM_WORLD, &receive);
        MPI_Isend(out, 1 + number, MPI_CHAR, rank, 20 + number, MPI_COMM_WORLD, &send);
        MPI_Test(&receive, &flag, MPI_STATUS_IGNORE);
        MPI_Wait(&receive, MPI_STATUS_IGNORE);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    }
    return NULL;
}

/* The main thread is at work, without locks, when the others join it. */
static void threads(void) {
    pthread_t started[4];
    for (intptr_t i = 1; i < 4; i++) pthread_create(&started[i], NULL, chatter, (void *)i);
    chatter(NULL);
    for (int i = 1; i < 4; i++) pthread_join(started[i], NULL);
}

/* What threads do by chance: a receive's handle goes to a send, and then to another receive, before the waits for the first two
 * have returned. Each of those waits is also for a generalized request, whose freeing takes the next step. */
static MPI_Request reused[3], holding[2];

static void reuse_handle(int step) {
    if (step == 1) MPI_Issend(out, 2, MPI_CHAR, rank, 41, MPI_COMM_WORLD, &reused[step]);
    else MPI_Irecv(in[step], 8, MPI_CHAR, rank, 40 + step, MPI_COMM_WORLD, &reused[step]);
    if (step == 1) MPI_Recv(in[step], 8, MPI_CHAR, rank, 41, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else MPI_Send(out, 1 + step, MPI_CHAR, rank, 40 + step, MPI_COMM_WORLD);
    MPI_Request both[2] = {reused[step], step < 2 ? holding[step] : MPI_REQUEST_NULL};
    MPI_Waitall(2, both, (MPI_Status[2]){0});
}

static int take_next_step(void *step) {
    reuse_handle((int)(intptr_t)step);
    return MPI_SUCCESS;
}

static int tell_nothing(void *step, MPI_Status *status) { return (void)step, (void)status, MPI_SUCCESS; }

static int cancel_nothing(void *step, int is_complete) { return (void)step, (void)is_complete, MPI_SUCCESS; }

static void one_handle_thrice(void) {
    for (intptr_t step = 0; step < 2; step++) {
        MPI_Grequest_start(tell_nothing, take_next_step, cancel_nothing, (void *)(step + 1), &holding[step]);
        MPI_Grequest_complete(holding[step]);
    }
    reuse_handle(0);
#ifndef OPEN_MPI
    /* Open MPI keeps the handles of sends apart from those of receives. */
    CHECK(reused[0] == reused[1] && reused[1] == reused[2]);
#endif
}

static int wait_for_nobody(void *sends) {
    MPI_Request request;
    if (sends) MPI_Send_init(out, 1, MPI_CHAR, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &request);
    else MPI_Recv_init(in[1], 1, MPI_CHAR, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &request);
#ifndef OPEN_MPI
    CHECK(request == reused[0]);
#endif
    MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    return MPI_Request_free(&request);
}

/* The same, where the handle goes to a request that has nothing to count. */
static void one_handle_for_nobody(void) {
    for (intptr_t sends = 0; sends < 2; sends++) {
        MPI_Grequest_start(tell_nothing, wait_for_nobody, cancel_nothing, (void *)sends, &holding[0]);
        MPI_Grequest_complete(holding[0]);
        MPI_Irecv(in[0], 8, MPI_CHAR, rank, 0, MPI_COMM_WORLD, &reused[0]);
        MPI_Send(out, 5, MPI_CHAR, rank, 0, MPI_COMM_WORLD);
        MPI_Waitall(2, (MPI_Request[]){reused[0], holding[0]}, (MPI_Status[2]){0});
    }
}

static void deadlock(void) {
    MPI_Request requests[2];
    make_ring();
    if (rank == 0) MPI_Recv(in[0], 5, MPI_INT, next, 30, ring, MPI_STATUS_IGNORE);
    MPI_Irecv(in[0], 6, MPI_INT, MPI_ANY_SOURCE, 31, ring, &requests[0]);
    MPI_Issend(out, 7, MPI_INT, next, 32, ring, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

MAIN(argv[1] && !strcmp(argv[1], "threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, SCENARIO(send_modes),
     SCENARIO(completions), SCENARIO(many_requests), SCENARIO(exchanges), SCENARIO(persistent), SCENARIO(probes),
     SCENARIO(peeks), SCENARIO(nothing_moves), SCENARIO(truncation), SCENARIO(intercommunicator), SCENARIO(paused),
     SCENARIO(threads), SCENARIO(one_handle_thrice), SCENARIO(one_handle_for_nobody), SCENARIO(deadlock))
