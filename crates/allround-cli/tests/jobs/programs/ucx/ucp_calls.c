/* Every recorded UCP function, between two workers of one process. It checks its data and its callbacks, and says what
 * the recording must hold. */
#include "ucp.h"

#include <pthread.h>
#include <sys/wait.h>

static const size_t sizes[] = {0, SMALL, MEDIUM, LARGE};
#define EACH_SIZE(first) for (const size_t *size = sizes + (first); size < sizes + 4; size++)

static ucp_worker_h left, right;
static ucp_ep_h to_right, to_left;
static char out[LARGE], in[2 * LARGE];

static void progress(void) { ucp_worker_progress(left), ucp_worker_progress(right); }
static ucs_status_t finish(ucs_status_ptr_t request) { return finish_by(progress, request); }
static void settle(void) { for (int turn = 0; turn < 200; turn++) progress(); }

static void check_arrived(size_t size) {
    CHECK(memcmp(in, out, size) == 0);
    memset(in, 0, size);
}

static struct {
    int sends, receives;
    ucs_status_t status;
    size_t length;
    ucp_tag_t tag;
} seen;

static void sent(void *, ucs_status_t status, void *user_data) {
    CHECK(user_data == &seen && status == UCS_OK);
    seen.sends++;
}

static void received(void *, ucs_status_t status, const ucp_tag_recv_info_t *info, void *user_data) {
    CHECK(user_data == &seen);
    seen.receives++, seen.status = status;
    if (status == UCS_OK) seen.length = info->length, seen.tag = info->sender_tag;
}

static void streamed(void *, ucs_status_t status, size_t length, void *user_data) {
    CHECK(user_data == &seen);
    seen.receives++, seen.status = status, seen.length = length;
}

static void sent_older(void *request, ucs_status_t status) { sent(request, status, &seen); }
static void received_older(void *request, ucs_status_t status, ucp_tag_recv_info_t *info) {
    received(request, status, info, &seen);
}
static void streamed_older(void *request, ucs_status_t status, size_t length) {
    streamed(request, status, length, &seen);
}

#define WITH(field, callback)                                                                                          \
    (&(ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,                  \
                            .cb.field = callback,                                                                      \
                            .user_data = &seen})
#define TYPED(type) (&(ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE, .datatype = type})

/* A send calls back exactly if it returned a request. */
static void finish_send(ucs_status_ptr_t request) {
    OK(finish(request));
    CHECK(seen.sends == (request != NULL));
    seen.sends = 0;
}

static void finish_receive(ucs_status_ptr_t request, size_t size) {
    OK(finish(request));
    CHECK(seen.receives == (request != NULL) && (!request || seen.length == size));
    seen.receives = 0;
    check_arrived(size);
}

static ucs_status_ptr_t send_plain(size_t size, ucp_tag_t tag) {
    expect("ucp_tag_send_nbx", 1, 1, size, 0);
    return ucp_tag_send_nbx(to_right, out, size, tag, &plain);
}

static ucs_status_ptr_t receive_plain(size_t size, ucp_tag_t tag) {
    expect("ucp_tag_recv_nbx", 1, 1, 0, size);
    return ucp_tag_recv_nbx(right, in, sizeof in, tag, WHOLE_TAG, &plain);
}

static void tagged(void) {
    const ucp_tag_t tag = 0xfedcba9876543210;
    EACH_SIZE(0) for (int early = 0; early < 2; early++) {
        ucs_status_ptr_t receive = early ? ucp_tag_recv_nbx(right, in, sizeof in, 0, 0, WITH(recv, received)) : NULL;
        ucs_status_ptr_t send = ucp_tag_send_nbx(to_right, out, *size, tag, WITH(send, sent));
        settle();
        if (!early) receive = ucp_tag_recv_nbx(right, in, sizeof in, tag & 0xff, 0xff, WITH(recv, received));
        /* A small message that is there already is received at once. */
        CHECK(early || *size > SMALL || receive == NULL);
        finish_receive(receive, *size), finish_send(send);
        expect("ucp_tag_send_nbx", 1, 1, *size, 0), expect("ucp_tag_recv_nbx", 1, 1, 0, *size);
    }
    EACH_SIZE(0) {
        ucs_status_ptr_t send = ucp_tag_send_sync_nbx(to_right, out, *size, 1, WITH(send, sent));
        ucp_tag_recv_info_t info;
        ucp_tag_message_h message;
        while (!(message = ucp_tag_probe_nb(right, 1, WHOLE_TAG, 1, &info))) progress();
        finish_receive(ucp_tag_msg_recv_nbx(right, in, sizeof in, message, WITH(recv, received)), *size);
        finish_send(send);
        expect("ucp_tag_send_sync_nbx", 1, 1, *size, 0), expect("ucp_tag_msg_recv_nbx", 1, 1, 0, *size);
    }
    /* Probed messages, received in another order. */
    ucp_tag_message_h messages[2];
    for (int i = 0; i < 2; i++) {
        ucp_tag_recv_info_t info;
        OK(finish(send_plain(10 + i, 2)));
        while (!(messages[i] = ucp_tag_probe_nb(right, 2, WHOLE_TAG, 1, &info))) progress();
    }
    for (int i = 0; i < 2; i++) OK(finish(ucp_tag_msg_recv_nbx(right, in, sizeof in, messages[i], &plain)));
    expect("ucp_tag_msg_recv_nbx", 2, 2, 0, 21);
}

static void tagged_older(void) {
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    OK(ucp_context_query(context, &attributes));
    char *room = malloc(2 * attributes.request_size);
    void *own[] = {room + attributes.request_size, room + 2 * attributes.request_size};
    EACH_SIZE(0) {
        ucs_status_ptr_t send = ucp_tag_send_nb(to_right, out, *size / 4, ucp_dt_make_contig(4), 3, sent_older);
        settle();
        finish_receive(ucp_tag_recv_nb(right, in, sizeof in, BYTES, 3, WHOLE_TAG, received_older), *size);
        finish_send(send);
        expect("ucp_tag_send_nb", 1, 1, *size, 0), expect("ucp_tag_recv_nb", 1, 1, 0, *size);

        ucp_tag_recv_info_t info;
        ucp_tag_message_h message;
        send = ucp_tag_send_sync_nb(to_right, out, *size, BYTES, 3, sent_older);
        while (!(message = ucp_tag_probe_nb(right, 3, WHOLE_TAG, 1, &info))) progress();
        finish_receive(ucp_tag_msg_recv_nb(right, in, sizeof in, BYTES, message, received_older), *size);
        finish_send(send);
        expect("ucp_tag_send_sync_nb", 1, 1, *size, 0), expect("ucp_tag_msg_recv_nb", 1, 1, 0, *size);

        OK(ucp_tag_recv_nbr(right, in, sizeof in, BYTES, 3, WHOLE_TAG, own[0]));
        ucs_status_t status = ucp_tag_send_nbr(to_right, out, *size, BYTES, 3, own[1]);
        while (status == UCS_INPROGRESS) progress(), status = ucp_request_check_status(own[1]);
        while (ucp_tag_recv_request_test(own[0], &info) == UCS_INPROGRESS) progress();
        CHECK(status == UCS_OK && info.length == *size);
        check_arrived(*size);
        expect("ucp_tag_send_nbr", 1, 1, *size, 0), expect("ucp_tag_recv_nbr", 1, 1, 0, *size);
    }
    free(room);
}

static void unusual_endings(void) {
    /* Freed before it completes: the data arrives and counts, and the callback is not called. */
    ucp_request_free(ucp_tag_recv_nbx(right, in, sizeof in, 4, WHOLE_TAG, WITH(recv, received)));
    OK(finish(send_plain(LARGE, 4)));
    ucp_request_free(ucp_tag_send_nbx(to_right, out, LARGE, 4, WITH(send, sent)));
    OK(finish(receive_plain(LARGE, 4)));
    settle();
    CHECK(seen.receives == 0 && seen.sends == 0);
    expect("ucp_tag_recv_nbx", 1, 1, 0, LARGE), expect("ucp_tag_send_nbx", 1, 1, LARGE, 0);

    /* The same for many at once, and for one that is released, which keeps its callback. */
    enum { MANY = 6000 };
    static ucs_status_ptr_t requests[MANY];
    for (int i = 0; i < MANY; i++) requests[i] = ucp_tag_recv_nbx(right, in, 8, 5, WHOLE_TAG, WITH(recv, received));
    for (int i = 1; i < MANY; i++) ucp_request_free(requests[i]);
    ucp_request_release(requests[0]);
    for (int i = 0; i < MANY; i++) OK(finish(ucp_tag_send_nbx(to_right, out, 3, 5, &plain)));
    settle();
    CHECK(seen.receives == 1);
    expect("ucp_tag_recv_nbx", MANY, MANY, 0, 3 * MANY), expect("ucp_tag_send_nbx", MANY, MANY, 3 * MANY, 0);

    /* Cancelled and truncated receives, and a refused send, move nothing. */
    ucs_status_ptr_t request = ucp_tag_recv_nbx(right, in, sizeof in, 6, WHOLE_TAG, WITH(recv, received));
    ucp_request_cancel(right, request);
    CHECK(finish(request) == UCS_ERR_CANCELED && seen.receives == 2 && seen.status == UCS_ERR_CANCELED);
    OK(finish(send_plain(SMALL, 6)));
    CHECK(finish(ucp_tag_recv_nbx(right, in, SMALL - 1, 6, WHOLE_TAG, &plain)) == UCS_ERR_MESSAGE_TRUNCATED);
    ucp_request_param_t at_once = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    CHECK(finish(ucp_tag_send_nbx(to_right, out, LARGE, 6, &at_once)) == UCS_ERR_NO_RESOURCE);
    expect("ucp_tag_recv_nbx", 2, 0, 0, 0), expect("ucp_tag_send_nbx", 1, 0, 0, 0);
    seen.receives = 0;
}

/* A generic datatype whose elements are three bytes long. */
static int packings;
struct packing {
    char *bytes;
    size_t count;
};

static void *start_unpack(void *owner, void *buffer, size_t count) {
    CHECK(owner == &packings);
    packings++;
    return memcpy(malloc(sizeof(struct packing)), &(struct packing){buffer, count}, sizeof(struct packing));
}
static void *start_pack(void *owner, const void *buffer, size_t count) {
    return start_unpack(owner, (void *)buffer, count);
}
static size_t packed_size(void *state) { return 3 * ((struct packing *)state)->count; }

static size_t pack(void *state, size_t offset, void *to, size_t room) {
    size_t length = packed_size(state) - offset < room ? packed_size(state) - offset : room;
    memcpy(to, ((struct packing *)state)->bytes + offset, length);
    return length;
}

static ucs_status_t unpack(void *state, size_t offset, const void *from, size_t length) {
    memcpy(((struct packing *)state)->bytes + offset, from, length);
    return UCS_OK;
}

static void datatypes(void) {
    ucp_datatype_t triples;
    OK(ucp_dt_create_generic(&(ucp_generic_dt_ops_t){start_pack, start_unpack, packed_size, pack, unpack, free},
                             &packings, &triples));
    EACH_SIZE(1) {
        size_t third = *size / 3;
        ucp_dt_iov_t pieces[] = {{out, third}, {out + third, 0}, {out + third, 2 * third}};
        ucs_status_ptr_t receive = ucp_tag_recv_nbx(right, in, LARGE / 2, 7, WHOLE_TAG, TYPED(triples));
        OK(finish(ucp_tag_send_nbx(to_right, pieces, 3, 7, TYPED(ucp_dt_make_iov()))));
        OK(finish(receive));
        check_arrived(3 * third);
        receive = ucp_tag_recv_nbx(right, in, LARGE / 4, 7, WHOLE_TAG, TYPED(ucp_dt_make_contig(8)));
        OK(finish(ucp_tag_send_nbx(to_right, out, third, 7, TYPED(triples))));
        OK(finish(receive));
        check_arrived(3 * third);
        expect("ucp_tag_send_nbx", 2, 2, 6 * third, 0), expect("ucp_tag_recv_nbx", 2, 2, 0, 6 * third);
    }
    CHECK(packings == 6);
    ucp_dt_destroy(triples);
}

static void streams(void) {
    EACH_SIZE(1) for (int early = 0; early < 2; early++) {
        ucp_request_param_t all = *WITH(recv_stream, streamed);
        all.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS, all.flags = UCP_STREAM_RECV_FLAG_WAITALL;
        size_t length;
        ucs_status_ptr_t receive = early ? ucp_stream_recv_nbx(to_left, in, *size, &length, &all) : NULL;
        finish_send(ucp_stream_send_nbx(to_right, out, *size, WITH(send, sent)));
        settle();
        finish_receive(early ? receive : ucp_stream_recv_nbx(to_left, in, *size, &length, &all), *size);
        expect("ucp_stream_send_nbx", 1, 1, *size, 0), expect("ucp_stream_recv_nbx", 1, 1, 0, *size);
    }
    size_t length;
    ucs_status_ptr_t receive = ucp_stream_recv_nb(to_left, in, sizeof in, BYTES, streamed_older, &length, 0);
    finish_send(ucp_stream_send_nb(to_right, out, SMALL / 8, ucp_dt_make_contig(8), sent_older, 0));
    finish_receive(receive, SMALL);
    CHECK(ucp_stream_recv_data_nb(to_left, &length) == NULL);
    finish_send(ucp_stream_send_nb(to_right, out, SMALL, BYTES, sent_older, 0));
    settle();
    ucp_stream_data_release(to_left, ucp_stream_recv_data_nb(to_left, &length));
    expect("ucp_stream_send_nb", 2, 2, 2 * SMALL, 0), expect("ucp_stream_recv_nb", 1, 1, 0, SMALL);
    expect("ucp_stream_recv_data_nb", 2, 1, 0, SMALL);
}

enum { HEADER = 6, KEEPING = 7, DROPPING = 8, OLDER = 9 };
static void *kept;
static bool kept_by_rendezvous;
static int handled;

static ucs_status_t handle(void *keeps, const void *, size_t header, void *data, size_t,
                           const ucp_am_recv_param_t *param) {
    CHECK(header == HEADER);
    handled++, kept = data, kept_by_rendezvous = param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    return keeps ? UCS_INPROGRESS : UCS_OK;
}

static ucs_status_t handle_older(void *argument, void *data, size_t length, ucp_ep_h, unsigned) {
    CHECK(argument == &seen && memcmp(data, out, length) == 0);
    handled++;
    return UCS_OK;
}

static void await_handler(void) {
    while (!handled) progress();
    CHECK(handled-- == 1);
}

static void active_messages(void) {
    for (unsigned id = KEEPING; id <= DROPPING; id++) {
        uint64_t fields = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB;
        if (id == KEEPING) fields |= UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS;
        OK(ucp_worker_set_am_recv_handler(
            right, &(ucp_am_handler_param_t){fields, id, UCP_AM_FLAG_PERSISTENT_DATA, handle, &seen}));
    }
    OK(ucp_worker_set_am_handler(right, OLDER, handle_older, &seen, UCP_AM_FLAG_WHOLE_MSG));
    EACH_SIZE(1) for (int rendezvous = 0; rendezvous < 2; rendezvous++) {
        ucp_request_param_t how = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                   .flags = rendezvous ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_EAGER};
        ucs_status_ptr_t send = ucp_am_send_nbx(to_right, KEEPING, "header", HEADER, out, *size, &how);
        await_handler();
        CHECK(kept_by_rendezvous == rendezvous);
        finish_receive(ucp_am_recv_data_nbx(right, kept, in, *size, WITH(recv_am, streamed)), *size);
        OK(finish(send));
        /* Data that is never fetched never arrives. */
        send = ucp_am_send_nbx(to_right, DROPPING, "header", HEADER, out, *size, &how);
        await_handler();
        OK(finish(send));
        expect("ucp_am_send_nbx", 2, 2, 2 * (HEADER + *size), 0);
        expect("ucp_am_recv_callback", 2, 2, 0, 2 * (HEADER + (rendezvous ? 0 : *size)));
        expect("ucp_am_recv_data_nbx", 1, rendezvous, 0, rendezvous ? *size : 0);
    }
    EACH_SIZE(0) {
        finish_send(ucp_am_send_nb(to_right, OLDER, out, *size, BYTES, sent_older, 0));
        await_handler();
        expect("ucp_am_send_nb", 1, 1, *size, 0), expect("ucp_am_callback", 1, 1, 0, *size);
    }
}

/* From the left worker to itself, since the blocking forms move no other worker on. */
static void remote_memory(void) {
    ucp_ep_h ep = connect_to(left, left);
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .length = LARGE,
                                   .flags = UCP_MEM_MAP_ALLOCATE};
    ucp_mem_attr_t mapped = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    ucp_mem_h memory;
    ucp_rkey_h key;
    void *packed;
    size_t length;
    OK(ucp_mem_map(context, &params, &memory));
    OK(ucp_mem_query(memory, &mapped));
    OK(ucp_rkey_pack(context, memory, &packed, &length));
    OK(ucp_ep_rkey_unpack(ep, packed, &key));
    uint64_t at = (uintptr_t)mapped.address;
    EACH_SIZE(1) {
        finish_send(ucp_put_nbx(ep, out, *size, at, key, WITH(send, sent)));
        finish_send(ucp_ep_flush_nbx(ep, WITH(send, sent)));
        finish_send(ucp_get_nbx(ep, in, *size, at, key, WITH(send, sent)));
        check_arrived(*size);
        finish_send(ucp_put_nb(ep, out, *size, at, key, sent_older));
        finish_send(ucp_ep_flush_nb(ep, 0, sent_older));
        finish_send(ucp_get_nb(ep, in, *size, at, key, sent_older));
        check_arrived(*size);
        CHECK(ucp_put_nbi(ep, out, *size, at, key) >= UCS_OK && ucp_ep_flush(ep) == UCS_OK);
        CHECK(ucp_get_nbi(ep, in, *size, at, key) >= UCS_OK && ucp_worker_flush(left) == UCS_OK);
        check_arrived(*size);
        OK(ucp_put(ep, out, *size, at, key));
        finish_send(ucp_worker_flush_nbx(left, WITH(send, sent)));
        OK(ucp_get(ep, in, *size, at, key));
        finish_send(ucp_worker_flush_nb(left, 0, sent_older));
        check_arrived(*size);
        for (const char **form = (const char *[]){"_nbx", "_nb", "_nbi", "", NULL}; *form; form++) {
            printf("expect ucp_put%s 1 1 %zu 0\nexpect ucp_get%s 1 1 0 %zu\n", *form, *size, *form, *size);
            if (strcmp(*form, "_nbi"))
                printf("expect ucp_ep_flush%s 1 0 0 0\nexpect ucp_worker_flush%s 1 0 0 0\n", *form, *form);
        }
    }
    /* Versions differ in whether this is 5 bytes or 5 elements, so the bytes that it changes decide. */
    memset(mapped.address, 0, SMALL);
    OK(finish(ucp_put_nbx(ep, out, 5, at, key, TYPED(ucp_dt_make_contig(8)))));
    OK(ucp_ep_flush(ep));
    expect("ucp_put_nbx", 1, 1, strnlen(mapped.address, SMALL), 0), expect("ucp_ep_flush", 1, 0, 0, 0);

    uint64_t one = 1, wide = 0;
    uint32_t narrow;
    ucp_request_param_t fetching = *TYPED(ucp_dt_make_contig(8));
    fetching.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER, fetching.reply_buffer = &wide;
    memset(mapped.address, 0, 16);
    OK(finish(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &one, 1, at, key, TYPED(ucp_dt_make_contig(8)))));
    OK(ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, 1, 8, at, key));
    CHECK(ucp_atomic_add64(ep, 1, at, key) == UCS_OK && ucp_atomic_add32(ep, 1, at + 8, key) == UCS_OK);
    OK(ucp_ep_flush(ep));
    CHECK(finish(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &one, 1, at, key, &fetching)) == UCS_OK && wide == 3);
    CHECK(finish(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_CSWAP, &one, 1, at, key, &fetching)) == UCS_OK && wide == 4);
    finish_send(ucp_atomic_fetch_nb(ep, UCP_ATOMIC_FETCH_OP_FADD, 2, &narrow, 4, at + 8, key, sent_older));
    CHECK(narrow == 1 && ucp_atomic_fadd32(ep, 1, at + 8, key, &narrow) == UCS_OK && narrow == 3);
    CHECK(ucp_atomic_swap32(ep, 7, at + 8, key, &narrow) == UCS_OK && narrow == 4);
    CHECK(ucp_atomic_cswap32(ep, 7, 9, at + 8, key, &narrow) == UCS_OK && narrow == 7);
    CHECK(ucp_atomic_fadd64(ep, 1, at, key, &wide) == UCS_OK && wide == 4);
    CHECK(ucp_atomic_swap64(ep, 7, at, key, &wide) == UCS_OK && wide == 5);
    CHECK(ucp_atomic_cswap64(ep, 7, 9, at, key, &wide) == UCS_OK && wide == 7);
    expect("ucp_atomic_op_nbx", 3, 3, 8 + 8 + 16, 8 + 8), expect("ucp_ep_flush", 1, 0, 0, 0);
    expect("ucp_atomic_post", 1, 1, 8, 0), expect("ucp_atomic_fetch_nb", 1, 1, 4, 4);
    for (int bytes = 4; bytes <= 8; bytes += 4) {
        printf("expect ucp_atomic_add%d 1 1 %d 0\n", 8 * bytes, bytes);
        printf("expect ucp_atomic_fadd%d 1 1 %d %d\n", 8 * bytes, bytes, bytes);
        printf("expect ucp_atomic_swap%d 1 1 %d %d\n", 8 * bytes, bytes, bytes);
        printf("expect ucp_atomic_cswap%d 1 1 %d %d\n", 8 * bytes, 2 * bytes, bytes);
    }
    ucp_rkey_destroy(key), ucp_rkey_buffer_release(packed);
    OK(finish(ucp_ep_close_nbx(ep, &plain)));
    OK(ucp_mem_unmap(context, memory));
}

/* More tags than the file can name. */
static void flood(void) {
    for (ucp_tag_t tag = 0; tag < 3000; tag++) {
        ucs_status_ptr_t receive = receive_plain(tag % 70, tag << 40);
        OK(finish(send_plain(tag % 70, tag << 40)));
        OK(finish(receive));
    }
}

enum { THREADS = 4, ROUNDS = 2000 };
static ucp_worker_h shared;
static ucp_ep_h to_shared;
static void progress_shared(void) { ucp_worker_progress(shared); }

/* Whichever thread polls completes the others' requests. */
static void *exchange(void *number) {
    char buffer[SMALL];
    for (int round = 0; round < ROUNDS; round++) {
        ucs_status_ptr_t receive = ucp_tag_recv_nbx(shared, buffer, SMALL, (uintptr_t)number, WHOLE_TAG, &plain);
        OK(finish_by(progress_shared, ucp_tag_send_nbx(to_shared, out, 17, (uintptr_t)number ^ 1, &plain)));
        if (round % 2) sched_yield();
        while (UCS_PTR_IS_PTR(receive) && ucp_request_check_status(receive) == UCS_INPROGRESS)
            progress_shared(), sched_yield();
        OK(finish_by(progress_shared, receive));
    }
    return NULL;
}

static void threads(void) {
    shared = new_worker(UCS_THREAD_MODE_MULTI), to_shared = connect_to(shared, shared);
    for (int generation = 0; generation < 2; generation++) {
        pthread_t running[THREADS];
        for (uintptr_t i = 0; i < THREADS; i++) CHECK(pthread_create(&running[i], NULL, exchange, (void *)i) == 0);
        for (int i = 0; i < THREADS; i++) pthread_join(running[i], NULL);
    }
    size_t messages = 2 * THREADS * ROUNDS;
    expect("ucp_tag_send_nbx", messages, messages, 17 * messages, 0);
    expect("ucp_tag_recv_nbx", messages, messages, 0, 17 * messages);
    ucp_worker_destroy(shared);
}

/* A forked child's calls are not the parent's. */
static void forked(void) {
    int status;
    if (fork() == 0) _exit(!UCS_PTR_IS_PTR(ucp_tag_recv_nbx(right, in, SMALL, 1, WHOLE_TAG, &plain)));
    CHECK(wait(&status) > 0 && status == 0);
}

int main(void) {
    for (size_t i = 0; i < LARGE; i++) out[i] = (char)(1 + i % 251);
    start_ucx(UCP_FEATURE_TAG | UCP_FEATURE_STREAM | UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 |
              UCP_FEATURE_AMO64);
    left = new_worker(UCS_THREAD_MODE_SINGLE), right = new_worker(UCS_THREAD_MODE_SINGLE);
    to_right = connect_to(left, right), to_left = connect_to(right, left);
    OK(finish(ucp_ep_flush_nbx(to_right, &plain)));
    expect("ucp_ep_flush_nbx", 1, 0, 0, 0);
    tagged(), tagged_older(), unusual_endings(), datatypes(), streams(), active_messages(), remote_memory();
    flood(), threads(), forked();
    ucp_worker_destroy(left), ucp_worker_destroy(right), ucp_cleanup(context);
}
