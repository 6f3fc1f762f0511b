/* Every one-sided call, from each rank to the other, on a window whose ranks are the world's in reverse. */
#include "../common/check.h"

int main(void) {
    int *memory, data[16] = {1, 2, 3, 4, 5, 6, 7, 8}, got[16], flag = 0;
    MPI_Comm reversed;
    MPI_Group all, partner;
    MPI_Request request;
    MPI_Win window;
    start_mpi(MPI_THREAD_SINGLE);
    int other = rank;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    MPI_Win_allocate(64 * sizeof(int), sizeof(int), MPI_INFO_NULL, reversed, &memory, &window);
    MPI_Win_set_name(window, "halo");
#ifndef I_MPI_VERSION /* which would crash in MPI_Win_lock */
    MPI_Comm_free(&reversed);
#endif
    memset(memory, 0, 64 * sizeof(int));

    MPI_Win_fence(0, window);
    MPI_Put(data, 3, MPI_INT, other, 0, 3, MPI_INT, window);
    MPI_Put(data, 3, MPI_INT, MPI_PROC_NULL, 0, 3, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK_EQUAL(memory[2], 3);

    MPI_Win_get_group(window, &all);
    MPI_Group_incl(all, 1, &other, &partner);
    for (int turn = 0; turn < 2; turn++) {
        MPI_Win_post(partner, 0, window);
        MPI_Win_start(partner, 0, window);
        MPI_Get(got, 2, MPI_INT, other, 0, 2, MPI_INT, window);
        MPI_Win_complete(window);
        if (turn == 0) MPI_Win_wait(window);
        while (turn == 1 && !flag) MPI_Win_test(window, &flag);
    }
    CHECK_EQUAL(got[1], 2);
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Win_lock(MPI_LOCK_SHARED, other, 0, window);
    MPI_Accumulate(data, 5, MPI_INT, other, 8, 5, MPI_INT, MPI_SUM, window);
    MPI_Get_accumulate(data, 6, MPI_INT, got, 6, MPI_INT, other, 8, 6, MPI_INT, MPI_SUM, window);
    MPI_Win_flush(other, window);
    MPI_Get_accumulate(NULL, 0, MPI_DATATYPE_NULL, got, 1, MPI_INT, other, 8, 1, MPI_INT, MPI_NO_OP, window);
    MPI_Win_flush_local(other, window);
    CHECK_EQUAL(got[0], 2);
    MPI_Fetch_and_op(data, got, MPI_INT, other, 20, MPI_SUM, window);
    MPI_Fetch_and_op(NULL, got + 1, MPI_INT, other, 20, MPI_NO_OP, window);
    MPI_Compare_and_swap(data, data + 1, got + 2, MPI_INT, other, 21, window);
    MPI_Win_unlock(other, window);

    MPI_Win_lock_all(0, window);
    MPI_Rput(data, 7, MPI_INT, other, 24, 7, MPI_INT, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_flush_all(window);
    MPI_Rget(got, 8, MPI_INT, other, 24, 8, MPI_INT, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQUAL(got[6], 7);
    MPI_Raccumulate(data, 9, MPI_INT, other, 32, 9, MPI_INT, MPI_REPLACE, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Rget_accumulate(data, 10, MPI_INT, got, 10, MPI_INT, other, 48, 10, MPI_INT, MPI_SUM, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_flush_local_all(window);
    MPI_Win_sync(window);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
