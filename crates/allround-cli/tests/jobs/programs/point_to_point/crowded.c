/* The program's own waits mean the same when they yield. Rank 0 prints whether its wait for a message did. */
#include "../common/check.h"
#include <dlfcn.h>
#include <sys/syscall.h>

#define LEFT ((rank + ranks - 1) % ranks)
#define RIGHT ((rank + 1) % ranks)

#ifdef OPEN_MPI
#define YIELDER ""
#else
#define YIELDER "liballround"
#endif

enum { LONG = 300000 };
static long yields;
static bool is_counting;

/* Takes the place of the C library's. Some builds of MPICH yield by themselves, which does not count. */
int sched_yield(void) {
    Dl_info caller;
    if (is_counting && dladdr(__builtin_return_address(0), &caller))
        yields += strstr(caller.dli_fname, YIELDER) != NULL;
    return syscall(SYS_sched_yield);
}

static void check_status(const MPI_Status *status, int source, int tag, int count) {
    int found;
    MPI_Get_count(status, MPI_INT, &found);
    CHECK(status->MPI_SOURCE == source && status->MPI_TAG == tag && found == count);
}

static void a_long_wait(void) {
    int word = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) sleep_until("waiting", 0), usleep(800000), MPI_Send(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    if (rank != 0) return;
    announce("waiting", 0), is_counting = true;
    MPI_Recv(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    is_counting = false;
    puts(yields ? "it yielded" : "it spun");
}

static void sends_and_receives(void) {
    int *out = zeroed(LONG, sizeof(int)), *in = zeroed(LONG, sizeof(int));
    MPI_Status status;
    for (int count = 1; count <= LONG; count += LONG - 1) {
        out[count - 1] = rank;
        MPI_Sendrecv(out, count, MPI_INT, RIGHT, 1, in, LONG, MPI_INT, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &status);
        check_status(&status, LEFT, 1, count);
        CHECK_EQUAL(in[count - 1], LEFT);
        MPI_Sendrecv_replace(out, count, MPI_INT, LEFT, 2, RIGHT, 2, MPI_COMM_WORLD, &status);
        check_status(&status, RIGHT, 2, count);
        CHECK_EQUAL(out[count - 1], RIGHT);
        for (int way = 0; way < 4; way++) {
            MPI_Message message;
            if (rank == 0) (way % 2 ? MPI_Ssend : MPI_Send)(out, count, MPI_INT, RIGHT, 3, MPI_COMM_WORLD);
            if (way == 2) MPI_Probe(LEFT, 3, MPI_COMM_WORLD, &status), check_status(&status, LEFT, 3, count);
            if (way == 3) MPI_Mprobe(LEFT, 3, MPI_COMM_WORLD, &message, &status), MPI_Mrecv(in, count, MPI_INT, &message, &status);
            else MPI_Recv(in, LONG, MPI_INT, LEFT, 3, MPI_COMM_WORLD, &status);
            check_status(&status, LEFT, 3, count);
            if (rank != 0) MPI_Send(in, count, MPI_INT, RIGHT, 3, MPI_COMM_WORLD);
            CHECK_EQUAL(in[count - 1], 1 % ranks);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Recv(in, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &status), check_status(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    MPI_Sendrecv(out, 1, MPI_INT, MPI_PROC_NULL, 0, in, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &status);
    check_status(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    free(out), free(in);
}

static int errors_handled;

static void count_error(MPI_Comm *comm, int *code, ...) { (void)comm, (void)code, errors_handled++; }

static void check_error(int code, int wanted) {
    int class;
    MPI_Error_class(code, &class);
    CHECK_EQUAL(errors_handled, 1);
    CHECK(class == wanted || code == MPI_SUCCESS, "(class %d)", class);
    errors_handled = 0;
}

/* The world's handler would end the job. */
static void errors_reach_the_communicators_handler(void) {
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Request request;
    int out[2] = {0}, in[2];
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_errhandler(count_error, &handler), MPI_Comm_set_errhandler(comm, handler);
    check_error(MPI_Send(out, 1, MPI_INT, ranks, 0, comm), MPI_ERR_RANK);
    check_error(MPI_Recv(in, -1, MPI_INT, LEFT, 0, comm, MPI_STATUS_IGNORE), MPI_ERR_COUNT);
    check_error(MPI_Sendrecv(out, -1, MPI_INT, RIGHT, 1, in, 1, MPI_INT, LEFT, 1, comm, MPI_STATUS_IGNORE), MPI_ERR_COUNT);
    MPI_Isend(out, 2, MPI_INT, RIGHT, 2, comm, &request);
    check_error(MPI_Recv(in, 1, MPI_INT, LEFT, 2, comm, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm), MPI_Errhandler_free(&handler);
}

static void partitioned_requests(void) {
#if MPI_VERSION >= 4 && !defined(I_MPI_VERSION)
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int out = rank, in = -1;
    MPI_Psend_init(&out, 1, 1, MPI_INT, RIGHT, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(&in, 1, 1, MPI_INT, LEFT, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[1]);
    for (int turn = 0; turn < 2; turn++, in = -1) {
        MPI_Startall(2, requests), MPI_Pready(0, requests[0]), MPI_Waitall(2, requests, statuses);
        CHECK_EQUAL(in, LEFT);
    }
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
#endif
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(a_long_wait), SCENARIO(sends_and_receives),
     SCENARIO(errors_reach_the_communicators_handler), SCENARIO(partitioned_requests))
