/* Calls that must take a certain path through the engine, which counts its paths for us. */
#include "../common/check.h"

#include <dlfcn.h>

enum { TURNS = 100 };

static long count_of(const char *path) {
    long (*count)(const char *) = dlsym(RTLD_DEFAULT, "MPIX_Allround_count");
    CHECK(count);
    return count(path);
}

/* Makes the call so many times, and checks that it is worked out only at first and never leaves the fast path. */
#define CHECK_CACHED_AND_FAST(...)                                                                                     \
    do {                                                                                                               \
        long prepared = count_of("prepared"), started = count_of("started"), dataflow = count_of("dataflow");          \
        for (int turn = 0; turn < TURNS; turn++) __VA_ARGS__;                                                          \
        CHECK(count_of("started") - started == TURNS);                                                                 \
        CHECK(count_of("prepared") - prepared <= 5, "(prepared %ld times)", count_of("prepared") - prepared);          \
        CHECK(count_of("dataflow") == dataflow);                                                                       \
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
    long prepared = count_of("prepared");
    for (int turn = 0; turn < 6 * TURNS; turn++) {
        int stride = 2 + turn / TURNS % 2, data[8] = {rank, rank, rank, rank, rank, rank, rank, rank};
        MPI_Datatype inner, type;
        MPI_Type_vector(2, 1, stride, MPI_INT, &inner), MPI_Type_create_resized(inner, 0, 16, &type);
        MPI_Type_commit(&type);
        MPI_Bcast(data, 2, type, 0, MPI_COMM_WORLD);
        for (int i = 0; i < 8; i++) CHECK(data[i] == (i % 4 == 0 || i % 4 == stride ? 0 : rank));
        MPI_Type_free(&type), MPI_Type_free(&inner);
    }
    CHECK(count_of("prepared") - prepared < 3 * TURNS, "(prepared %ld times)", count_of("prepared") - prepared);
}

static void many_sizes(void) {
    char data[300];
    long prepared = 0;
    for (int turn = 0; turn < 30; turn++) {
        prepared = count_of("prepared");
        for (int bytes = 1; bytes < 300; bytes++) {
            memset(data, rank ? 0 : bytes % 100 + 1, sizeof data);
            MPI_Bcast(data, bytes, MPI_CHAR, 0, MPI_COMM_WORLD);
            CHECK(data[bytes - 1] == bytes % 100 + 1 && (rank == 0 || data[bytes] == 0));
        }
    }
    CHECK(count_of("prepared") == prepared);
}

/* One line's calls differ only in their arrays, of which each set gets its own entry. */
static void arrays_in_turns(void) {
    enum { CALLS = 4000 };
    long prepared = count_of("prepared");
    for (int turn = 0; turn < CALLS; turn++) {
        int own = turn + rank, counts[] = {1, 1}, places[] = {turn % 4, 7 - turn % 4}, all[8] = {0};
        MPI_Allgatherv(&own, 1, MPI_INT, all, counts, places, MPI_INT, MPI_COMM_WORLD);
        for (int i = 0; i < 8; i++) CHECK_EQUAL(all[i], i == places[0] ? turn : i == places[1] ? turn + 1 : 0);
    }
    CHECK(count_of("prepared") - prepared < CALLS * 2 / 3, "(prepared %ld times)", count_of("prepared") - prepared);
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
    long mapped = count_of("mapped");
    MPI_Bcast(data, BYTES, MPI_CHAR, 0, MPI_COMM_WORLD);
    CHECK(data[0] == 1 && data[BYTES - 1] == 1);
    CHECK(count_of("mapped") - mapped == (rank == 0));
    MPI_Free_mem(data), MPI_Info_free(&info);
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(small_calls), SCENARIO(a_strided_type), SCENARIO(types_for_one_call),
     SCENARIO(many_sizes), SCENARIO(arrays_in_turns), SCENARIO(shared_buffers))
