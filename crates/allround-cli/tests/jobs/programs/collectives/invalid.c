/* All ranks pass the same invalid argument. Each gets MPI's class for it, returned or given once to the communicator's
 * handler, and the communicator goes on working. */
#include "../common/operation.h"

static struct team ring;
static int handled, handled_class;

static void handler(MPI_Comm *comm, int *code, ...) {
    CHECK(*comm == ring.comm);
    handled++;
    MPI_Error_class(*code, &handled_class);
}

/* `spoil` returns false where its argument does not apply. */
static void expect_class(bool (*spoil)(struct operation *), int wanted) {
    MPI_Errhandler errhandler;
    ring = ring_team(MPI_COMM_WORLD);
    if (wanted == MPI_ERR_TOPOLOGY) {
        MPI_Comm with_topology = ring.comm;
        MPI_Comm_split(with_topology, 0, 0, &ring.comm);
        MPI_Comm_free(&with_topology);
    }
    MPI_Comm_create_errhandler(handler, &errhandler);
    for (int turn = 0; turn < 2 * FORMS * COLLECTIVES; turn++) {
        struct operation *o = prepare(&ring, plain(turn % COLLECTIVES, turn / COLLECTIVES % FORMS, 6, turn));
        if (turn < FORMS * COLLECTIVES) o->arguments.spelling = USUAL;
        /* Open MPI checks arguments that it should ignore. */
        if (o->arguments.send.type == GARBAGE_TYPE) o->arguments.send = o->arguments.receive;
        if (o->arguments.receive.type == GARBAGE_TYPE) o->arguments.receive = o->arguments.send;
        if (!spoil(o)) continue;
        MPI_Request request;
        int class;
        describe(o);
        handled = 0;
        MPI_Comm_set_errhandler(ring.comm, MPI_ERRORS_RETURN);
        MPI_Error_class(call(&o->arguments, &request), &class);
        CHECK_EQUAL(class, wanted);
        MPI_Comm_set_errhandler(ring.comm, errhandler);
        call(&o->arguments, &request);
        CHECK_EQUAL(handled, 1);
        CHECK_EQUAL(handled_class, wanted);
        perform(&ring, plain(ALLREDUCE, BLOCKING, 1, turn));
    }
    MPI_Errhandler_free(&errhandler);
    free_team(&ring);
}

static bool set_counts(struct operation *o, int count) {
    o->arguments.send.count = o->arguments.receive.count = count;
    for (struct region *region = &o->send; region <= &o->receive; region++)
        for (int i = 0; i < MAX_BLOCKS; i++) region->counts[i] = region->large_counts[i] = count;
    return o->is.collective != BARRIER;
}

static bool set_types(struct operation *o, MPI_Datatype type) {
    o->arguments.send.type = o->arguments.receive.type = type;
    for (int i = 0; i < MAX_BLOCKS; i++) o->send.types[i] = o->receive.types[i] = type;
    return set_counts(o, 1);
}

static bool set_op(struct operation *o, MPI_Op op, MPI_Datatype type) {
    o->arguments.op = op;
    return set_types(o, type) && reduces(o->is.collective);
}

static bool set_root(struct operation *o, int root) {
    o->arguments.root = root;
    return is_rooted(o->is.collective);
}

static MPI_Datatype uncommitted;

static bool negative_count(struct operation *o) { return set_counts(o, -1); }
static bool null_type(struct operation *o) { return !reduces(o->is.collective) && set_types(o, MPI_DATATYPE_NULL); }

static bool uncommitted_type(struct operation *o) {
#ifdef OPEN_MPI
    if (o->is.collective == SCATTER || o->is.collective == SCATTERV) return false; /* It lets that pass. */
#endif
    return !reduces(o->is.collective) && set_types(o, uncommitted);
}

static bool root_too_large(struct operation *o) { return set_root(o, ranks); }
static bool root_negative(struct operation *o) { return set_root(o, -77); }
static bool null_op(struct operation *o) { return set_op(o, MPI_OP_NULL, MPI_INT); }
static bool bitwise_on_double(struct operation *o) { return set_op(o, MPI_BAND, MPI_DOUBLE); }
static bool maxloc_on_int(struct operation *o) { return set_op(o, MPI_MAXLOC, MPI_INT); }
static bool neighbors(struct operation *o) { return follows_topology(o->is.collective) && set_types(o, MPI_INT); }

static void counts(void) { expect_class(negative_count, MPI_ERR_COUNT); }
static void roots(void) { expect_class(root_too_large, MPI_ERR_ROOT), expect_class(root_negative, MPI_ERR_ROOT); }
static void missing_topology(void) { expect_class(neighbors, MPI_ERR_TOPOLOGY); }

static void types(void) {
    MPI_Type_contiguous(1, MPI_UINT64_T, &uncommitted);
    expect_class(null_type, MPI_ERR_TYPE);
    expect_class(uncommitted_type, MPI_ERR_TYPE);
    MPI_Type_free(&uncommitted);
}

static void operations(void) {
    expect_class(null_op, MPI_ERR_OP);
    expect_class(bitwise_on_double, MPI_ERR_OP);
    expect_class(maxloc_on_int, MPI_ERR_OP);
}

/* With no communicator, MPI 3 raises the error on MPI_COMM_WORLD and MPI 4 on MPI_COMM_SELF. */
static void null_communicator(void) {
    ring = ring_team(MPI_COMM_WORLD);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    for (int turn = 0; turn < FORMS * COLLECTIVES; turn++) {
        struct operation *o = prepare(&ring, plain(turn % COLLECTIVES, turn / COLLECTIVES, 6, turn));
        MPI_Request request;
        int class;
        describe(o);
        o->arguments.comm = MPI_COMM_NULL;
        MPI_Error_class(call(&o->arguments, &request), &class);
        CHECK_EQUAL(class, MPI_ERR_COMM);
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
    free_team(&ring);
}

MAIN_WITH_TYPES(MPI_THREAD_SINGLE, SCENARIO(counts), SCENARIO(roots), SCENARIO(missing_topology), SCENARIO(types),
                SCENARIO(operations), SCENARIO(null_communicator))
