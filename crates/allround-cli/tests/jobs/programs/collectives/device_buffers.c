/* Collectives on the device memory of mock_gpu.c, which MOCK_GPU names and is loaded only after MPI has started. */
#include "../common/engine.h"
#include <dlfcn.h>
#include <fcntl.h>

/* These two replace the system's and the host's: rank 0 alone sees a GPU, and the host says what the test wants. */
int access(const char *path, int mode) {
    const char *own_rank = getenv("OMPI_COMM_WORLD_RANK") ?: getenv("PMI_RANK");
    return strcmp(path, "/dev/nvidiactl") ? faccessat(AT_FDCWD, path, mode, 0) : strcmp(own_rank, "0") ? -1 : 0;
}

int MPIX_Query_cuda_support(void) { return getenv("HOST_IS_GPU_AWARE") != NULL; }

enum { COUNT = 30000 };
static void *(*allocate)(size_t, bool);
static void (*copy)(void *, const void *, size_t);
static bool (*undisturbed)(void);

static void load_runtime(void) {
    int one = 1, sum;
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQUAL(sum, ranks);
    void *library = dlopen(getenv("MOCK_GPU"), RTLD_NOW | RTLD_LOCAL);
    CHECK(library, "%s", dlerror());
    allocate = dlsym(library, "mock_allocate"), copy = dlsym(library, "mock_copy");
    undisturbed = dlsym(library, "mock_undisturbed");
}

static void set(int *buffer, int count, int first, int step) {
    for (int i = 0; i < count; i++) copy(buffer + i, &(int){first + i * step}, sizeof(int));
}

static int get(const int *address) {
    int value;
    return copy(&value, address, sizeof value), value;
}

/* On the device for rank 0, and in ordinary memory for the others. */
static int *numbers(int count, int first, int step) {
    static bool pooled;
    int *buffer = rank ? zeroed(count, sizeof(int)) : allocate(count * sizeof(int), pooled = !pooled);
    return set(buffer, count, first, step), buffer;
}

static void expect(const int *buffer, int count, int first, int step) {
    for (int i = 0; i < count; i++) CHECK_EQUAL(get(buffer + i), first + i * step);
    CHECK(undisturbed());
}

static void blocking(void) {
    for (int count = 1; count <= COUNT; count *= COUNT) {
        int *in = numbers(count, 1, 1), *out = numbers(count, 0, 0);
        MPI_Allreduce(in, out, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        expect(out, count, ranks, ranks);
        MPI_Allreduce(MPI_IN_PLACE, in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        expect(in, count, ranks, ranks);
    }
}

static void holes_and_absolute_addresses(void) {
    int *data = numbers(100, 1000 * rank, 1), local = rank;
    MPI_Aint places[2];
    MPI_Datatype alternate, both;
    MPI_Type_vector(50, 1, 2, MPI_INT, &alternate), MPI_Type_commit(&alternate);
    MPI_Bcast(data, 1, alternate, 1, MPI_COMM_WORLD);
    for (int i = 0; i < 100; i++) CHECK_EQUAL(get(data + i), i + 1000 * (i % 2 ? rank : 1));

    MPI_Get_address(&local, &places[0]), MPI_Get_address(data + 1, &places[1]);
    MPI_Type_create_struct(2, (int[]){1, 1}, places, (MPI_Datatype[]){MPI_INT, alternate}, &both), MPI_Type_commit(&both);
    MPI_Bcast(MPI_BOTTOM, 1, both, 0, MPI_COMM_WORLD);
    for (int i = 0; i < 100; i++) CHECK_EQUAL(get(data + i), i + (i % 2 ? 0 : 1000));
    CHECK_EQUAL(get(&local), 0);
    MPI_Type_free(&alternate), MPI_Type_free(&both);
}

static void blocks(void) {
    int *counts = zeroed(ranks, sizeof(int)), *places = zeroed(ranks, sizeof(int)), *all = numbers(3 * ranks, -1, 0);
    for (int r = 0; r < ranks; r++) counts[r] = 2, places[r] = 3 * r;
    MPI_Allgatherv(numbers(2, 10 * rank, 1), 2, MPI_INT, all, counts, places, MPI_INT, MPI_COMM_WORLD);
    for (int r = 0; r < ranks; r++) expect(all + 3 * r, 2, 10 * r, 1), expect(all + 3 * r + 2, 1, -1, 0);
}

static void nonblocking(void) {
    int *in = numbers(COUNT, 1, 1), *out = numbers(COUNT, 0, 0), done = 0;
    MPI_Request request;
    MPI_Iallreduce(in, out, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    while (!done) MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE);
    expect(out, COUNT, ranks, ranks);
    set(out, COUNT, 0, 0);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(out, COUNT, 0, 0);
}

static void persistent(void) {
    int *in = numbers(COUNT, 0, 0), *out = numbers(COUNT, 0, 0);
    MPI_Request request;
    PERSISTENT(Allreduce)(in, out, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    for (int turn = 1; turn <= 3; turn++) {
        set(in, COUNT, turn, 1);
        MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect(out, COUNT, turn * ranks, ranks);
    }
    MPI_Request_free(&request);
}

static void sum(int *in, int *out, int first) {
    MPI_Allreduce(in, out, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    expect(out, 2, first * ranks, ranks);
}

static void maximum_by_request(int *in, int *out, int first) {
    MPI_Request request;
    MPI_Iallreduce(in, out, 2, MPI_INT, MPI_MAX, MPI_COMM_WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(out, 2, first, 1);
}

static void gather_in_reverse(int *in, int *out, int first) {
    MPI_Allgatherv(in, 1, MPI_INT, out, (int[]){1, 1}, (int[]){1, 0}, MPI_INT, MPI_COMM_WORLD);
    expect(out, 2, first, 0);
}

/* A call on ordinary memory of any kind is cached, and the same call on the device still gets its copies. */
static void mixed_memory(void) {
    static int in_data[4];
    int on_stack[4], *ordinary[] = {in_data, on_stack, zeroed(4, sizeof(int)), zeroed(1 << 24, sizeof(int))};
    void (*calls[])(int *, int *, int) = {sum, maximum_by_request, gather_in_reverse};
    for (int kind = 0; kind < 3; kind++) {
        long prepared = engine_count("prepared");
        for (int turn = 0; turn < 64; turn++) {
            int on_device = turn < 48 ? 0 : turn % 4;
            int *in = on_device & 1 ? numbers(2, 0, 0) : ordinary[turn % 4];
            int *out = on_device & 2 ? numbers(2, 0, 0) : ordinary[turn / 4 % 4] + 2;
            set(in, 2, turn, 1), calls[kind](in, out, turn);
            CHECK(turn >= 48 || engine_count("prepared") - prepared <= 5);
        }
    }
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(load_runtime), SCENARIO(blocking), SCENARIO(holes_and_absolute_addresses), SCENARIO(blocks),
     SCENARIO(nonblocking), SCENARIO(persistent), SCENARIO(mixed_memory))
