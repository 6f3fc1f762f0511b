/* Atomic one-sided calls that keep coming from one line, with counts and ops that change every few turns. */
#include "../common/check.h"

int main(void) {
    int *memory, data[8] = {0}, got[8];
    MPI_Datatype pair;
    MPI_Win window;
    start_mpi(MPI_THREAD_SINGLE);
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_commit(&pair);
    MPI_Win_allocate(8 * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    MPI_Win_lock_all(0, window);
    for (int turn = 0; turn < 60; turn++) {
        int other = 1 - rank, count = turn / 3 % 2 ? 6 : 4, in_pairs = turn % 5 == 0;
        MPI_Op op = turn / 6 % 2 ? MPI_NO_OP : MPI_SUM;
        MPI_Get_accumulate(data, in_pairs ? count / 2 : count, in_pairs ? pair : MPI_INT, got, count, MPI_INT, other, 0,
                           count, MPI_INT, op, window);
        MPI_Fetch_and_op(data, got + 6, MPI_INT, other, 6, op, window);
        MPI_Compare_and_swap(data, data + 1, got + 7, MPI_INT, other, 7, window);
        MPI_Win_flush(other, window);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    MPI_Type_free(&pair);
    return MPI_Finalize();
}
