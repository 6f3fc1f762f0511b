/* Ends its only thread after cleaning up, so that any other thread would keep the process alive. */
#include "ucp.h"
#include <pthread.h>

int main(void) {
    for (int turn = 0; turn < 2; turn++) {
        start_ucx(UCP_FEATURE_TAG);
        ucp_worker_h worker = new_worker(UCS_THREAD_MODE_SINGLE);
        ucp_worker_progress(worker);
        ucp_worker_destroy(worker);
        ucp_cleanup(context);
    }
    pthread_exit(NULL);
}
