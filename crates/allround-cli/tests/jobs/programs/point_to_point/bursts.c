/* Long arrays of requests, made in bursts from one line. */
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

MAIN(MPI_THREAD_SINGLE, SCENARIO(any_of_many))
