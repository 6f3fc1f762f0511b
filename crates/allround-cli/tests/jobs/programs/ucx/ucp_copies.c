/* Two packages that each bring a copy of UCX, as Python's do. This file is built as a mock UCX (-DCOPY=its minor
 * version), as a package (-DPACKAGE), and as the program that loads the packages that its arguments name. */
#include "ucp.h"

#if defined COPY
static int own_worker;

void ucp_get_version(unsigned *major, unsigned *minor, unsigned *release) { *major = 1, *minor = COPY, *release = 0; }
ucs_status_t ucp_init_version(unsigned, unsigned, const ucp_params_t *, const ucp_config_t *, ucp_context_h *) {
    return UCS_OK;
}

ucs_status_t ucp_worker_create(ucp_context_h, const ucp_worker_params_t *, ucp_worker_h *worker) {
    *worker = (ucp_worker_h)&own_worker;
    return UCS_OK;
}

/* allround does not export this one, so it always reaches the package's own copy. */
ucs_status_t ucp_worker_fence(ucp_worker_h worker) {
    return (int *)worker == &own_worker ? UCS_OK : UCS_ERR_INVALID_PARAM;
}
unsigned ucp_worker_progress(ucp_worker_h worker) { return (int *)worker == &own_worker ? COPY : 0; }

#elif defined PACKAGE
unsigned use_ucx(void) {
    static ucp_worker_h worker;
    if (!worker) start_ucx(UCP_FEATURE_TAG), worker = new_worker(UCS_THREAD_MODE_SINGLE);
    OK(ucp_worker_fence(worker));
    return ucp_worker_progress(worker);
}

#else
#include <dlfcn.h>

/* A name that starts with + is loaded into the global scope. */
int main(int argc, char **argv) {
    unsigned (*packages[argc])(void);
    for (int i = 1; i < argc; i++) {
        bool global = argv[i][0] == '+';
        CHECK(
            (packages[i] = dlsym(dlopen(argv[i] + global, RTLD_NOW | (global ? RTLD_GLOBAL : RTLD_LOCAL)), "use_ucx")));
    }
    for (int turn = 0; turn < 2; turn++)
        for (int i = 1; i < argc; i++) printf("%u ", packages[i]());
}
#endif
