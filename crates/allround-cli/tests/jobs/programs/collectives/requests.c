/* The requests of collectives, alone and among the host's. */
#include "../common/completion.h"
#include "../common/operation.h"

#define LEFT ((rank + ranks - 1) % ranks)
#define RIGHT ((rank + 1) % ranks)

static void check_empty(const MPI_Status *status) {
    int count, cancelled;
    MPI_Get_count(status, MPI_INT, &count);
    MPI_Test_cancelled(status, &cancelled);
    CHECK(status->MPI_SOURCE == MPI_ANY_SOURCE && status->MPI_TAG == MPI_ANY_TAG && count == 0 && !cancelled);
}

/* Null and inactive requests count as complete, but are never reported as having just completed. */
static void check_nothing_active(int count, MPI_Request *requests) {
    MPI_Status *statuses = zeroed(count, sizeof *statuses);
    int *indices = zeroed(count, sizeof *indices), flag = false, index = 0, done = 0;
    MPI_Waitany(count, requests, &index, statuses);
    CHECK_EQUAL(index, MPI_UNDEFINED);
    MPI_Testany(count, requests, indices, &flag, statuses);
    CHECK(flag && indices[0] == MPI_UNDEFINED);
    MPI_Waitsome(count, requests, &done, indices, statuses);
    CHECK_EQUAL(done, MPI_UNDEFINED);
    MPI_Testsome(count, requests, (done = 0, &done), indices, statuses);
    CHECK_EQUAL(done, MPI_UNDEFINED);
    MPI_Testall(count, requests, (flag = false, &flag), statuses);
    CHECK(flag);
    MPI_Waitall(count, requests, memset(statuses, 0x55, count * sizeof *statuses));
    for (int i = 0; i < count; i++) {
        check_empty(&statuses[i]);
        MPI_Wait(&requests[i], memset(statuses, 0x55, sizeof *statuses));
        check_empty(statuses);
        MPI_Test(&requests[i], (flag = false, &flag), memset(statuses, 0x55, sizeof *statuses));
        CHECK(flag);
        check_empty(statuses);
        MPI_Request_get_status(requests[i], (flag = false, &flag), statuses);
        CHECK(flag);
    }
    free(statuses), free(indices);
}

enum { EMPTY, SMALL, RECEIVE, NEVER_STARTED, LARGE_ONE, SEND, AGAIN_SEND, AGAIN_A, AGAIN_RECEIVE, AGAIN_B, MIXED };
struct mixture { struct operation *operations[MIXED]; int received[MIXED]; };

static void check_mixed(int index, const MPI_Status *status, void *context) {
    struct mixture *mixture = context;
    int count, cancelled = false;
    if (status) MPI_Test_cancelled(status, &cancelled);
    CHECK(!cancelled);
    if (mixture->operations[index]) verify(mixture->operations[index]);
    if (index != RECEIVE && index != AGAIN_RECEIVE) return;
    CHECK_EQUAL(mixture->received[index], LEFT);
    if (status) MPI_Get_count(status, MPI_INT, &count);
    CHECK(!status || (status->MPI_SOURCE == LEFT && status->MPI_TAG == index && count == 1));
}

static void every_completion_call(void) {
    struct team world = world_team();
    struct mixture mixture = {0};
    struct operation **o = mixture.operations;
    MPI_Request requests[MIXED], before[MIXED];
    for (int i = 0; i < MIXED; i++) requests[i] = MPI_REQUEST_NULL;
    o[SMALL] = prepare(&world, plain(ALLREDUCE, NONBLOCKING, 1, 1));
    o[LARGE_ONE] = prepare(&world, plain(ALLTOALL, NONBLOCKING, 30000, 2));
    o[NEVER_STARTED] = prepare(&world, plain(BARRIER, PERSISTENT_FORM, 0, 3));
    o[AGAIN_A] = prepare(&world, plain(BCAST, PERSISTENT_FORM, 5000, 4));
    o[AGAIN_B] = prepare(&world, plain(SCAN, PERSISTENT_FORM, 3, 5));
    for (int i = 0; i < MIXED; i++)
        if (o[i] && o[i]->is.form == PERSISTENT_FORM) call(&o[i]->arguments, &requests[i]);
    MPI_Send_init(&rank, 1, MPI_INT, RIGHT, AGAIN_RECEIVE, MPI_COMM_WORLD, &requests[AGAIN_SEND]);
    MPI_Recv_init(&mixture.received[AGAIN_RECEIVE], 1, MPI_INT, LEFT, AGAIN_RECEIVE, MPI_COMM_WORLD,
                  &requests[AGAIN_RECEIVE]);
    memcpy(before, requests, sizeof before);
    check_nothing_active(MIXED, requests);

    for (int turn = 0; turn < 2 * WAYS; turn++) {
        bool active[MIXED];
        for (int i = 0; i < MIXED; i++) {
            active[i] = i != EMPTY && i != NEVER_STARTED, mixture.received[i] = -1;
            if (o[i]) fill(o[i]);
        }
        requests[SMALL] = begin(o[SMALL]);
        MPI_Irecv(&mixture.received[RECEIVE], 1, MPI_INT, MPI_ANY_SOURCE, RECEIVE, MPI_COMM_WORLD, &requests[RECEIVE]);
        if (rank % 2) MPI_Startall(MIXED - AGAIN_SEND, &requests[AGAIN_SEND]);
        else for (int i = MIXED - 1; i >= AGAIN_SEND; i--) MPI_Start(&requests[i]);
        requests[LARGE_ONE] = begin(o[LARGE_ONE]);
        MPI_Issend(&rank, 1, MPI_INT, RIGHT, RECEIVE, MPI_COMM_WORLD, &requests[SEND]);
        complete_all((turn + rank) % WAYS, turn >= WAYS, MIXED, requests, active, check_mixed, &mixture);
        CHECK(memcmp(before, requests, sizeof before) == 0, "(persistent handles stay, and the others become null)");
        check_nothing_active(MIXED, requests);
    }
    for (int i = 0; i < MIXED; i++) {
        if (requests[i] != MPI_REQUEST_NULL) MPI_Request_free(&requests[i]);
        CHECK(requests[i] == MPI_REQUEST_NULL);
        if (o[i]) finish(o[i]);
    }
}

/* Rank 0's collective cannot complete until the others are told to start it. */
static void pending_is_not_complete(void) {
    struct team world = world_team();
    for (int form = NONBLOCKING; form < FORMS; form++) {
        struct operation *o = prepare(&world, plain(ALLREDUCE, form, 1, form));
        MPI_Request requests[2], before[2];
        int flag, index, done, indices[2], received;
        if (form == PERSISTENT_FORM) call(&o->arguments, &requests[0]);
        if (rank != 0) sleep_until("tested", form);
        if (form == PERSISTENT_FORM) MPI_Start(&requests[0]);
        else call(&o->arguments, &requests[0]);
        for (int way = 0; way < 4 && rank == 0; way++) {
            MPI_Irecv(&received, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[1]);
            memcpy(before, requests, sizeof before);
            MPI_Testany(2, requests, &index, &flag, MPI_STATUS_IGNORE);
            CHECK(!flag && index == MPI_UNDEFINED);
            MPI_Testsome(2, requests, &done, indices, MPI_STATUSES_IGNORE);
            CHECK_EQUAL(done, 0);
            MPI_Send(&way, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
            MPI_Test(&requests[0], &flag, MPI_STATUS_IGNORE);
            CHECK(!flag);
            MPI_Request_get_status(requests[0], &flag, MPI_STATUS_IGNORE);
            CHECK(!flag);
            MPI_Testall(2, requests, &flag, MPI_STATUSES_IGNORE);
            CHECK(!flag && memcmp(before, requests, sizeof before) == 0, "(a failed Testall changes no request)");
            flag = false, done = way < 2;
            if (way == 0) MPI_Waitany(2, requests, indices, MPI_STATUS_IGNORE);
            while (way == 1 && !flag) MPI_Testany(2, requests, indices, &flag, MPI_STATUS_IGNORE);
            if (way == 2) MPI_Waitsome(2, requests, &done, indices, MPI_STATUSES_IGNORE);
            while (done == 0) MPI_Testsome(2, requests, &done, indices, MPI_STATUSES_IGNORE);
            CHECK(done == 1 && indices[0] == 1 && received == way && requests[1] == MPI_REQUEST_NULL);
        }
        if (rank == 0) announce("tested", form);
        complete(o, requests[0]);
    }
}

static void completes_beside_a_pending_receive(void) {
    struct team world = world_team();
    MPI_Request requests[2];
    MPI_Status status;
    int never, cancelled;
    MPI_Irecv(&never, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[0]);
    for (int turn = 0; turn < 4; turn++) {
        struct operation *o = prepare(&world, plain(ALLGATHER, NONBLOCKING + turn / 2, 20000, turn));
        int done = 1, indices[2];
        if (rank == turn % ranks) usleep(5000);
        requests[1] = begin(o);
        if (turn % 2) MPI_Waitany(2, requests, indices, &status);
        else MPI_Waitsome(2, requests, &done, indices, MPI_STATUSES_IGNORE);
        CHECK(done == 1 && indices[0] == 1);
        verify(o);
        complete(o, requests[1]);
    }
    /* That it can still be cancelled shows that no message of a collective matched it. */
    MPI_Cancel(&requests[0]);
    MPI_Wait(&requests[0], &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    barrier(MPI_COMM_WORLD);
}

static void a_host_error_reaches_its_own_status(void) {
    struct team world = world_team();
    struct operation *o = prepare(&world, plain(ALLREDUCE, NONBLOCKING, 10, 1));
    MPI_Request requests[2] = {begin(o)}, send;
    MPI_Status statuses[2] = {{.MPI_ERROR = -1}, {.MPI_ERROR = -1}};
    int two[2] = {1, 2}, one, class;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Irecv(&one, 1, MPI_INT, LEFT, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(two, 2, MPI_INT, RIGHT, 0, MPI_COMM_WORLD, &send);
    MPI_Error_class(MPI_Waitall(2, requests, statuses), &class);
    CHECK_EQUAL(class, MPI_ERR_IN_STATUS);
    MPI_Error_class(statuses[1].MPI_ERROR, &class);
    CHECK_EQUAL(class, MPI_ERR_TRUNCATE);
    CHECK_EQUAL(statuses[0].MPI_ERROR, requests[0] == MPI_REQUEST_NULL ? MPI_SUCCESS : MPI_ERR_PENDING);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    complete(o, requests[0]);
}

static void handles_survive_fortran(void) {
    struct team world = world_team();
    for (int form = NONBLOCKING; form < FORMS; form++) {
        struct operation *o = prepare(&world, plain(ALLREDUCE, form, 1000, form));
#ifdef MPI_ABI
        complete(o, MPI_Request_fromint(MPI_Request_toint(begin(o))));
#else
        complete(o, MPI_Request_f2c(MPI_Request_c2f(begin(o))));
#endif
    }
}

/* The forms that MPI 4.1 added. Polling any of them must bring the collective to its end. */
static void status_of_several(void) {
#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
    struct team world = world_team();
    for (int turn = 0; turn < 6; turn++) {
        struct operation *o = prepare(&world, plain(ALLREDUCE, NONBLOCKING + turn % 2, 100000, turn));
        MPI_Request requests[2] = {MPI_REQUEST_NULL, begin(o)};
        MPI_Status statuses[2];
        int done = 0, indices[2] = {turn / 2 == 0};
        for (; !done; sched_yield()) {
            if (turn / 2 == 0) MPI_Request_get_status_all(2, requests, &done, statuses);
            if (turn / 2 == 1) MPI_Request_get_status_any(2, requests, indices, &done, statuses);
            if (turn / 2 == 2) MPI_Request_get_status_some(2, requests, &done, indices, statuses);
        }
        CHECK(done == 1 && indices[0] == 1);
        verify(o);
        complete(o, requests[1]);
    }
#endif
}

static void verify_one(int index, const MPI_Status *status, void *operations) {
    (void)status;
    verify(((struct operation **)operations)[index]);
}

static void thousands_in_flight(void) {
    enum { COUNT = 3000 };
    static struct operation *operations[COUNT];
    static MPI_Request requests[COUNT];
    static bool active[COUNT];
    struct team ring = ring_team(MPI_COMM_WORLD);
    for (int form = NONBLOCKING; form < FORMS; form++) {
        for (int i = 0; i < COUNT; i++) {
            operations[i] = prepare(&ring, plain(i % COLLECTIVES, form, i % 101 ? i % 13 : 9000, i));
            call(&operations[i]->arguments, &requests[i]);
            active[i] = true;
        }
        for (int i = 0; i < COUNT && form == PERSISTENT_FORM; i++) MPI_Start(&requests[rank % 2 ? COUNT - 1 - i : i]);
        perform(&ring, plain(ALLREDUCE, BLOCKING, 1, 1));
        static const enum way ways[] = {WAITALL, WAIT, WAITSOME, TEST, TESTSOME};
        complete_all(ways[(rank + form) % LENGTH(ways)], false, COUNT, requests, active, verify_one, operations);
        for (int i = 0; i < COUNT; i++) complete(operations[i], requests[i]);
    }
    free_team(&ring);
}

/* Each rank starts everything while the next one is still outside MPI. */
static void starting_never_waits(void) {
    enum { COUNT = 2 * COLLECTIVES + 500 };
    static struct operation *operations[COUNT];
    static MPI_Request requests[COUNT];
    struct team ring = ring_team(MPI_COMM_WORLD);
    for (int i = 0; i < COUNT; i++) {
        enum form form = NONBLOCKING + i / COLLECTIVES % 2;
        operations[i] = prepare(&ring, plain(i % COLLECTIVES, form, i < 2 * COLLECTIVES ? 40000 : 2, i));
        if (form == PERSISTENT_FORM) call(&operations[i]->arguments, &requests[i]);
    }
    barrier(ring.comm);
    if (rank > 0) sleep_until("started", rank - 1);
    for (int i = 0; i < COUNT; i++)
        if (operations[i]->is.form == PERSISTENT_FORM) MPI_Start(&requests[i]);
        else requests[i] = begin(operations[i]);
    announce("started", rank);
    for (int i = COUNT - 1; i >= 0; i--) complete(operations[i], requests[i]);
    free_team(&ring);
}

/* The early ranks have far more to send on `held` than any channel holds, and the late rank starts none of it until
 * it has finished everything on `moving`. */
static void hold_back(const struct team *held, const struct team *moving, enum form form, int late) {
    enum { COUNT = NEIGHBOR_ALLGATHER + 300 };
    struct operation *operations[COUNT];
    MPI_Request requests[COUNT];
    for (int i = 0; i < COUNT; i++) {
        operations[i] = prepare(held, plain(i % NEIGHBOR_ALLGATHER, form, i < NEIGHBOR_ALLGATHER ? 50000 : 3, i));
        if (form == PERSISTENT_FORM) call(&operations[i]->arguments, &requests[i]);
    }
    for (int phase = 0; phase < 2; phase++) {
        for (int i = 0; i < COUNT && phase == (rank == late); i++)
            if (form == PERSISTENT_FORM) MPI_Start(&requests[i]);
            else requests[i] = begin(operations[i]);
        for (int c = 0; c < NEIGHBOR_ALLGATHER && phase == 0; c++)
            perform(moving, plain(c, c % FORMS, c % 2 ? 40000 : 1, c));
    }
    for (int i = 0; i < COUNT; i++) complete(operations[i], requests[i]);
}

static void an_unstarted_operation_blocks_no_other(void) {
    struct team world = world_team(), ends = group_team(2, (int[]){ranks - 1, 0});
    hold_back(&world, &ends, NONBLOCKING, 0);
    hold_back(&world, &world, PERSISTENT_FORM, ranks - 1);
    free_team(&ends);
}

/* Each rank shares one communicator with either neighbour, and finishes the right one before it starts the left. */
static void overlapping_pairs(void) {
    struct team pairs[MAX_RANKS];
    for (int r = 0; r < ranks; r++) pairs[r] = group_team(2, (int[]){r, (r + 1) % ranks});
    struct operation *left = prepare(&pairs[LEFT], plain(ALLREDUCE, NONBLOCKING, 400000, LEFT));
    struct operation *right = prepare(&pairs[rank], plain(ALLREDUCE, NONBLOCKING, 400000, rank));
    MPI_Request opener = rank == 0 ? begin(left) : MPI_REQUEST_NULL;
    complete(right, begin(right));
    complete(left, rank == 0 ? opener : begin(left));
    for (int r = 0; r < ranks; r++) free_team(&pairs[r]);
}

/* A root may restart many times before a slow rank has started once. */
static void restarts_run_ahead(void) {
    struct team world = world_team();
    static const enum collective collectives[] = {BCAST, GATHER, ALLREDUCE};
    for (int i = 0; i < LENGTH(collectives); i++) {
        struct operation *o = prepare(&world, plain(collectives[i], PERSISTENT_FORM, 3, 0));
        MPI_Request request;
        call(&o->arguments, &request);
        if (rank == (collectives[i] == BCAST)) usleep(20000);
        for (int turn = 0; turn < 1000; turn++) {
            fill(o);
            MPI_Start(&request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            verify(o);
        }
        complete(o, request);
    }
}

MAIN_WITH_TYPES(MPI_THREAD_SINGLE, SCENARIO(every_completion_call), SCENARIO(pending_is_not_complete),
                SCENARIO(completes_beside_a_pending_receive), SCENARIO(a_host_error_reaches_its_own_status),
                SCENARIO(handles_survive_fortran), SCENARIO(status_of_several), SCENARIO(thousands_in_flight),
                SCENARIO(starting_never_waits), SCENARIO(an_unstarted_operation_blocks_no_other),
                SCENARIO(overlapping_pairs), SCENARIO(restarts_run_ahead))
