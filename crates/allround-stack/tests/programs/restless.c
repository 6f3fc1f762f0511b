/* restless LIBRARY: loads, runs and unloads the library, and forks children that load it, under an eager sampler. */
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"

static int visit(const char *path, double seconds) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) return 1;
    ((void (*)(double))dlsym(library, "spin"))(seconds);
    return dlclose(library);
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    probe_start(true);
    for (int round = 0; round < 300; round++) {
        int status = visit(argv[1], 0.001);
        pid_t child = status ? -1 : fork();
        if (child == 0) {
            alarm(20);
            _exit(visit(argv[1], 0));
        }
        if (child < 0 || waitpid(child, &status, 0) < 0 || status) return 1;
    }
    probe_stop();
    return 0;
}
