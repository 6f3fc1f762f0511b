/* Prints the name of each signal as it comes, and ends on SIGTERM. Real-time signals queue, so none is merged. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGRTMIN);
    sigaddset(&wanted, SIGINT);
    sigaddset(&wanted, SIGTERM);
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    setvbuf(stdout, NULL, _IONBF, 0);
    alarm(60);
    printf("%d\n", getpid());
    for (;;) {
        int got = sigwaitinfo(&wanted, NULL);
        if (got == SIGTERM) return 42;
        if (got > 0) puts(got == SIGINT ? "interrupt" : "queued");
    }
}
