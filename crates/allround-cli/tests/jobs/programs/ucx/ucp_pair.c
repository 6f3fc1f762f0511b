/* Two processes that use UCX with no launcher. The comments after some calls are how the tests find their lines. */
#include "ucp.h"

#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/wait.h>

static int rank, channel;
static ucp_worker_h worker;
static ucp_ep_h ep;
static char buffer[LARGE];

static void spin(void) {
    ucp_worker_progress(worker); /* polling */
    sched_yield();
}

static void sleep_in_ucx(void) {
    if (!ucp_worker_progress(worker)) OK(ucp_worker_wait(worker)); /* sleeping */
}

static void sleep_in_poll(void) {
    struct pollfd events = {.events = POLLIN};
    OK(ucp_worker_get_efd(worker, &events.fd));
    if (!ucp_worker_progress(worker) && ucp_worker_arm(worker) == UCS_OK) poll(&events, 1, -1); /* arming */
}

static ucs_status_ptr_t send_to_other(size_t size, ucp_tag_t tag) {
    return ucp_tag_send_nbx(ep, buffer, size, tag, &plain);
}
static ucs_status_ptr_t receive(ucp_tag_t tag) {
    return ucp_tag_recv_nbx(worker, buffer, LARGE, tag, WHOLE_TAG, &plain);
}

static void meet(void) {
    char word;
    CHECK(write(channel, "", 1) == 1);
    while (recv(channel, &word, 1, MSG_DONTWAIT) != 1) spin();
}

/* Rank 1 stays away until the test creates a file. */
static void stay_away(void) {
    while (rank == 1 && access("come-back", F_OK) != 0) usleep(10000);
}

/* Rank 0 waits for 100 messages, which rank 1 takes its time to make. */
static void steady(void) {
    for (int turn = 0; turn < 100; turn++) {
        if (rank == 1) usleep(3000);
        ucs_status_ptr_t request = rank == 1 ? send_to_other(1000, 0xabcdef0123456789) : receive(0xabcdef0123456789);
        while (request && ucp_request_check_status(request) == UCS_INPROGRESS) ucp_worker_progress(worker); /* busy */
        OK(finish_by(spin, request));
    }
}

static void silent_sender(void (*wait)(void)) {
    stay_away();
    OK(finish_by(wait, rank == 1 ? send_to_other(SMALL, 0x5eed) : receive(0x5eed)));
}

static void absent_receiver(void) {
    stay_away();
    OK(finish_by(spin, rank == 0 ? send_to_other(LARGE, 0x5eed) : receive(0x5eed)));
}

static void *sleep_for_ever(void *) {
    for (;;) sleep_in_ucx();
    return NULL;
}

static void cancelled(void) {
    pthread_t sleeper;
    void *result;
    CHECK(pthread_create(&sleeper, NULL, sleep_for_ever, NULL) == 0);
    usleep(50000);
    CHECK(pthread_cancel(sleeper) == 0 && pthread_join(sleeper, &result) == 0 && result == PTHREAD_CANCELED);
}

static void accept_client(ucp_conn_request_h request, void *) {
    OK(ucp_ep_create(worker, &(ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = request},
                     &ep));
}

/* Rank 1 connects to a listener of rank 0's on the loopback device. */
static void connect_by_socket(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    ucs_sock_addr_t place = {(struct sockaddr *)&address, sizeof address};
    if (rank == 1) {
        CHECK(read(channel, &address, sizeof address) == sizeof address);
        ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS,
                                  .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                                  .sockaddr = place};
        OK(ucp_ep_create(worker, &params, &ep));
        return;
    }
    ucp_listener_params_t params = {.field_mask =
                                        UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                    .sockaddr = place,
                                    .conn_handler.cb = accept_client};
    ucp_listener_attr_t bound = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    ucp_listener_h listener;
    CHECK(ucp_listener_create(worker, &params, &listener) == UCS_OK && ucp_listener_query(listener, &bound) == UCS_OK);
    CHECK(write(channel, &bound.sockaddr, sizeof address) == sizeof address);
    while (!ep) spin();
}

static void connect_by_address(void) {
    ucp_address_t *own;
    size_t length;
    OK(ucp_worker_get_address(worker, &own, &length));
    CHECK(write(channel, own, length) == (ssize_t)length && read(channel, buffer, LARGE) > 0);
    ep = connect_to_address(worker, buffer);
}

int main(int argc, char **argv) {
    int channels[2], status;
    char word;
    CHECK(argc == 2 && socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channels) == 0);
    rank = fork() == 0, channel = channels[rank];
    start_ucx(UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP);
    /* The report numbers the processes by their first workers. */
    if (rank == 1) CHECK(read(channel, &word, 1) == 1);
    worker = new_worker(UCS_THREAD_MODE_SERIALIZED);
    if (rank == 0) CHECK(write(channel, "", 1) == 1);
#define IS(scenario) (strcmp(argv[1], scenario) == 0)
    IS("sockets") ? connect_by_socket() : connect_by_address();
    ucs_status_ptr_t greeting = send_to_other(8 + rank, 1);
    CHECK(finish_by(spin, receive(1)) == UCS_OK && finish_by(spin, greeting) == UCS_OK);
    meet();

    if (IS("steady")) steady();
    if (IS("silent_sender")) silent_sender(spin);
    if (IS("silent_sender_asleep")) silent_sender(sleep_in_ucx);
    if (IS("silent_sender_armed")) silent_sender(sleep_in_poll);
    if (IS("absent_receiver")) absent_receiver();
    if (IS("both_send")) finish_by(spin, send_to_other(LARGE, 2 + rank));
    if (IS("cancelled")) cancelled();
    meet();
    /* Neither cleans up. */
    if (rank == 0) CHECK(wait(&status) > 0 && status == 0);
}
