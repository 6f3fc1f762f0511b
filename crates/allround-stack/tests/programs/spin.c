/* A library that computes for so many seconds of CPU time. */
#include <time.h>

static double cpu_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

void spin(double seconds) {
    static volatile double sink;
    for (double end = cpu_time() + seconds; cpu_time() < end;)
        for (int i = 0; i < 50000; i++) sink = sink * 0.5 + i;
}
