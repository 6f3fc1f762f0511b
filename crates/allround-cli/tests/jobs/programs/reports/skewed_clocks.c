/* Preloaded, it puts the clocks of host2 three seconds ahead, and makes them gain a millisecond each second. */
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long long started;

static long long true_time(clockid_t clock) {
    struct timespec time = {0};
    syscall(SYS_clock_gettime, clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

__attribute__((constructor)) static void start(void) {
    char host[64] = "";
    if (!gethostname(host, sizeof host) && !strcmp(host, "host2")) started = true_time(CLOCK_MONOTONIC);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (!started || (clock != CLOCK_REALTIME && clock != CLOCK_MONOTONIC)) return syscall(SYS_clock_gettime, clock, time);
    long long gain = (true_time(CLOCK_MONOTONIC) - started) / 1000;
    long long skewed = true_time(clock) + gain + (clock == CLOCK_REALTIME ? 3000000000LL : 0);
    *time = (struct timespec){skewed / 1000000000, skewed % 1000000000};
    return 0;
}
