/* Calls that must take a certain path through the engine, which counts its paths for us. */
#include "../common/engine.h"

enum { TURNS = 100 };

/* Makes the call so many times, and checks that it is worked out only at first and never leaves the fast path. */
#define CHECK_CACHED_AND_FAST(...)                                                                                     \
    do {                                                                                                               \
        long prepared = engine_count("prepared"), started = engine_count("started"), dataflow = engine_count("dataflow");\
        for (int turn = 0; turn < TURNS; turn++) __VA_ARGS__;                                                          \
        CHECK(engine_count("started") - started == TURNS);                                                             \
        CHECK(engine_count("prepared") - prepared <= 5, "(prepared %ld times)", engine_count("prepared") - prepared);  \
        CHECK(engine_count("dataflow") == dataflow);                                                                   \
    } while (0)

static void small_calls(void) {
    int own = rank + 1, sum = 0, all[2], ones[2] = {1, 1}, places[2] = {1, 0};
    CHECK_CACHED_AND_FAST(MPI_Barrier(MPI_COMM_WORLD));
    CHECK_CACHED_AND_FAST(MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
    CHECK(sum == 3);
    CHECK_CACHED_AND_FAST(MPI_Allgatherv(&own, 1, MPI_INT, all, ones, places, MPI_INT, MPI_COMM_WORLD));
    CHECK(all[0] == 2 && all[1] == 1);
    MPI_Request request;
    CHECK_CACHED_AND_FAST(
        (MPI_Iallreduce(&own, &sum, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE)));
    CHECK(sum == 2);
}

/* Their calls share one entry of the cache. */
static void many_sites(void) {
#define SCAN (own++, MPI_Scan(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD), sum == (rank + 1) * own)
    long prepared = engine_count("prepared");
    int own = 0, sum;
    for (int turn = 0; turn < TURNS; turn++) {
        CHECK(SCAN);
        CHECK(SCAN);
        CHECK(SCAN);
        CHECK(SCAN);
    }
    CHECK(engine_count("prepared") - prepared <= 5, "(prepared %ld times)", engine_count("prepared") - prepared);
}

static void a_strided_type(void) {
    int data[4] = {rank, rank, rank, rank};
    MPI_Datatype type;
    MPI_Type_vector(2, 1, 2, MPI_INT, &type), MPI_Type_commit(&type);
    CHECK_CACHED_AND_FAST(MPI_Allgather(MPI_IN_PLACE, 0, type, (int[6]){0}, 1, type, MPI_COMM_WORLD));
    MPI_Bcast(data, 1, type, 0, MPI_COMM_WORLD);
    CHECK(data[0] == 0 && data[1] == rank && data[2] == 0);
    MPI_Type_free(&type);
}

/* A type that is made for each call is known by its recipe, and one with another recipe is not taken for it. */
static void types_for_one_call(void) {
    long prepared = engine_count("prepared");
    for (int turn = 0; turn < 6 * TURNS; turn++) {
        int stride = 2 + turn / TURNS % 2, data[8] = {rank, rank, rank, rank, rank, rank, rank, rank};
        MPI_Datatype inner, type;
        MPI_Type_vector(2, 1, stride, MPI_INT, &inner), MPI_Type_create_resized(inner, 0, 16, &type);
        MPI_Type_commit(&type);
        MPI_Bcast(data, 2, type, 0, MPI_COMM_WORLD);
        for (int i = 0; i < 8; i++) CHECK(data[i] == (i % 4 == 0 || i % 4 == stride ? 0 : rank));
        MPI_Type_free(&type), MPI_Type_free(&inner);
    }
    CHECK(engine_count("prepared") - prepared < 3 * TURNS, "(prepared %ld times)", engine_count("prepared") - prepared);
}

static void many_sizes(void) {
    char data[300];
    long prepared = 0;
    for (int turn = 0; turn < 30; turn++) {
        prepared = engine_count("prepared");
        for (int bytes = 1; bytes < 300; bytes++) {
            memset(data, rank ? 0 : bytes % 100 + 1, sizeof data);
            MPI_Bcast(data, bytes, MPI_CHAR, 0, MPI_COMM_WORLD);
            CHECK(data[bytes - 1] == bytes % 100 + 1 && (rank == 0 || data[bytes] == 0));
        }
    }
    CHECK(engine_count("prepared") == prepared);
}

/* One line's calls differ only in their arrays, of which each set gets its own entry. */
static void arrays_in_turns(void) {
    enum { CALLS = 4000 };
    long prepared = engine_count("prepared");
    for (int turn = 0; turn < CALLS; turn++) {
        int own = turn + rank, counts[] = {1, 1}, places[] = {turn % 4, 7 - turn % 4}, all[8] = {0};
        MPI_Allgatherv(&own, 1, MPI_INT, all, counts, places, MPI_INT, MPI_COMM_WORLD);
        for (int i = 0; i < 8; i++) CHECK_EQUAL(all[i], i == places[0] ? turn : i == places[1] ? turn + 1 : 0);
    }
    CHECK(engine_count("prepared") - prepared < CALLS * 2 / 3, "(prepared %ld times)", engine_count("prepared") - prepared);
}

static void add(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((int *)right)[i] += ((int *)left)[i];
}

/* They are cached and stay on the fast path, and the op outlasts its free. */
static void many_requests_with_a_user_op(void) {
    enum { CALLS = 2000 };
    static int own[CALLS], sums[CALLS];
    static MPI_Request requests[CALLS];
    MPI_Op op;
    MPI_Op_create(add, 1, &op);
    long prepared = engine_count("prepared"), dataflow = engine_count("dataflow");
    if (rank == 1) sleep_until("freed", 0);
    for (int i = 0; i < CALLS; i++) own[i] = i + rank, MPI_Iallreduce(own + i, sums + i, 1, MPI_INT, op, MPI_COMM_WORLD, requests + i);
    MPI_Op_free(&op);
    if (rank == 0) announce("freed", 0);
    MPI_Waitall(CALLS, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < CALLS; i++) CHECK_EQUAL(sums[i], 2 * i + 1);
    CHECK_EQUAL(engine_count("dataflow"), dataflow);
    CHECK(engine_count("prepared") - prepared <= 5, "(prepared %ld times)", engine_count("prepared") - prepared);
}

/* Each rank's oldest calls are its peer's newest, and then none of them can move until a later call has ended. */
static void many_large_requests(void) {
    enum { CALLS = 100, COUNT = 20000 };
    static int data[CALLS + 1][COUNT];
    MPI_Comm comms[CALLS];
    MPI_Request requests[CALLS];
    for (int i = 0; i < CALLS; i++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (int is_held_up = 0; is_held_up < 2; is_held_up++) {
        for (int i = 0; i <= CALLS; i++)
            for (int at = 0; at < COUNT; at++) data[i][at] = i + at + rank;
        if (is_held_up && rank == 1) MPI_Allreduce(MPI_IN_PLACE, data[CALLS], COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        for (int turn = 0; turn < CALLS; turn++) {
            int i = rank ? CALLS - 1 - turn : turn;
            MPI_Iallreduce(MPI_IN_PLACE, data[i], COUNT, MPI_INT, MPI_SUM, comms[i], &requests[i]);
        }
        if (!is_held_up || rank == 0) MPI_Allreduce(MPI_IN_PLACE, data[CALLS], COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        for (int is_done = 0; !is_done;) MPI_Testall(CALLS, requests, &is_done, MPI_STATUSES_IGNORE);
        for (int i = 0; i <= CALLS; i++)
            for (int at = 0; at < COUNT; at++) CHECK_EQUAL(data[i][at], 2 * (i + at) + 1);
    }
    for (int i = 0; i < CALLS; i++) MPI_Comm_free(&comms[i]);
}

/* A start is recorded once, whether its first request is the engine's, the host's, one without data or none. */
static void persistent_starts(void) {
    int own = 0, sum = 0, ignored = 0;
    MPI_Request requests[3];
    PERSISTENT(Allreduce)(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Recv_init(&ignored, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &requests[1]);
    PERSISTENT(Bcast)(&ignored, 0, MPI_INT, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[2]);
    for (int turn = 0; turn < TURNS; turn++) {
        int singly = turn % 4;
        own = turn + rank;
        for (int i = 0; i < singly; i++) MPI_Start(&requests[i]);
        MPI_Startall(3 - singly, &requests[singly]);
        for (int i = 0; i < 3; i++) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK_EQUAL(sum, 2 * turn + 1);
    }
    for (int i = 0; i < 3; i++) MPI_Request_free(&requests[i]);
}

/* The sender counts a stream's protocol. */
static void shared_buffers(void) {
    enum { BYTES = 1 << 20 };
    MPI_Info info;
    MPI_Info_create(&info), MPI_Info_set(info, "allround_shared", "true");
    char *data;
    MPI_Alloc_mem(BYTES, info, &data);
    memset(data, rank + 1, BYTES);
    /* A rank maps its peers' buffers only once it has one of its own. */
    MPI_Barrier(MPI_COMM_WORLD);
    long mapped = engine_count("mapped");
    MPI_Bcast(data, BYTES, MPI_CHAR, 0, MPI_COMM_WORLD);
    CHECK(data[0] == 1 && data[BYTES - 1] == 1);
    CHECK(engine_count("mapped") - mapped == (rank == 0));
    MPI_Free_mem(data), MPI_Info_free(&info);
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(small_calls), SCENARIO(many_sites), SCENARIO(a_strided_type), SCENARIO(types_for_one_call),
     SCENARIO(many_sizes), SCENARIO(arrays_in_turns), SCENARIO(many_requests_with_a_user_op),
     SCENARIO(many_large_requests), SCENARIO(persistent_starts), SCENARIO(shared_buffers))
