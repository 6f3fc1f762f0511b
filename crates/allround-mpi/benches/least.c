/* The least that a tool must add to a program's calls if it is to record what allround does. Linked with a benchmark, it
 * shows the speed that is left of the host's own.
 *
 *   mpicc -O2 patterns.c least.c -o patterns-least
 *
 * It knows one ABI, one thread and one datatype size, checks nothing, keeps no journal and writes no file. But:
 * - Each call compares a few return addresses, which tell its site, and is counted by its site, peer and tag.
 * - A call that may wait is timed and shown as in progress, since nothing else tells its waiting from computing.
 * - So are the first poll of a run and the poll that finds something, which bound a wait that is spent polling.
 * - A receive's request is remembered, shown while it is awaited, and counted by its status.
 * - A communicator carries an attribute, since its handle may be freed and reused by calls that pass a tool by.
 * - For the same reason, a collective on a new datatype asks the host whether it is committed, and how it was made.
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define INLINE static inline __attribute__((always_inline))
enum { BITS = 12, SLOTS = 1 << BITS, FRAMES = 4, RECENT = 512 };

struct row {
    uint64_t key, calls, ticks, bytes;
};
struct event {
    uint64_t key, start, end;
};

/* Not static, so that the compiler keeps what is never read. */
struct row rows[SLOTS], *receives[SLOTS], *awaited[SLOTS];
struct event in_progress, recent[RECENT];
uint64_t events, other_stacks, messages[2], stack[FRAMES], *slots[FRAMES] = {stack, stack + 1, stack + 2, stack + 3};
static MPI_Request handles[SLOTS];
static MPI_Status statuses[SLOTS];
static bool is_polling;
static int attribute;

INLINE uint64_t read_clock(void) {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1000000000ull * now.tv_sec + now.tv_nsec;
#endif
}

INLINE uint64_t slot_of(uint64_t key) { return key * 0x9e3779b97f4a7c15 >> (64 - BITS); }

INLINE struct row *count(int peer, int tag, int elements) {
    uint64_t key = (uintptr_t)__builtin_return_address(0) ^ (uint64_t)peer << 48 ^ (uint64_t)tag << 24;
    for (int frame = 0; frame < FRAMES; frame++) other_stacks |= *slots[frame] ^ stack[frame];
    struct row *row = &rows[slot_of(key)];
    if (row->key != key) row->key = key;
    row->calls++, row->bytes += elements;
    return row;
}

INLINE struct row *enter(struct row *row) {
    is_polling = false;
    in_progress = (struct event){row->key, read_clock(), 0};
    return row;
}

INLINE int leave(struct row *row, int code) {
    in_progress.end = read_clock();
    row->ticks += in_progress.end - in_progress.start;
    recent[events++ % RECENT] = in_progress;
    return code;
}

#define TIMED(peer, tag, elements, call)                 \
    struct row *row = enter(count(peer, tag, elements)); \
    return leave(row, call)

#define POLLED(call)                  \
    struct row *row = count(0, 0, 0); \
    if (!is_polling) enter(row);      \
    int code = call;                  \
    is_polling = !*found;             \
    return *found ? leave(row, code) : code

static int watch(int code, MPI_Comm *comm) {
    return code != MPI_SUCCESS || *comm == MPI_COMM_NULL ? code : PMPI_Comm_set_attr(*comm, attribute, NULL);
}

static MPI_Datatype recognize(MPI_Datatype type) {
    enum { MOST = 32 };
    int integers[MOST], lengths[3], combiner, position = 0;
    MPI_Aint addresses[MOST];
    MPI_Datatype parts[MOST];
    if (type == MPI_BYTE || type == MPI_INT || type == MPI_DOUBLE) return type;
    PMPI_Pack(&position, 0, type, addresses, 1, &position, MPI_COMM_SELF);
    PMPI_Type_get_envelope(type, &lengths[0], &lengths[1], &lengths[2], &combiner);
    if (combiner == MPI_COMBINER_VECTOR)
        PMPI_Type_get_contents(type, lengths[0], lengths[1], lengths[2], integers, addresses, parts);
    return type;
}

int MPI_Init(int *argc, char ***argv) {
    int code = PMPI_Init(argc, argv);
    PMPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &attribute, NULL);
    return watch(watch(code, &(MPI_Comm){MPI_COMM_WORLD}), &(MPI_Comm){MPI_COMM_SELF});
}

int MPI_Comm_dup(MPI_Comm comm, MPI_Comm *made) { TIMED(0, 0, 0, PMPI_Comm_dup(comm, made)); }

int MPI_Comm_split(MPI_Comm comm, int color, int order, MPI_Comm *made) {
    TIMED(0, 0, 0, watch(PMPI_Comm_split(comm, color, order, made), made));
}

int MPI_Comm_create_group(MPI_Comm comm, MPI_Group group, int tag, MPI_Comm *made) {
    TIMED(0, 0, 0, watch(PMPI_Comm_create_group(comm, group, tag, made), made));
}

int MPI_Comm_free(MPI_Comm *comm) { TIMED(0, 0, 0, PMPI_Comm_free(comm)); }

int MPI_Barrier(MPI_Comm comm) { TIMED(0, 0, 0, PMPI_Barrier(comm)); }

int MPI_Ibarrier(MPI_Comm comm, MPI_Request *request) { TIMED(0, 0, 0, PMPI_Ibarrier(comm, request)); }

int MPI_Bcast(void *data, int elements, MPI_Datatype type, int root, MPI_Comm comm) {
    TIMED(root, 0, elements, PMPI_Bcast(data, elements, recognize(type), root, comm));
}

int MPI_Allreduce(const void *in, void *out, int elements, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    TIMED(0, 0, elements, PMPI_Allreduce(in, out, elements, type, op, comm));
}

int MPI_Gatherv(const void *in, int elements, MPI_Datatype in_type, void *out, const int *counts, const int *places,
                MPI_Datatype out_type, int root, MPI_Comm comm) {
    TIMED(root, 0, elements, PMPI_Gatherv(in, elements, in_type, out, counts, places, out_type, root, comm));
}

int MPI_Iallreduce(const void *in, void *out, int elements, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                   MPI_Request *request) {
    TIMED(0, 0, elements, PMPI_Iallreduce(in, out, elements, type, op, comm, request));
}

int MPI_Alltoallv(const void *in, const int *in_counts, const int *in_places, MPI_Datatype in_type, void *out,
                  const int *counts, const int *places, MPI_Datatype out_type, MPI_Comm comm) {
    TIMED(0, 0, counts[0], PMPI_Alltoallv(in, in_counts, in_places, in_type, out, counts, places, out_type, comm));
}

int MPI_Alltoallw(const void *in, const int *in_counts, const int *in_places, const MPI_Datatype *in_types, void *out,
                  const int *counts, const int *places, const MPI_Datatype *out_types, MPI_Comm comm) {
    TIMED(0, 0, counts[0], PMPI_Alltoallw(in, in_counts, in_places, in_types, out, counts, places, out_types, comm));
}

int MPI_Reduce_scatter(const void *in, void *out, const int *counts, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    TIMED(0, 0, counts[0], PMPI_Reduce_scatter(in, out, counts, type, op, comm));
}

int MPI_Send(const void *data, int elements, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
    messages[0]++;
    TIMED(to, tag, elements, PMPI_Send(data, elements, type, to, tag, comm));
}

int MPI_Recv(void *data, int elements, MPI_Datatype type, int from, int tag, MPI_Comm comm, MPI_Status *status) {
    messages[1]++;
    TIMED(from, tag, elements, PMPI_Recv(data, elements, type, from, tag, comm, status == MPI_STATUS_IGNORE ? statuses : status));
}

int MPI_Isend(const void *data, int elements, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request) {
    count(to, tag, elements), messages[0]++;
    return PMPI_Isend(data, elements, type, to, tag, comm, request);
}

int MPI_Issend(const void *data, int elements, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request) {
    count(to, tag, elements), messages[0]++;
    return PMPI_Issend(data, elements, type, to, tag, comm, request);
}

int MPI_Irecv(void *data, int elements, MPI_Datatype type, int from, int tag, MPI_Comm comm, MPI_Request *request) {
    struct row *row = count(from, tag, 0);
    int code = PMPI_Irecv(data, elements, type, from, tag, comm, request);
    receives[slot_of((uintptr_t)*request)] = row;
    return code;
}

int MPI_Waitall(int length, MPI_Request *requests, MPI_Status *given) {
    struct row *row = enter(count(0, 0, 0));
    if (length > SLOTS) return leave(row, PMPI_Waitall(length, requests, given));
    MPI_Status *filled = given == MPI_STATUSES_IGNORE ? statuses : given;
    for (int i = 0; i < length; i++) awaited[i] = receives[slot_of((uintptr_t)(handles[i] = requests[i]))];
    int code = PMPI_Waitall(length, requests, filled);
    for (int i = 0; i < length; i++)
        if (awaited[i]) awaited[i]->bytes += filled[i].MPI_TAG, messages[1]++;
    return leave(row, code);
}

int MPI_Waitany(int length, MPI_Request *requests, int *index, MPI_Status *status) {
    TIMED(0, 0, 0, PMPI_Waitany(length, requests, index, status));
}

int MPI_Put(const void *data, int elements, MPI_Datatype type, int to, MPI_Aint offset, int target_elements,
            MPI_Datatype target_type, MPI_Win window) {
    count(to, 0, elements);
    return PMPI_Put(data, elements, type, to, offset, target_elements, target_type, window);
}

int MPI_Win_flush(int rank, MPI_Win window) { TIMED(rank, 0, 0, PMPI_Win_flush(rank, window)); }

int MPI_Test(MPI_Request *request, int *found, MPI_Status *status) { POLLED(PMPI_Test(request, found, status)); }

int MPI_Iprobe(int from, int tag, MPI_Comm comm, int *found, MPI_Status *status) {
    POLLED(PMPI_Iprobe(from, tag, comm, found, status));
}
