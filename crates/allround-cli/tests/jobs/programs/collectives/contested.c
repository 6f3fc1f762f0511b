/* Each yield seems to give the core to another program for a time slice. Rank 0 prints how its long wait took that. */
#include "../common/check.h"
#include <sched.h>

enum { SLICE_MICROSECONDS = 3000, WAIT_IN_SLICES = 200 };
static _Thread_local bool is_counting;
static int yields;

/* Takes the place of the C library's. */
int sched_yield(void) {
    if (is_counting) yields++, usleep(SLICE_MICROSECONDS);
    return 0;
}

static void take_own_cpu(void) {
    cpu_set_t allowed, own;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int cpu = 0, passed = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed) || passed++ != rank % CPU_COUNT(&allowed)) continue;
        CPU_ZERO(&own);
        CPU_SET(cpu, &own);
        sched_setaffinity(0, sizeof own, &own);
    }
}

static void a_long_wait(void) {
    take_own_cpu();
    /* Rank 1 waits first, and so shows where it is now. */
    for (int late = 0; late < 2; late++) {
        if (rank == late) sleep_until("waiting", late), usleep(WAIT_IN_SLICES * SLICE_MICROSECONDS);
        else announce("waiting", late);
        is_counting = rank == 0 && late == 1;
        MPI_Barrier(MPI_COMM_WORLD);
    }
    is_counting = false;
    if (rank == 0) printf("yields: %d\n", yields);
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(a_long_wait))
