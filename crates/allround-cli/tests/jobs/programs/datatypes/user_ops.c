/* The program's own ops on awkward datatypes, and ops and types that are freed or refused. */
#include "../common/check.h"
#include <sys/mman.h>

/* Decimal digits, which the op joins in rank order. */
typedef struct {
    uint64_t value, scale;
} digits;

/* Element e has `fields` numbers, at `first + e * extent + f * step` bytes. */
static struct shape {
    long first, extent, fields, step;
} shape;
static MPI_Datatype type;
static MPI_Op op;

static digits *field(void *base, long element, long index) {
    return (digits *)((uintptr_t)base + shape.first + element * shape.extent + index * shape.step);
}

static uint64_t digit(int of_rank, long element, long index) { return (of_rank + 3 * element + index) % 10; }

/* It spoils its first operand, as some programs' ops do. */
static void join(void *left, void *right, int *count, MPI_Datatype *given) {
    CHECK(*given == type && (uintptr_t)field(left, 0, 0) % 8 == 0 && (uintptr_t)field(right, 0, 0) % 8 == 0);
    for (long element = 0; element < *count; element++)
        for (long index = 0; index < shape.fields; index++) {
            digits *a = field(left, element, index), *b = field(right, element, index);
            *b = (digits){a->value * b->scale + b->value, a->scale * b->scale};
            *a = (digits){0, 0};
        }
}

static void make(struct shape wanted) {
    MPI_Datatype fields, shifted;
    shape = wanted;
    MPI_Type_create_hvector(shape.fields, 2, shape.step, MPI_UINT64_T, &fields);
    MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){shape.first}, fields, &shifted);
    MPI_Type_create_resized(shifted, shape.first, shape.extent, &type);
    MPI_Type_commit(&type), MPI_Type_free(&fields), MPI_Type_free(&shifted);
    MPI_Op_create(join, false, &op);
}

static void fill(void *base, int count) {
    for (long element = 0; element < count; element++)
        for (long index = 0; index < shape.fields; index++) *field(base, element, index) = (digits){digit(rank, element, index), 10};
}

static void expect_joined(void *base, int count, int first_rank, int last_rank) {
    for (long element = 0; element < count; element++)
        for (long index = 0; index < shape.fields; index++) {
            uint64_t wanted = 0;
            for (int r = first_rank; r <= last_rank; r++) wanted = wanted * 10 + digit(r, element, index);
            CHECK_EQUAL(field(base, element, index)->value, wanted);
        }
}

/* The two buffers reach this far on both sides of their bases. */
static const long REACH = 12l << 30;

static void reduce_shape(struct shape wanted, int count) {
    char *memory = mmap(NULL, 4 * REACH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(memory != MAP_FAILED);
    char *in = memory + REACH, *out = memory + 3 * REACH;
    make(wanted), fill(in, count);
    MPI_Allreduce(in, out, count, type, op, MPI_COMM_WORLD);
    expect_joined(out, count, 0, ranks - 1);
    MPI_Scan(in, out, count, type, op, MPI_COMM_WORLD);
    expect_joined(out, count, 0, rank);
    expect_joined(in, count, rank, rank);
    MPI_Op_free(&op), MPI_Type_free(&type), munmap(memory, 4 * REACH);
}

static void dense(void) { reduce_shape((struct shape){0, 16, 1, 16}, 50000); }
static void lower_bound_and_holes(void) { reduce_shape((struct shape){-1000, 88, 3, 24}, 9000); }
static void negative_extent(void) { reduce_shape((struct shape){40, -64, 2, -32}, 9000); }
static void interleaved_elements(void) { reduce_shape((struct shape){0, 16, 4, 1600}, 100); }
static void huge_extent(void) { reduce_shape((struct shape){8, 5l << 30, 2, 16}, 3); }
static void fields_far_apart(void) { reduce_shape((struct shape){0, 16, 2, -(5l << 30)}, 3); }
static void huge_elements(void) { reduce_shape((struct shape){0, 24 * 200000, 200000, 24}, 2); }

/* Calls that are small enough for the fast path come again on other buffers, and several are in flight at once. */
static void small_with_holes(void) {
    enum { CALLS = 8, COUNT = 3 };
    static _Alignas(16) char in[CALLS][1024], out[CALLS][1024];
    MPI_Request requests[CALLS];
    make((struct shape){8, 88, 3, 24});
    for (int i = 0; i < CALLS; i++) fill(in[i], COUNT), MPI_Allreduce(in[i], out[i], COUNT, type, op, MPI_COMM_WORLD);
    for (int i = 0; i < CALLS; i++) expect_joined(out[i], COUNT, 0, ranks - 1), expect_joined(in[i], COUNT, rank, rank);
    for (int i = 0; i < CALLS; i++) MPI_Iallreduce(MPI_IN_PLACE, in[i], COUNT, type, op, MPI_COMM_WORLD, &requests[i]);
    MPI_Waitall(CALLS, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < CALLS; i++) expect_joined(in[i], COUNT, 0, ranks - 1);
    MPI_Op_free(&op), MPI_Type_free(&type);
}

static void absolute_addresses(void) {
    digits numbers[4] = {{0}};
    MPI_Aint address;
    MPI_Get_address(numbers, &address);
    make((struct shape){address, 32, 2, 16}), fill(MPI_BOTTOM, 2);
    MPI_Allreduce(MPI_IN_PLACE, MPI_BOTTOM, 2, type, op, MPI_COMM_WORLD);
    expect_joined(MPI_BOTTOM, 2, 0, ranks - 1);
    MPI_Op_free(&op), MPI_Type_free(&type);
}

static void never_called(void *left, void *right, int *count, MPI_Datatype *given) {
    (void)left, (void)right, (void)count, (void)given;
    CHECK(false);
}

static int count_deletion(MPI_Datatype deleted, int key, void *counter, void *extra) {
    (void)deleted, (void)key, (void)extra;
    return ++*(int *)counter, MPI_SUCCESS;
}

/* New objects would take the freed handles at once, if the host had really freed them. */
static void freed_while_in_use(void) {
    enum { COUNT = 20000 };
    static digits in[2 * COUNT], out[2][2 * COUNT];
    int key, deletions = 0;
    MPI_Request pending, persistent;
    make((struct shape){0, 32, 1, 16}), fill(in, COUNT);
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, count_deletion, &key, NULL);
    MPI_Type_set_attr(type, key, &deletions);
    PERSISTENT(Allreduce)(in, out[0], COUNT, type, op, MPI_COMM_WORLD, MPI_INFO_NULL, &persistent);
    MPI_Iallreduce(in, out[1], COUNT, type, op, MPI_COMM_WORLD, &pending);

    MPI_Datatype other_type = type;
    MPI_Op other_op = op;
    MPI_Op_free(&other_op), MPI_Type_free(&other_type);
    CHECK(other_op == MPI_OP_NULL && other_type == MPI_DATATYPE_NULL);
    MPI_Op_create(never_called, true, &other_op), MPI_Type_contiguous(3, MPI_CHAR, &other_type);

    MPI_Wait(&pending, MPI_STATUS_IGNORE);
    expect_joined(out[1], COUNT, 0, ranks - 1);
    MPI_Start(&persistent), MPI_Wait(&persistent, MPI_STATUS_IGNORE);
    expect_joined(out[0], COUNT, 0, ranks - 1);
    CHECK_EQUAL(deletions, 0);
    MPI_Request_free(&persistent);
    CHECK_EQUAL(deletions, 1);
    MPI_Op_free(&other_op), MPI_Type_free(&other_type), MPI_Type_free_keyval(&key);
}

static int errors, last_class;

static void count_error(MPI_Comm *comm, int *code, ...) {
    (void)comm;
    errors++, MPI_Error_class(*code, &last_class);
}

/* The handlers of the world and of self stay fatal, so no question of ours may fail on them. */
static void refusals_reach_the_handler_once(void) {
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Datatype uncommitted;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm), MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Type_contiguous(2, MPI_INT, &uncommitted);
    make((struct shape){0, 16, 1, 16});
    struct {
        MPI_Datatype type;
        MPI_Op op;
        int class;
    } calls[] = {{uncommitted, op, MPI_ERR_TYPE},    {MPI_DATATYPE_NULL, op, MPI_ERR_TYPE}, {MPI_INT, MPI_OP_NULL, MPI_ERR_OP},
                 {MPI_DOUBLE, MPI_BAND, MPI_ERR_OP}, {MPI_INT, MPI_MAXLOC, MPI_ERR_OP},     {type, MPI_SUM, MPI_ERR_OP}};
    for (int i = 0; i < LENGTH(calls); i++) {
        digits in = {0}, out;
        /* MPICH 5 returns success from a call whose error went to a handler. */
        MPI_Reduce(&in, &out, 1, calls[i].type, calls[i].op, 0, comm);
        CHECK(errors == i + 1 && last_class == calls[i].class, "(call %d: %d errors, class %d)", i, errors, last_class);
    }
    MPI_Op_free(&op), MPI_Type_free(&type), MPI_Type_free(&uncommitted);
    MPI_Errhandler_free(&handler), MPI_Comm_free(&comm);
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(dense), SCENARIO(lower_bound_and_holes), SCENARIO(negative_extent),
     SCENARIO(interleaved_elements), SCENARIO(huge_extent), SCENARIO(fields_far_apart), SCENARIO(huge_elements),
     SCENARIO(small_with_holes), SCENARIO(absolute_addresses), SCENARIO(freed_while_in_use),
     SCENARIO(refusals_reach_the_handler_once))
