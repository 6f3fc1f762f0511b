/* Jobs that end only if collectives move while a rank is elsewhere, and the host moves while a rank is in one. */
#include "../common/completion.h"
#include "../common/operation.h"

enum { MESSAGE_BYTES = 1 << 20 };
static char message[MESSAGE_BYTES];
static int turn, window_cell;
static MPI_Win window;
static MPI_Comm inter;
static MPI_File file;

/* Each of these holds rank 0 until rank 1 has called it too. */

static void send_to_0(void) {
    if (rank == 1) MPI_Send(&turn, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
}

static void in_recv(void) {
    send_to_0();
    if (rank == 0) MPI_Recv(message, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void in_probe(void) {
    if (rank == 0) MPI_Probe(1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    in_recv();
}

static void in_iprobe(void) {
    for (int flag = rank != 0; !flag; sched_yield()) MPI_Iprobe(1, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
    in_recv();
}

static void in_mprobe(void) {
    MPI_Message matched;
    send_to_0();
    if (rank != 0) return;
    MPI_Mprobe(1, 0, MPI_COMM_WORLD, &matched, MPI_STATUS_IGNORE);
    MPI_Mrecv(message, 1, MPI_INT, &matched, MPI_STATUS_IGNORE);
}

static void in_wait(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    send_to_0();
    if (rank == 0) MPI_Irecv(message, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void in_ssend(void) {
    if (rank == 0) MPI_Ssend(message, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    if (rank == 1) MPI_Recv(message, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void in_comm_dup(void) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_free(&comm);
}

static void in_host_collective(void) {
    MPI_Bcast(message, 1, MPI_INT, rank == 1 ? MPI_ROOT : rank % 2 ? MPI_PROC_NULL : 0, inter);
}

static void in_win_fence(void) {
    MPI_Win_fence(0, window);
    if (rank == 1) MPI_Put(&turn, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
}

/* Rank 1 has held the lock since before the collective. */
static void in_win_lock(void) {
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        MPI_Get(message, 1, MPI_INT, 1, 0, 1, MPI_INT, window);
    }
    if (rank < 2) MPI_Win_unlock(1, window);
}

static void in_file_io(void) {
    MPI_File_write_ordered(file, &turn, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_write_at_all(file, 4096 + 4 * rank, &turn, 1, MPI_INT, MPI_STATUS_IGNORE);
}

static void in_our_barrier(void) { barrier(MPI_COMM_WORLD); }

static void asleep(void) {
    if (rank == 1) announce("finished", turn);
    if (rank == 0) sleep_until("finished", turn);
}

/* Rank 0 starts the collective and goes elsewhere. The others join it there only once they have completed. */
static void while_elsewhere(void (*elsewhere)(void), struct recipe recipe) {
    struct team world = world_team();
    struct operation *o = prepare(&world, recipe);
    if (elsewhere == in_win_lock) {
        if (rank == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        barrier(MPI_COMM_WORLD);
    }
    /* Whoever comes late, the other side has gone to sleep. */
    if (++turn % 3 == (rank != 0)) usleep(5000);
    MPI_Request request = begin(o);
    if (rank == 0) elsewhere();
    complete(o, request);
    if (rank != 0) elsewhere();
    barrier(MPI_COMM_WORLD);
}

static void in_each_host_call(enum kind kind, enum op op) {
    static const struct scenario places[] = {
        SCENARIO(in_recv),     SCENARIO(in_probe),     SCENARIO(in_iprobe),          SCENARIO(in_mprobe),
        SCENARIO(in_wait),     SCENARIO(in_ssend),     SCENARIO(in_host_collective), SCENARIO(in_comm_dup),
        SCENARIO(in_win_lock), SCENARIO(in_win_fence), SCENARIO(in_file_io),         SCENARIO(in_our_barrier)};
    inter = even_odd_intercommunicator();
    MPI_Win_create(&window_cell, sizeof window_cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    CHECK_EQUAL(MPI_File_open(MPI_COMM_WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file), 0);
    for (int i = 0; i < LENGTH(places); i++) {
#ifndef OPEN_MPI
        /* While MPICH waits for a window's lock it advances nothing, neither its own collectives nor its hook. */
        if (places[i].run == in_win_lock && (is_user_op(op) || getenv("SPANS_NODES"))) continue;
#endif
        sprintf(doing, "%s", places[i].name);
        while_elsewhere(places[i].run, (struct recipe){ALLREDUCE, NONBLOCKING + i % 2, kind, op, 1, 0, false, i});
        while_elsewhere(places[i].run,
                        (struct recipe){ALLREDUCE, PERSISTENT_FORM - i % 2, kind, op, 200001, 0, true, i});
    }
    MPI_File_close(&file);
    MPI_Win_free(&window);
    MPI_Comm_free(&inter);
}

static void predefined_op_moves_inside_the_host(void) { in_each_host_call(DOUBLE, SUM); }
static void user_op_moves_inside_the_host(void) { in_each_host_call(AFFINE, COMPOSE); }

static void collectives_move_while_a_rank_sleeps(void) {
    for (int c = 0; c < NEIGHBOR_ALLGATHER; c++)
        for (int root = 0; root < 2; root++) {
            while_elsewhere(asleep, plain(c, NONBLOCKING + root, 1, MAX_RANKS * c + root));
            while_elsewhere(asleep, plain(c, PERSISTENT_FORM - root, 60000, MAX_RANKS * c + root));
        }
}

/* Nobody waits inside MPI, so no peer can ask for help: the last rank only tests. */
static void collectives_move_for_a_peer_that_polls(void) {
    struct team world = world_team();
    for (long items = 1; items < 1000000; items *= 500) {
        struct operation *o = prepare(&world, plain(ALLREDUCE, NONBLOCKING, items, items));
        if (rank == ranks - 1) usleep(5000);
        MPI_Request request = begin(o);
        for (int flag = rank != ranks - 1; !flag; sched_yield()) MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
        if (rank == ranks - 1) announce("polled", items);
        sleep_until("polled", items);
        complete(o, request);
    }
}

/* Hundreds of small messages are queued behind a full channel when their sender leaves MPI. */
static void a_backlog_drains_while_its_sender_sleeps(void) {
    enum { COUNT = 2000 };
    static struct operation *operations[COUNT];
    static MPI_Request requests[COUNT];
    struct team world = world_team();
    if (rank != 0) sleep_until("queued", 0);
    for (int i = 0; i < COUNT; i++)
        requests[i] = begin(operations[i] = prepare(&world, plain(BCAST, NONBLOCKING, 20, MAX_RANKS * i)));
    if (rank == 0) announce("queued", 0);
    for (int r = 1; r < ranks && rank == 0; r++) sleep_until("drained", r);
    for (int i = 0; i < COUNT; i++) complete(operations[i], requests[i]);
    announce("drained", rank);
}

/* A blocking call that has returned owes its peers nothing more. */
static void a_finished_sender_may_sleep(void) {
    struct team world = world_team();
    for (long items = 1; items < 1000000; items *= 500)
        for (int c = 0; c < NEIGHBOR_ALLGATHER; c++) {
            if (rank != 0) usleep(1000);
            perform(&world, plain(c, BLOCKING, items / (c > BCAST ? 4 : 1) + 1, MAX_RANKS * ++turn));
            asleep();
        }
}

/* Each of these lets rank 1 go on only if rank 0's host makes progress. They return rank 0's request. */

static MPI_Request peer_sends(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Irecv(message, MESSAGE_BYTES, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
    if (rank == 1) MPI_Ssend(message, MESSAGE_BYTES, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
    return request;
}

static MPI_Request peer_receives(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Isend(message, MESSAGE_BYTES / 2, datatypes[UINT8][SPACED], 1, 0, MPI_COMM_WORLD, &request);
    if (rank == 1) MPI_Recv(message, MESSAGE_BYTES / 2, MPI_UINT8_T, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return request;
}

static MPI_Request peer_accumulates(void) {
    if (rank != 1) return MPI_REQUEST_NULL;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Accumulate(&rank, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
    MPI_Win_unlock(0, window);
    return MPI_REQUEST_NULL;
}

static MPI_Request peer_finishes_a_host_collective(void) {
    MPI_Request request;
    MPI_Ibcast(message, MESSAGE_BYTES, MPI_CHAR, rank == 0 ? MPI_ROOT : rank % 2 ? 0 : MPI_PROC_NULL, inter, &request);
    if (rank != 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
    return request;
}

static void ignore(int index, const MPI_Status *status, void *context) { (void)index, (void)status, (void)context; }

static void the_host_moves_inside_a_collective(void) {
    static MPI_Request (*const needs[])(void) = {peer_sends, peer_receives, peer_accumulates,
                                                 peer_finishes_a_host_collective};
    struct team world = world_team();
    inter = even_odd_intercommunicator();
    MPI_Win_create(&window_cell, sizeof window_cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int need = 0; need < LENGTH(needs); need++)
        for (int way = 0; way <= WAYS; way++) {
            sprintf(doing, "need %d, way %d", need, way);
            struct operation *o = prepare(&world, plain(ALLREDUCE, way == WAYS ? BLOCKING : NONBLOCKING, 1, way));
            /* Long enough for rank 0 to have stopped spinning. */
            if (rank == 1) usleep(way == WAYS ? 30000 : 2000);
            MPI_Request host = needs[need](), ours = begin(o);
            if (way < WAYS) complete_all(way, true, 1, &ours, (bool[]){true}, ignore, NULL);
            complete(o, ours);
            MPI_Wait(&host, MPI_STATUS_IGNORE);
        }
    MPI_Win_free(&window);
    MPI_Comm_free(&inter);
}

/* MPICH advances a collective file request only while that very request is tested. */
static void file_requests_move_beside_ours(void) {
    enum { PIECES = 5000 };
    static int data[PIECES];
    MPI_File file;
    MPI_Datatype striped;
    MPI_Type_create_resized(MPI_INT, 0, ranks * sizeof(int), &striped), MPI_Type_commit(&striped);
    MPI_File_open(MPI_COMM_WORLD, "striped", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_set_view(file, rank * sizeof(int), MPI_INT, striped, "native", MPI_INFO_NULL);
    for (int polls = 0; polls < 2; polls++) {
        MPI_Request requests[2];
        MPI_Status statuses[2] = {{.MPI_ERROR = -1}, {.MPI_ERROR = -1}};
        MPI_File_iwrite_all(file, data, PIECES, MPI_INT, &requests[0]);
        if (rank != 0) MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        call(&(struct arguments){.collective = BARRIER, .form = NONBLOCKING, .comm = MPI_COMM_WORLD}, &requests[1]);
        for (int done = 0; polls && !done;) MPI_Testall(2, requests, &done, statuses);
        if (!polls) MPI_Waitall(2, requests, statuses);
        CHECK(requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
        CHECK(polls || statuses[1].MPI_ERROR == MPI_SUCCESS);
    }
    MPI_File_close(&file), MPI_Type_free(&striped);
}

/* The wake-ups of the engine's own thread. */
static long background_switches(void) {
    char command[200];
    long switches = -1;
    sprintf(command, "cd /proc/%d/task && grep -h ^voluntary $(grep -lx allround */comm | sed s/comm/status/)", getpid());
    FILE *output = popen(command, "r");
    CHECK(fscanf(output, "voluntary_ctxt_switches: %ld", &switches) == 1 && pclose(output) == 0);
    return switches;
}

static void an_idle_engine_is_never_woken(void) {
    struct team world = world_team();
    perform(&world, plain(ALLREDUCE, NONBLOCKING, 200000, 1));
    usleep(300000);
    long before = background_switches();
    for (int turn = 0; turn < 100; turn++) usleep(2000);
    CHECK(before > 0);
    CHECK_EQUAL(background_switches(), before);
}

MAIN_WITH_TYPES(getenv("THREAD_MULTIPLE") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
                SCENARIO(predefined_op_moves_inside_the_host), SCENARIO(user_op_moves_inside_the_host),
                SCENARIO(collectives_move_while_a_rank_sleeps), SCENARIO(collectives_move_for_a_peer_that_polls),
                SCENARIO(a_backlog_drains_while_its_sender_sleeps), SCENARIO(a_finished_sender_may_sleep),
                SCENARIO(the_host_moves_inside_a_collective), SCENARIO(file_requests_move_beside_ours),
                SCENARIO(an_idle_engine_is_never_woken))
