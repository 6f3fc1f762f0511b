/* Objects that are freed while in use, handles that come back, and collectives in unexpected places. */
#include "../common/operation.h"

/* Gives the operation datatypes of its own, and returns how many. */
static int use_private_types(struct operation *o, MPI_Datatype *made) {
    struct side *sides[] = {&o->arguments.send, &o->arguments.receive};
    struct region *regions[] = {&o->send, &o->receive};
    int count = 0;
    for (int s = 0; s < 2; s++) {
        if (sides[s]->type == GARBAGE_TYPE) continue;
        MPI_Type_dup(sides[s]->type, &made[count]);
        sides[s]->type = made[count++];
        for (int i = 0; i < regions[s]->blocks && has_types_by_block(o->is.collective); i++) {
            MPI_Type_dup(regions[s]->types[i], &made[count]);
            regions[s]->types[i] = made[count++];
        }
    }
    return count;
}

/* Runs `free_things` while the request is pending on rank 0, or between a persistent request's making and start. */
static void free_in_the_middle(struct operation *o, void (*free_things)(void)) {
    static int turn;
    MPI_Request request;
    turn++;
    describe(o);
    if (rank != 0 && o->is.form == NONBLOCKING) sleep_until("freed", turn);
    call(&o->arguments, &request);
    free_things();
    if (rank == 0) announce("freed", turn);
    for (int start = 0; start < 2 && o->is.form == PERSISTENT_FORM; start++) {
        fill(o);
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        verify(o);
    }
    complete(o, request);
}

static MPI_Datatype doomed_types[2 * MAX_BLOCKS + 2];
static int doomed_count;

/* The next objects that the host makes get the same handles. */
static void replace_types(void) {
    for (int i = 0; i < doomed_count; i++) {
        MPI_Type_free(&doomed_types[i]);
        CHECK(doomed_types[i] == MPI_DATATYPE_NULL);
        MPI_Type_vector(5, 3, 11, MPI_CHAR, &doomed_types[i]);
        MPI_Type_commit(&doomed_types[i]);
    }
}

static void datatypes_freed_in_use(void) {
    struct team ring = ring_team(MPI_COMM_WORLD);
    for (int c = BCAST; c < COLLECTIVES; c++)
        for (int form = NONBLOCKING; form < FORMS && !reduces(c); form++) {
            struct operation *o = prepare(&ring, plain(c, form, 24000, 2 * c + form));
            doomed_count = use_private_types(o, doomed_types);
            free_in_the_middle(o, replace_types);
            for (int i = 0; i < doomed_count; i++) MPI_Type_free(&doomed_types[i]);
        }
    free_team(&ring);
}

static MPI_Op doomed_op;
static MPI_Datatype doomed_handle;
static enum shape doomed_shape;

static void compose_doomed(void *in, void *inout, int *count, MPI_Datatype *type) {
    CHECK(*type == doomed_handle);
    compose(in, inout, count, &datatypes[AFFINE][doomed_shape]);
}

static void replace_op_and_type(void) {
    MPI_Op_free(&doomed_op);
    CHECK(doomed_op == MPI_OP_NULL);
    MPI_Op_create(shuffled_sum, true, &doomed_op);
    replace_types();
}

static void ops_freed_in_use(void) {
    struct team world = world_team();
    for (int c = REDUCE; c <= EXSCAN; c++)
        for (int form = NONBLOCKING; form < FORMS; form++) {
            struct operation *o =
                prepare(&world, (struct recipe){c, form, AFFINE, COMPOSE, 24000, c, false, 2 * c + form});
            doomed_count = 1, doomed_shape = o->send.block[0].shape;
            o->arguments.receive.type = doomed_handle = doomed_types[0] = make_datatype(AFFINE, doomed_shape);
            MPI_Op_create(compose_doomed, false, &doomed_op);
            o->arguments.op = doomed_op;
            free_in_the_middle(o, replace_op_and_type);
            MPI_Op_free(&doomed_op);
            MPI_Type_free(&doomed_types[0]);
        }
}

/* A new communicator, which may get the old handle, is used while the old one's operation is unfinished. */
static void communicators_freed_in_use(void) {
    for (int turn = 0; turn < 4; turn++) {
        struct team old = ring_team(MPI_COMM_WORLD);
        struct operation *o =
            prepare(&old, plain(turn / 2 ? NEIGHBOR_ALLTOALL : ALLREDUCE, NONBLOCKING + turn % 2, 90000, turn));
        MPI_Request request;
        call(&o->arguments, &request);
        free_team(&old);
        CHECK(old.comm == MPI_COMM_NULL);
        struct team new = split_team(MPI_COMM_WORLD, 0, -rank);
        perform(&new, plain(ALLGATHER, BLOCKING, 100, turn));
        if (o->is.form == PERSISTENT_FORM) MPI_Start(&request);
        complete(o, request);
        free_team(&new);
    }
}

static void handles_come_back(void) {
    for (int turn = 0; turn < 6; turn++) {
        struct team team =
            turn % 3 == 2 ? ring_team(MPI_COMM_WORLD) : split_team(MPI_COMM_WORLD, turn % 3 && rank, -rank);
        for (int again = 0; again < 2 * SHAPES; again++) {
            for (int shape = 0; shape < SHAPES; shape++) MPI_Type_free(&datatypes[AFFINE][shape]);
            for (int n = 0; n < SHAPES; n++)
                datatypes[AFFINE][(n + again) % SHAPES] = make_datatype(AFFINE, (n + again) % SHAPES);
            MPI_Op_free(&ops[COMPOSE + again % 2]), MPI_Op_free(&ops[SHUFFLED_SUM - again % 2]);
            MPI_Op_create(compose, false, &ops[COMPOSE]);
            MPI_Op_create(shuffled_sum, true, &ops[SHUFFLED_SUM]);
            for (int op = COMPOSE; op <= SHUFFLED_SUM; op++)
                perform(&team, (struct recipe){ALLREDUCE, BLOCKING, AFFINE, op, 60, 0, false, again});
            perform(&team, (struct recipe){team.has_topology ? NEIGHBOR_ALLGATHER : BCAST, BLOCKING, AFFINE, SUM, 60, 0,
                                           false, again});
        }
        free_team(&team);
    }
}

/* MPICH has about 2,000 communicators in all, so these run out if a freed one is kept alive. */
static void freed_communicators_are_given_back(void) {
    for (int turn = 0; turn < 2200; turn++) {
        struct team team = dup_team(team_of(MPI_COMM_SELF, "self"));
        struct operation *o = prepare(&team, plain(ALLREDUCE, turn % FORMS, 1, turn));
        MPI_Request request = begin(o);
        free_team(&team);
        complete(o, request);
    }
}

static int callbacks;

static int on_copy(MPI_Comm comm, int key, void *extra, void *value, void *copy, int *keep) {
    struct team team = team_of(comm, "the communicator being copied");
    (void)key, (void)extra;
    perform(&team, plain(ALLREDUCE, BLOCKING, 5, ++callbacks));
    *(void **)copy = value, *keep = true;
    return MPI_SUCCESS;
}

static int on_delete(MPI_Comm comm, int key, void *value, void *extra) {
    struct team team = team_of(comm, "the communicator being freed"), world = world_team();
    (void)key, (void)value, (void)extra;
    perform(&team, plain(ALLGATHER, BLOCKING, 5, ++callbacks));
    perform(&world, plain(BCAST, NONBLOCKING, 5, callbacks));
    return MPI_SUCCESS;
}

static void collectives_in_attribute_callbacks(void) {
    struct team first = dup_team(world_team());
    int key;
    MPI_Comm_create_keyval(on_copy, on_delete, &key, NULL);
    MPI_Comm_set_attr(first.comm, key, NULL);
    struct team second = dup_team(first);
    perform(&second, plain(ALLTOALL, BLOCKING, 5, 1));
    free_team(&first), free_team(&second);
    MPI_Comm_free_keyval(&key);
    CHECK_EQUAL(callbacks, 3);
}

/* Libraries keep a private duplicate in an attribute, make it on first use and free it in the callback. */
static int free_private_duplicate(MPI_Comm comm, int key, void *team, void *extra) {
    (void)comm, (void)key, (void)extra;
    perform(team, plain(ALLREDUCE, BLOCKING, 5, 1));
    free_team(team);
    return MPI_SUCCESS;
}

static void communicators_freed_in_callbacks(void) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, free_private_duplicate, &key, NULL);
    for (int turn = 0; turn < 3; turn++) {
        struct team outer = split_team(MPI_COMM_WORLD, 0, turn % 2 ? rank : -rank), inner = dup_team(outer);
        MPI_Comm_set_attr(outer.comm, key, &inner);
        free_team(&outer);
        CHECK(inner.comm == MPI_COMM_NULL);
    }
    MPI_Comm_free_keyval(&key);
}

/* Finalize deletes the attributes of MPI_COMM_SELF first, while all of MPI still works. */
static int on_finalize(MPI_Comm comm, int key, void *value, void *extra) {
    struct team world = world_team(), late = dup_team(world);
    (void)comm, (void)key, (void)value, (void)extra;
    sprintf(doing, "finalize");
    for (int form = 0; form < FORMS; form++) perform(&world, plain(ALLREDUCE, form, 30000, form));
    perform(&late, plain(ALLGATHER, BLOCKING, 3, 1));
    free_team(&late);
    if (rank == 0) printf("finalizing\n");
    return MPI_SUCCESS;
}

static void finalize(void) {
    barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        SCENARIO(datatypes_freed_in_use),             SCENARIO(ops_freed_in_use),
        SCENARIO(communicators_freed_in_use),         SCENARIO(handles_come_back),
        SCENARIO(freed_communicators_are_given_back), SCENARIO(collectives_in_attribute_callbacks),
        SCENARIO(communicators_freed_in_callbacks)};
    int key;
    (void)argc;
    start_mpi(MPI_THREAD_SINGLE);
    atexit(finalize);
    make_types_and_ops();
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    run_scenarios(argv, scenarios, LENGTH(scenarios));
}
