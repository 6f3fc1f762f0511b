/* Bursts of calls from one line: long arrays of requests, and puts with their flushes. */
#include "../common/check.h"

enum { MANY = 300, TURNS = 400 };

/* Each way of completing meets messages that come in order, and ones that come last to first. */
static void any_of_many(void) {
    static int in[MANY], out[MANY];
    static MPI_Request receives[MANY], sends[MANY];
    for (int turn = 0; turn < TURNS; turn++) {
        int is_seen[MANY] = {0}, index, flag;
        for (int i = 0; i < MANY; i++) out[i] = turn + i;
        for (int i = 0; i < MANY; i++) MPI_Irecv(&in[i], 1, MPI_INT, 1 - rank, i % 50, MPI_COMM_WORLD, &receives[i]);
        for (int i = 0; i < MANY; i++) {
            int which = turn % 4 < 2 ? i : i / 50 * 50 + 49 - i % 50;
            MPI_Isend(&out[which], 1, MPI_INT, 1 - rank, which % 50, MPI_COMM_WORLD, &sends[i]);
        }
        for (int left = MANY; left >= 0; left--) {
            MPI_Status status;
            if (turn % 2) MPI_Waitany(MANY, receives, &index, &status);
            for (flag = turn % 2; !flag;) MPI_Testany(MANY, receives, &index, &flag, &status);
            if (left == 0) {
                CHECK(index == MPI_UNDEFINED);
            } else {
                CHECK(!is_seen[index]++ && receives[index] == MPI_REQUEST_NULL);
                CHECK(in[index] == turn + index && status.MPI_TAG == index % 50);
            }
        }
        MPI_Waitall(MANY, sends, MPI_STATUSES_IGNORE);
    }
}

/* In odd turns a flush follows every other put, and every seventh put is longer. */
static void flushed_puts(void) {
    int *cells, out[2] = {0};
    MPI_Win window;
    MPI_Win_allocate(sizeof out, sizeof *out, MPI_INFO_NULL, MPI_COMM_WORLD, &cells, &window);
    MPI_Win_lock_all(0, window);
    for (int turn = 0; turn < TURNS / 4; turn++) {
        for (int i = 0; i < MANY; i++) {
            int count = 1 + (turn % 2 && i % 7 == 0);
            MPI_Put(out, count, MPI_INT, 1 - rank, 0, count, MPI_INT, window);
            if (turn % 2 == 0 || i % 2) MPI_Win_flush(1 - rank, window);
        }
    }
    MPI_Win_unlock_all(window), MPI_Win_free(&window);
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(any_of_many), SCENARIO(flushed_puts))
