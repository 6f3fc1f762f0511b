/* Ranks that are late in known ways. The comments after some calls are how the tests find their lines. */
#include "../common/check.h"
#include <signal.h>

static void pause_if(bool late, int milliseconds) {
    if (late) usleep(1000 * milliseconds);
}

/* Rank 1 makes the others wait for a second in the allreduce, and rank 0 sends it 500 messages of 4,096 bytes. */
static void steady(void) {
    static char message[4096];
#if OMPI_MAJOR_VERSION != 5 /* which overruns its heap when the world gets a longer name */
    MPI_Comm_set_name(MPI_COMM_WORLD, "=<b id=\"injected\">\\</script>");
#endif
    for (int turn = 0; turn < 25; turn++) {
        int one = 1, sum = 0;
        pause_if(rank == 1, 40);
        MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); /* guilty */
        CHECK_EQUAL(sum, ranks);
        for (int part = 0; part < 20; part++) {
            if (rank == 0) MPI_Send(message, sizeof message, MPI_BYTE, 1, 3, MPI_COMM_WORLD);
            if (rank == 1) MPI_Recv(message, sizeof message, MPI_BYTE, 0, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

static void rotating(void) {
    for (int turn = 0; turn < 12; turn++) {
        pause_if(turn % ranks == rank, 50);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

/* The sample is unlikely to hold any of the late calls. The quick ones last for several of the journal's periods, so it
 * holds some of those. */
static void early(void) {
    for (int turn = 0; turn < 1000000; turn++) {
        pause_if(rank == 1 && turn < 3, 500);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

static void late_root(void) {
    for (int turn = 0; turn < 10; turn++) {
        pause_if(rank == 2, 50);
        MPI_Bcast(&turn, 1, MPI_INT, 2, MPI_COMM_WORLD);
    }
}

static void endless(void) {
    for (;;) {
        pause_if(rank == 1, 20);
        MPI_Barrier(MPI_COMM_WORLD); /* endless */
    }
}

/* Rank 1 ends the job once the others have had time to leave the call before. */
static void end_with(int signal_number) {
    pause_if(rank == 1, 200);
    if (rank == 1 && signal_number) raise(signal_number);
    if (rank == 1) MPI_Abort(MPI_COMM_WORLD, 3);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void aborted(void) { end_with(0); }
static void killed(void) { end_with(SIGKILL); }
static void terminated(void) { end_with(SIGTERM); }

MAIN(MPI_THREAD_SINGLE, SCENARIO(steady), SCENARIO(rotating), SCENARIO(early), SCENARIO(late_root), SCENARIO(endless),
     SCENARIO(aborted), SCENARIO(killed), SCENARIO(terminated))
