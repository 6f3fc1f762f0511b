/* A thread keeps the worker going, while the program puts a megabyte into its own memory and otherwise sleeps. */
#include "ucp.h"
#include <pthread.h>
#include <stdatomic.h>

static ucp_worker_h worker;
static atomic_bool goes_on = true;

static void *keep_going(void *unused) {
    while (goes_on) ucp_worker_progress(worker);
    return unused;
}

static void nap(void) { usleep(1000); }

int main(void) {
    static char source[1 << 20], target[1 << 20];
    pthread_t thread;
    ucp_mem_h memory;
    ucp_rkey_h key;
    void *packed;
    size_t length;
    start_ucx(UCP_FEATURE_RMA);
    worker = new_worker(UCS_THREAD_MODE_MULTI);
    ucp_ep_h endpoint = connect_to(worker, worker);
    ucp_mem_map_params_t range = {UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH, .address = target, .length = sizeof target};
    if (ucp_mem_map(context, &range, &memory) || ucp_rkey_pack(context, memory, &packed, &length)) return 1;
    if (ucp_ep_rkey_unpack(endpoint, packed, &key)) return 1;
    pthread_create(&thread, NULL, keep_going, NULL);
    if (finish_by(nap, ucp_put_nbx(endpoint, source, sizeof source, (uintptr_t)target, key, &plain))) return 1;
    usleep(300000);
    goes_on = false;
    return pthread_join(thread, NULL);
}
