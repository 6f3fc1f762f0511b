/* Where and how a reduction is carried out: on which thread, on how much of the vector, and in which rounding mode. */
#include "../common/check.h"
#include <fenv.h>
#include <pthread.h>

#define WORLD MPI_COMM_WORLD

/* The first int is the record's length, and the second its key. */
static void keep_least(void *in, void *inout, int *count, MPI_Datatype *type) {
    int *theirs = in, *ours = inout;
    (void)type;
    CHECK(theirs[0] == *count && ours[0] == *count, "(a piece of %d)", *count);
    if (theirs[1] < ours[1]) memcpy(ours, theirs, *count * sizeof(int));
}

static void whole_records(void) {
    static int own[16384], least[16384];
    for (int turn = 0; turn < 2 * 5; turn++) {
        int count = (int[]){2, 33, 2100, 9001, 16384}[turn / 2];
        MPI_Op op;
        MPI_Op_create(keep_least, turn % 2, &op);
        for (int i = 0; i < count; i++) own[i] = i ? (ranks - rank) * i : count;
        MPI_Allreduce(own, least, count, MPI_INT, op, WORLD);
        CHECK_EQUAL(least[count - 1], count - 1);
        MPI_Reduce(own, least, count, MPI_INT, op, turn % ranks, WORLD);
        CHECK_EQUAL(least[count - 1], count - 1);
        MPI_Scan(own, least, count, MPI_INT, op, WORLD);
        CHECK_EQUAL(least[count - 1], own[count - 1]);
        MPI_Op_free(&op);
    }
}

static pthread_t caller;
static pthread_mutex_t table = PTHREAD_MUTEX_INITIALIZER;
static MPI_Comm second;

static void add_under_lock(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)count, (void)type;
    CHECK(pthread_equal(pthread_self(), caller));
    pthread_mutex_lock(&table);
    *(int *)inout += *(int *)in;
    pthread_mutex_unlock(&table);
}

/* It holds the op's lock across collectives, and spends much of the rest of its time waiting in one. */
static void *interfere(void *unused) {
    for (int turn = 0; turn < 40; turn++) {
        if (turn % 2) pthread_mutex_lock(&table), usleep(2000);
        else usleep(rank * 4000);
        MPI_Barrier(second);
        if (turn % 2) pthread_mutex_unlock(&table);
    }
    return unused;
}

static void on_the_callers_thread(void) {
    pthread_t thread;
    MPI_Op op;
    caller = pthread_self();
    MPI_Comm_dup(WORLD, &second), MPI_Op_create(add_under_lock, 1, &op);
    pthread_create(&thread, NULL, interfere, NULL);
    for (int turn = 0; turn < 100; turn++) {
        int sum;
        usleep(rank * 500);
        MPI_Allreduce(&turn, &sum, 1, MPI_INT, op, WORLD);
        CHECK_EQUAL(sum, turn * ranks);
    }
    pthread_join(thread, NULL);
    MPI_Op_free(&op), MPI_Comm_free(&second);
}

/* The mode is that of the call's start, and the sum is made while the program sleeps in another. */
static void rounding(void) {
    enum { COUNT = 100000 };
    static double own[COUNT], sum[COUNT];
    static long double long_own[COUNT], long_sum[COUNT];
    for (int direction = -1; direction <= 1; direction += 2) {
        MPI_Request requests[2];
        for (int i = 0; i < COUNT; i++) long_own[i] = own[i] = rank ? direction * 1e-40 : 3;
        fesetround(direction > 0 ? FE_UPWARD : FE_DOWNWARD);
        MPI_Iallreduce(own, sum, COUNT, MPI_DOUBLE, MPI_SUM, WORLD, &requests[0]);
        MPI_Iallreduce(long_own, long_sum, COUNT, MPI_LONG_DOUBLE, MPI_SUM, WORLD, &requests[1]);
        fesetround(FE_TONEAREST);
        usleep(100000);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK_EQUAL(fegetround(), FE_TONEAREST);
        for (int i = 0; i < COUNT; i++) CHECK((sum[i] - 3) * direction > 0 && (long_sum[i] - 3) * direction > 0);
    }
}

/* Subnormal numbers count as zero, as after -ffast-math. */
static void flush_to_zero(void) {
#ifdef __x86_64__
    enum { COUNT = 200000 };
    static float own[COUNT], sum[COUNT];
    MPI_Request request;
    unsigned usual = __builtin_ia32_stmxcsr();
    for (int i = 0; i < COUNT; i++) own[i] = 1e-42f;
    __builtin_ia32_ldmxcsr(usual | 0x8040);
    MPI_Iallreduce(own, sum, COUNT, MPI_FLOAT, MPI_SUM, WORLD, &request);
    usleep(100000);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    __builtin_ia32_ldmxcsr(usual);
    for (int i = 0; i < COUNT; i++) CHECK(sum[i] == 0);
#endif
}

MAIN(MPI_THREAD_MULTIPLE, SCENARIO(whole_records), SCENARIO(on_the_callers_thread), SCENARIO(rounding),
     SCENARIO(flush_to_zero))
