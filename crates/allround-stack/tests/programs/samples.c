/* samples [denied]: computes, sleeps and waits under the sampler. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>

#include "probe.h"

void spin(double seconds);

APART void forces(void) { spin(0.6); }
APART void chemistry(void) { spin(1.2); }
APART void rest(void) { nanosleep(&(struct timespec){1, 200000000}, NULL); }
APART void exchange(void) { probe_wait(600); }
APART void step(void) { forces(), chemistry(), rest(), exchange(); }

/* As a container's profile would. */
static int deny_perf_events(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

APART int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1 && deny_perf_events()) return 2;
    probe_start(false);
    step();
    probe_stop();
    return 0;
}
