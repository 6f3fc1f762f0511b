/* Calls that come again and again from one line, while what their arguments mean changes. It runs on three ranks. */
#include "../common/check.h"

#include <limits.h>

enum { REPEATS = 10, ROOM = 8 };

static int in[ROOM], out[ROOM];

static __attribute__((noinline)) void pass_on(MPI_Comm comm, MPI_Datatype type, int tag) {
    int own;
    MPI_Request requests[2];
    MPI_Comm_rank(comm, &own);
    for (int i = 0; i < REPEATS; i++) {
        MPI_Irecv(in, ROOM, MPI_INT, (own + ranks - 1) % ranks, tag, comm, &requests[0]);
        MPI_Isend(out, 1, type, (own + 1) % ranks, tag, comm, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
}

/* No collective has seen these types. The last has a hole. */
static void rarer_predefined_types(void) {
    MPI_Datatype types[] = {MPI_UINT64_T, MPI_WCHAR, MPI_C_DOUBLE_COMPLEX, MPI_SHORT_INT};
    for (int tag = 0; tag < LENGTH(types); tag++)
        for (int i = 0; i < REPEATS; i++)
            MPI_Sendrecv(out, i % 3, types[tag], rank, tag, in, 2, types[tag], rank, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* The host gives each new object the handle of the last. Every other communicator runs backwards. */
static void handles_with_new_meanings(void) {
    for (volatile int turn = 0; turn < 4; turn++) {
        MPI_Comm comm;
        MPI_Comm_split(MPI_COMM_WORLD, 0, turn % 2 ? -rank : rank, &comm);
        pass_on(comm, MPI_INT, 1);
        MPI_Comm_free(&comm);
    }
    for (volatile int length = 1; length <= ROOM; length *= 2) {
        MPI_Datatype type;
        MPI_Type_contiguous(length, MPI_INT, &type), MPI_Type_commit(&type);
        pass_on(MPI_COMM_WORLD, type, 2);
        MPI_Type_free(&type);
    }
    for (volatile int turn = 0; turn < 4; turn++) {
        int own, *base;
        MPI_Comm comm;
        MPI_Win window;
        MPI_Comm_split(MPI_COMM_WORLD, 0, turn % 2 ? -rank : rank, &comm), MPI_Comm_rank(comm, &own);
        MPI_Win_allocate(sizeof in, sizeof *in, MPI_INFO_NULL, comm, &base, &window);
        MPI_Win_fence(0, window);
        for (int i = 0; i < REPEATS; i++) MPI_Put(out, 1, MPI_INT, (own + 1) % ranks, 0, 1, MPI_INT, window);
        MPI_Win_fence(0, window);
        MPI_Win_free(&window), MPI_Comm_free(&comm);
    }
}

/* Each line gets every count up to 49 many times, of a type of six bytes and of one of four. */
static void changing_counts(void) {
    enum { COUNTS = 50, TURNS = 40 * COUNTS };
    static double sent[COUNTS], received[COUNTS];
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    void *base;
    MPI_Win window;
    MPI_Win_allocate(sizeof sent, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window), MPI_Win_lock_all(0, window);
    for (int turn = 0; turn < TURNS; turn++) {
        int count = turn % COUNTS;
        MPI_Datatype type = turn < TURNS / 2 ? MPI_SHORT_INT : MPI_INT;
        MPI_Request request;
        MPI_Irecv(received, count, type, previous, 0, MPI_COMM_WORLD, &request);
        MPI_Send(sent, count, type, next, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Isend(sent, count, type, next, 0, MPI_COMM_WORLD, &request);
        MPI_Recv(received, count + turn % 2 * (COUNTS - count), type, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Get(received, count, type, rank, 0, count, type, window), MPI_Win_flush(rank, window);
    }
    MPI_Win_unlock_all(window), MPI_Win_free(&window);
}

/* The tags outnumber a recording's rows, and come twice. Then one stays. Counts are 4 to 7, and every other receive has room to
 * spare. The first sends have a tag that is refused. */
static void changing_tags(void) {
    enum { TAGS = 5000, STAYING = 100 };
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int turn = 0; turn < 2 * TAGS + STAYING; turn++) {
        int tag = turn < 2 * TAGS ? turn % TAGS : TAGS, count = 4 + tag % 4;
        MPI_Request request;
        MPI_Irecv(in, turn % 2 ? ROOM : count, MPI_INT, previous, tag, MPI_COMM_WORLD, &request);
        for (volatile int mistakes = turn == 0 ? 3 : 0; mistakes >= 0; mistakes--)
            CHECK_EQUAL(MPI_Send(out, count, MPI_INT, next, mistakes ? INT_MIN : tag, MPI_COMM_WORLD) == MPI_SUCCESS, !mistakes);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

/* A message is too long for a persistent receive. Each length of array, and a running collective, takes another way. */
static void errors_among_many(void) {
    enum { MOST = 40 };
    static const int lengths[] = {2, 20, MOST};
    MPI_Comm apart;
    MPI_Comm_dup(MPI_COMM_WORLD, &apart);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int turn = 0; turn < 2 * LENGTH(lengths); turn++) {
        int index, class, has_collective = turn % 2;
        MPI_Request requests[MOST];
        for (int i = 0; i < MOST; i++) requests[i] = MPI_REQUEST_NULL;
        if (rank == 0) {
            MPI_Recv_init(in, 1, MPI_INT, 1, 3, MPI_COMM_WORLD, &requests[1]), MPI_Start(&requests[1]);
            if (has_collective) MPI_Ibarrier(MPI_COMM_WORLD, &requests[0]);
            MPI_Sendrecv(NULL, 0, MPI_INT, 1, 4, NULL, 0, MPI_INT, 1, 4, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Error_class(MPI_Waitany(lengths[turn / 2], requests, &index, MPI_STATUS_IGNORE), &class);
            CHECK(class == MPI_ERR_TRUNCATE && index == 1, "(class %d at %d in turn %d)", class, index, turn);
            if (requests[1] != MPI_REQUEST_NULL) MPI_Request_free(&requests[1]);
        } else if (rank == 1) {
            MPI_Recv(NULL, 0, MPI_INT, 0, 4, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Send(out, 2, MPI_INT, 0, 3, MPI_COMM_WORLD), MPI_Send(NULL, 0, MPI_INT, 0, 4, MPI_COMM_WORLD);
        }
        MPI_Barrier(apart);
        if (has_collective && rank != 0) MPI_Ibarrier(MPI_COMM_WORLD, &requests[0]);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    }
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(handles_with_new_meanings), SCENARIO(changing_counts), SCENARIO(changing_tags),
     SCENARIO(errors_among_many), SCENARIO(rarer_predefined_types))
