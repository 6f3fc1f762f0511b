/* What the programs that use UCX directly share. */
#pragma once
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define CHECK(condition)                                                                                               \
    do {                                                                                                               \
        if (condition) break;                                                                                          \
        fprintf(stderr, "FAILED at %s:%d: %s\n", __FILE__, __LINE__, #condition);                                      \
        _exit(1);                                                                                                      \
    } while (0)
#define OK(status) CHECK((status) == UCS_OK)

#define BYTES ucp_dt_make_contig(1)
#define WHOLE_TAG (~(ucp_tag_t)0)

/* A large message goes by rendezvous: its send completes only once it has been received. */
enum { SMALL = 40, MEDIUM = 20000, LARGE = 1 << 20 };

static const ucp_request_param_t plain = {0};
static ucp_context_h context;

static inline void start_ucx(uint64_t features) {
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                           .features = features,
                           .mt_workers_shared = 1};
    OK(ucp_init(&params, NULL, &context));
}

static inline ucp_worker_h new_worker(ucs_thread_mode_t mode) {
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE, .thread_mode = mode};
    ucp_worker_h worker;
    OK(ucp_worker_create(context, &params, &worker));
    return worker;
}

static inline ucp_ep_h connect_to_address(ucp_worker_h from, const void *address) {
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    ucp_ep_h ep;
    OK(ucp_ep_create(from, &params, &ep));
    return ep;
}

static inline ucp_ep_h connect_to(ucp_worker_h from, ucp_worker_h to) {
    ucp_address_t *address;
    size_t length;
    OK(ucp_worker_get_address(to, &address, &length));
    ucp_ep_h ep = connect_to_address(from, address);
    ucp_worker_release_address(to, address);
    return ep;
}

/* Waits for what an operation returned, calling `progress` meanwhile. */
static inline ucs_status_t finish_by(void (*progress)(void), ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) progress();
    ucp_request_free(request);
    return status;
}

/* Tells the test what the recording must hold. The lines of a function add up. */
static inline void expect(const char *function, size_t calls, size_t operations, size_t sent, size_t received) {
    printf("expect %s %zu %zu %zu %zu\n", function, calls, operations, sent, received);
}
