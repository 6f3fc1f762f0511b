/* Point-to-point calls of MPI 4, found by probing as mpi4py does: they must work on hosts that lack them. */
#include "../common/check.h"

#if MPI_VERSION < 4
int MPI_Send_c(const void *, MPI_Count, MPI_Datatype, int, int, MPI_Comm);
int MPI_Irecv_c(void *, MPI_Count, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
int MPI_Sendrecv_c(const void *, MPI_Count, MPI_Datatype, int, int, void *, MPI_Count, MPI_Datatype, int, int, MPI_Comm,
                   MPI_Status *);
int MPI_Isendrecv(const void *, int, MPI_Datatype, int, int, void *, int, MPI_Datatype, int, int, MPI_Comm,
                  MPI_Request *);
int MPI_Isendrecv_replace_c(void *, MPI_Count, MPI_Datatype, int, int, int, int, MPI_Comm, MPI_Request *);
#pragma weak MPI_Send_c
#pragma weak MPI_Irecv_c
#pragma weak MPI_Sendrecv_c
#pragma weak MPI_Isendrecv
#pragma weak MPI_Isendrecv_replace_c
#endif

static void small(void) {
    static int mine[50000], theirs[50000];
    int other = 1 - rank;
    MPI_Request request;
    for (int i = 0; i < LENGTH(mine); i++) mine[i] = 2 * i + rank;
    MPI_Sendrecv_c(mine, 2, MPI_INT, other, 1, theirs, 9, MPI_INT, other, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK_EQUAL(theirs[1], 2 + other);
    MPI_Isendrecv(mine, 50000, MPI_INT, other, 2, theirs, 50000, MPI_INT, other, 2, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Isendrecv_replace_c(mine, 50000, MPI_INT, other, 3, other, 3, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < LENGTH(mine); i++) CHECK(mine[i] == 2 * i + other && theirs[i] == mine[i], "(at %d)", i);
}

static void large(void) {
    const MPI_Count length = (1LL << 31) + 5, marks[] = {0, 1 << 30, (1LL << 31) - 1, length - 1};
    char *data = zeroed(length + 100, 1);
    MPI_Request request;
    if (rank == 0) {
        for (int i = 0; i < LENGTH(marks); i++) data[marks[i]] = 1 + i;
        MPI_Send_c(data, length, MPI_CHAR, 1, 4, MPI_COMM_WORLD);
    } else {
        MPI_Irecv_c(data, length + 100, MPI_CHAR, 0, 4, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < LENGTH(marks); i++) CHECK_EQUAL(data[marks[i]], 1 + i);
    }
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(small), SCENARIO(large))
