/* Reductions with the program's own op and datatype that fail, and whose error handler leaves by longjmp. The type can
 * still be freed at once afterwards. */
#include "../common/check.h"

#include <setjmp.h>

static jmp_buf after_the_call;
static int types_freed;

static void jump(MPI_Comm *failed, int *code, ...) {
    (void)failed, (void)code;
    longjmp(after_the_call, 1);
}

static void keep_first(void *first, void *second, int *count, MPI_Datatype *type) {
    (void)type;
    memcpy(second, first, *count * 2 * sizeof(int));
}

static int count_free(MPI_Datatype type, int key, void *value, void *state) {
    (void)type, (void)key, (void)value, (void)state;
    types_freed++;
    return MPI_SUCCESS;
}

/* After enough good calls, that of rank 1 is cached. */
static void fail_after(int good_calls) {
    static int own[4], result[4], key;
    static MPI_Comm comm;
    static MPI_Datatype type;
    static MPI_Op op;
    MPI_Errhandler handler;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_errhandler(jump, &handler), MPI_Comm_set_errhandler(comm, handler);
    MPI_Type_contiguous(2, MPI_INT, &type), MPI_Type_commit(&type), MPI_Op_create(keep_first, 0, &op);
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, count_free, &key, NULL), MPI_Type_set_attr(type, key, NULL);
    for (int turn = 0; turn < good_calls; turn++) MPI_Allreduce(own, result, 1, type, op, comm);
    if (!setjmp(after_the_call)) {
        MPI_Allreduce(own, result, rank == 0 ? 2 : 1, type, op, comm);
        CHECK(false, "(the call returned)");
    }
    types_freed = 0;
    MPI_Type_free(&type), MPI_Op_free(&op);
    CHECK_EQUAL(types_freed, 1);
}

static void at_first(void) { fail_after(0); }

static void when_cached(void) { fail_after(20); }

/* Only where another thread could free them does a blocking call hold its op and type. */
MAIN(MPI_THREAD_MULTIPLE, SCENARIO(at_first), SCENARIO(when_cached))
