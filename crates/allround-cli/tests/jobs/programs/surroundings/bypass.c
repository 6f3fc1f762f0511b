/* Objects that are freed and made through a dlopen handle, which passes any preloaded library by. */
#include "../common/check.h"
#include <dlfcn.h>

#define WORLD MPI_COMM_WORLD
#define UNSEEN(name) ((__typeof__(P##name) *)from_host("P" #name))

static void *from_host(const char *name) {
    Dl_info host;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "PMPI_Comm_rank"), &host));
    return dlsym(dlopen(host.dli_fname, RTLD_NOW | RTLD_NOLOAD), name);
}

static int count_members(MPI_Comm comm) {
    int one = 1, sum = 0;
    for (int turn = 0; turn < 3; turn++) MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm);
    return sum;
}

static void communicators(void) {
    for (int way = 0; way < 4; way++) {
        MPI_Comm comm;
        MPI_Request request;
        if (way == 0) MPI_Comm_dup(WORLD, &comm);
        if (way == 1) MPI_Comm_split(WORLD, 0, 0, &comm);
        if (way == 2) MPI_Comm_idup(WORLD, &comm, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (way == 3) UNSEEN(MPI_Comm_split)(WORLD, 0, 0, &comm);
        CHECK_EQUAL(count_members(comm), ranks);
        UNSEEN(MPI_Comm_free)(&comm);
        UNSEEN(MPI_Comm_split)(WORLD, rank == 0, 0, &comm);
        CHECK_EQUAL(count_members(comm), rank ? ranks - 1 : 1);
        UNSEEN(MPI_Comm_free)(&comm);
    }
}

static void datatypes(void) {
    for (int stride = 1; stride < 5; stride++) {
        int data[10] = {0};
        MPI_Datatype type;
        UNSEEN(MPI_Type_vector)(2, 1, stride, MPI_INT, &type), UNSEEN(MPI_Type_commit)(&type);
        for (int i = 0; i < 10 && rank == 0; i++) data[i] = 1;
        MPI_Bcast(data, 1, type, 0, WORLD);
        for (int i = 0; i < 10 && rank != 0; i++) CHECK_EQUAL(data[i], i == 0 || i == stride);
        UNSEEN(MPI_Type_free)(&type);
    }
}

/* Private memory then takes the window's addresses, which peers must no longer be referred to. */
static void windows(void) {
    enum { COUNT = 100000 };
    for (int turn = 0; turn < 3; turn++) {
        double *data;
        MPI_Win window;
        MPI_Win_allocate_shared(COUNT * sizeof *data, 1, MPI_INFO_NULL, WORLD, &data, &window);
        data[COUNT - 1] = rank ? -1 : turn;
        MPI_Bcast(data, COUNT, MPI_DOUBLE, 0, WORLD);
        UNSEEN(MPI_Win_free)(&window);
        data = zeroed(COUNT, sizeof *data), data[COUNT - 1] = rank ? -1 : 9;
        MPI_Bcast(data, COUNT, MPI_DOUBLE, 0, WORLD);
        CHECK(data[COUNT - 1] == 9);
    }
}

static void requests(void) {
    for (int turn = 0; turn < 3; turn++) {
        int got = -1;
        MPI_Request request;
        PERSISTENT(Barrier)(WORLD, MPI_INFO_NULL, &request);
        MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        UNSEEN(MPI_Request_free)(&request);
        MPI_Recv_init(&got, 1, MPI_INT, (rank + 1) % ranks, 0, WORLD, &request), MPI_Start(&request);
        MPI_Send(&turn, 1, MPI_INT, (rank + ranks - 1) % ranks, 0, WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Request_free(&request);
        CHECK_EQUAL(got, turn);
    }
}

static void extension(void) {
    int (*is_complete)(MPI_Request) = dlsym(RTLD_DEFAULT, "MPIX_Request_is_complete"), sum = 0;
    MPI_Request request;
    if (rank != 0) sleep_until("asked", 0);
    MPI_Iallreduce(&ranks, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
    CHECK(rank != 0 || !is_complete(request));
    announce("asked", rank);
    while (!is_complete(request)) usleep(100);
    CHECK_EQUAL(sum, ranks * ranks);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {SCENARIO(communicators), SCENARIO(datatypes), SCENARIO(windows),
                                                SCENARIO(requests), SCENARIO(extension)};
    (void)argc;
    start_mpi(MPI_THREAD_SINGLE);
    run_scenarios(argv, scenarios, LENGTH(scenarios));
    return UNSEEN(MPI_Finalize)();
}
