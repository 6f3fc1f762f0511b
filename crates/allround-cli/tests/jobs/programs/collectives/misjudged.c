/* The integer reductions that host libraries get wrong, in each form, and a sum whose bits depend on the order. */
#include "../common/check.h"

static void reduce(int form, void *in, void *out, int count, MPI_Datatype type, MPI_Op op) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (form == 0) MPI_Allreduce(in, out, count, type, op, MPI_COMM_WORLD);
    if (form == 1) MPI_Iallreduce(in, out, count, type, op, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void integers(void) {
    for (int turn = 0; turn < 8; turn++) {
        uint8_t bytes[67], sums[67];
        unsigned long mine = rank == 1 ? ~0ul : 7, most, least;
        memset(bytes, 201, sizeof bytes);
        reduce(turn % 2, bytes, sums, 67, MPI_UINT8_T, MPI_SUM);
        reduce(turn % 2, &mine, &most, 1, MPI_UNSIGNED_LONG, MPI_MAX);
        reduce(turn % 2, &mine, &least, 1, MPI_UNSIGNED_LONG, MPI_MIN);
        CHECK(sums[0] == (uint8_t)(201 * ranks) && sums[66] == sums[0] && most == ~0ul && least == 7);
    }
}

static void doubles(void) {
    double mine = rank + 0.1, sum;
    for (int turn = 0; turn < 8; turn++) reduce(turn % 2, &mine, &sum, 1, MPI_DOUBLE, MPI_SUM);
}

/* Both neighbours are the other rank. What is sent down arrives from above. */
static void two_edges_to_one_rank(void) {
    MPI_Comm ring;
    int out[2] = {10 * rank, 10 * rank + 1}, in[2];
    MPI_Cart_create(MPI_COMM_WORLD, 1, &ranks, &(int){1}, 0, &ring);
    MPI_Neighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, ring);
    CHECK(in[0] == 10 * (1 - rank) + 1 && in[1] == 10 * (1 - rank));
    MPI_Comm_free(&ring);
}

MAIN(getenv("NO_PROGRESS_HOOK") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, SCENARIO(integers), SCENARIO(two_edges_to_one_rank), SCENARIO(doubles))
