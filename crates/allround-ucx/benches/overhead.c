/* What allround adds to a UCX call: each is timed through its hook and straight at the host, in turns.
 *
 *   cc -O2 overhead.c -o overhead -lucp && UCX_TLS=posix,self allround run -- ./overhead
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <ucp/api/ucp.h>

/* A batch fits into the shared-memory queue between the two workers. */
enum { BATCH = 24, BATCHES = 100, ROUNDS = 101 };

#define FUNCTIONS(X)                                                                                                   \
    X(tag_send_nbx) X(tag_recv_nbx) X(tag_probe_nb) X(request_free) X(put_nbx) X(get_nbx) X(atomic_op_nbx)             \
    X(am_send_nbx) X(worker_set_am_recv_handler) X(stream_send_nbx) X(stream_recv_nbx) X(worker_progress)
#define FIELD(name) __typeof__(&ucp_##name) name;
#define HOOKED(name) ucp_##name,
#define DIRECT(name) dlsym(library, "ucp_" #name),

struct functions {
    FUNCTIONS(FIELD)
};

#define CASES(X)                                                                                                       \
    X(SEND, "ucp_tag_send_nbx") X(NEW_TAG, "ucp_tag_send_nbx, a new tag each time")                                    \
    X(POST, "ucp_tag_recv_nbx, before its message") X(COMPLETE, "its completion, in ucp_worker_progress")              \
    X(FREE, "ucp_request_free") X(TAKE, "ucp_tag_recv_nbx, after its message") X(PROBE, "ucp_tag_probe_nb")            \
    X(PUT, "ucp_put_nbx") X(GET, "ucp_get_nbx") X(ADD, "ucp_atomic_op_nbx") X(AM, "ucp_am_send_nbx")                   \
    X(HANDLE, "its handler, in ucp_worker_progress") X(WRITE, "ucp_stream_send_nbx") X(READ, "ucp_stream_recv_nbx")    \
    X(POLL, "ucp_worker_progress, idle")
#define CODE(code, name) code,
#define NAME(code, name) name,
enum { CASES(CODE) COUNT };

static ucp_worker_h sender, receiver;
static ucp_ep_h forth, back;
static ucp_rkey_h key;
static uint64_t remote, word, next_tag = 2;
static const ucp_request_param_t plain, wide = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE, .datatype = 8 << 3};

#define require(holds) ((holds) ? (void)0 : (fprintf(stderr, "failed: %s\n", #holds), exit(1)))

/* Once the endpoints are connected, operations on shared memory are done at once. */
static void finish(void *request) {
    if (!request) return;
    require(UCS_PTR_IS_PTR(request));
    while (ucp_request_check_status(request) == UCS_INPROGRESS)
        ucp_worker_progress(sender), ucp_worker_progress(receiver);
    ucp_request_free(request);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static ucs_status_t handle(void *, const void *, size_t, void *, size_t, const ucp_am_recv_param_t *) { return UCS_OK; }

#define TIME(code, statement)                                                                                          \
    do {                                                                                                               \
        double start = now();                                                                                          \
        statement;                                                                                                     \
        spent[code] += now() - start;                                                                                  \
    } while (0)
#define EACH for (int i = 0; i < BATCH; i++)
#define DRAIN while (ucp->worker_progress(receiver)) continue

static void batch(const struct functions *ucp, unsigned handler, double *spent) {
    void *requests[BATCH];
    ucp_tag_recv_info_t info;
    size_t length;
    TIME(POST, EACH requests[i] = ucp->tag_recv_nbx(receiver, &word, 8, 1, -1, &plain));
    TIME(SEND, EACH require(!ucp->tag_send_nbx(forth, &word, 8, 1, &plain)));
    TIME(COMPLETE, DRAIN);
    TIME(FREE, EACH ucp->request_free(requests[i]));
    TIME(NEW_TAG, EACH require(!ucp->tag_send_nbx(forth, &word, 8, next_tag++, &plain)));
    DRAIN;
    TIME(TAKE, EACH require(!ucp->tag_recv_nbx(receiver, &word, 8, 0, 0, &plain)));
    TIME(PROBE, EACH require(!ucp->tag_probe_nb(receiver, 1, -1, 0, &info)));
    TIME(PUT, EACH finish(ucp->put_nbx(forth, &word, 8, remote, key, &plain)));
    TIME(GET, EACH finish(ucp->get_nbx(forth, &word, 8, remote, key, &plain)));
    TIME(ADD, EACH finish(ucp->atomic_op_nbx(forth, UCP_ATOMIC_OP_ADD, &word, 1, remote, key, &wide)));
    TIME(AM, EACH require(!ucp->am_send_nbx(forth, handler, NULL, 0, &word, 8, &plain)));
    TIME(HANDLE, DRAIN);
    TIME(WRITE, EACH require(!ucp->stream_send_nbx(forth, &word, 8, &plain)));
    DRAIN;
    TIME(READ, EACH require(!ucp->stream_recv_nbx(back, &word, 8, &length, &plain)));
    TIME(POLL, EACH ucp->worker_progress(receiver));
}

static ucp_ep_h connect_to(ucp_worker_h from, ucp_worker_h to) {
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    size_t length;
    ucp_ep_h ep;
    require(!ucp_worker_get_address(to, (ucp_address_t **)&params.address, &length) &&
            !ucp_ep_create(from, &params, &ep));
    return ep;
}

static void start(void) {
    uint64_t features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO64 | UCP_FEATURE_AM | UCP_FEATURE_STREAM;
    ucp_context_h context;
    require(!ucp_init(&(ucp_params_t){.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features}, NULL, &context));
    require(!ucp_worker_create(context, &(ucp_worker_params_t){0}, &sender));
    require(!ucp_worker_create(context, &(ucp_worker_params_t){0}, &receiver));
    forth = connect_to(sender, receiver), back = connect_to(receiver, sender);

    uint64_t fields = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    ucp_mem_map_params_t params = {.field_mask = fields, .length = 8, .flags = UCP_MEM_MAP_ALLOCATE};
    ucp_mem_attr_t mapped = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    ucp_mem_h memory;
    void *packed;
    size_t length;
    require(!ucp_mem_map(context, &params, &memory) && !ucp_mem_query(memory, &mapped));
    require(!ucp_rkey_pack(context, memory, &packed, &length) && !ucp_ep_rkey_unpack(forth, packed, &key));
    remote = (uintptr_t)mapped.address;

    /* The first stream message makes the endpoints introduce themselves. */
    void *requests[] = {ucp_stream_send_nbx(forth, &word, 8, &plain),
                        ucp_stream_recv_nbx(back, &word, 8, &length, &plain)};
    finish(requests[0]), finish(requests[1]);
}

static int ascending(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

int main(void) {
    void *library = dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD);
    const struct functions ways[] = {{FUNCTIONS(DIRECT)}, {FUNCTIONS(HOOKED)}};
    static double times[COUNT][2][ROUNDS];
    start();
    for (unsigned way = 0; way < 2; way++) {
        uint64_t fields = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB;
        require(!ways[way].worker_set_am_recv_handler(
            receiver, &(ucp_am_handler_param_t){.field_mask = fields, .id = way, .cb = handle}));
    }
    for (int round = 0; round < ROUNDS; round++) {
        for (int way = 0; way < 2; way++) {
            double spent[COUNT] = {0};
            for (int turn = 0; turn < BATCHES; turn++) batch(&ways[way], way, spent);
            for (int code = 0; code < COUNT; code++) times[code][way][round] = spent[code] / (BATCH * BATCHES);
        }
    }
    printf("UCX %-38s %8s %8s %8s  ns a call, median\n", ucp_get_version_string(), "host", "hooked", "added");
    for (int code = 0; code < COUNT; code++) {
        for (int way = 0; way < 2; way++) qsort(times[code][way], ROUNDS, sizeof(double), ascending);
        double host = times[code][0][ROUNDS / 2], hooked = times[code][1][ROUNDS / 2];
        printf("%-42s %8.1f %8.1f %8.1f\n", (const char *[]){CASES(NAME)}[code], host, hooked, hooked - host);
    }
}
