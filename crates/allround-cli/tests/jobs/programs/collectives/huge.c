/* Counts, sizes and offsets beyond 2^31, on two ranks with a little over 2 GiB each. */
#include "../common/calls.h"
#include <sys/mman.h>

#define BYTES ((1l << 31) + (1 << 20))
#define WORDS (BYTES / 8)
static uint64_t *words;

static void fill(uint64_t factor) {
    for (long i = 0; i < WORDS; i++) words[i] = factor * i;
}

static void check(long from, long to, uint64_t factor) {
    for (long i = from; i < to; i++) CHECK(words[i] == factor * i, "(word %ld)", i);
}

int main(void) {
    start_mpi(MPI_THREAD_SINGLE);
    CHECK_EQUAL(ranks, 2);
    words = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(words != MAP_FAILED);
    madvise(words, BYTES, MADV_HUGEPAGE);
    struct arguments a = {.send = {.buffer = MPI_IN_PLACE}, .comm = MPI_COMM_WORLD};

    sprintf(doing, "an int count of more than 2 GiB");
    fill(rank + 1);
    a.collective = ALLREDUCE, a.op = MPI_SUM;
    a.receive = (struct side){.buffer = words, .count = WORDS, .type = MPI_UINT64_T};
    call_and_wait(&a);
    check(0, WORDS, 3);

    sprintf(doing, "a count beyond an int, and a datatype of more than 2 GiB");
    MPI_Datatype mebibyte, everything;
    MPI_Type_contiguous(1 << 20, MPI_BYTE, &mebibyte);
    MPI_Type_contiguous(BYTES >> 20, mebibyte, &everything);
    MPI_Type_commit(&mebibyte), MPI_Type_commit(&everything);
    if (rank == 0) fill(5);
    a.collective = BCAST, a.spelling = rank == 0 ? LARGE : USUAL;
    a.receive.count = rank == 0 ? BYTES : 1, a.receive.type = rank == 0 ? MPI_BYTE : everything;
    CHECK(find_function(&a));
    call_and_wait(&a);
    check(0, WORDS, 5);

    sprintf(doing, "a reduction with a count beyond an int");
    if (rank == 1) fill(0);
    a.collective = REDUCE, a.form = NONBLOCKING, a.spelling = LARGE, a.op = MPI_BXOR, a.root = 1;
    a.send.buffer = rank == 1 ? MPI_IN_PLACE : words, a.receive.count = BYTES, a.receive.type = MPI_BYTE;
    call_and_wait(&a);
    check(0, WORDS, 5);

    sprintf(doing, "displacements beyond 2 GiB");
    for (a.spelling = USUAL; a.spelling <= LARGE; a.spelling++) {
        long last = WORDS - (1 << 17), own = rank ? last : 0;
        for (long i = own; i < own + (1 << 17); i++) words[i] = (7 + a.spelling) * i;
        a.collective = ALLGATHERV, a.form = PERSISTENT_FORM, a.send.buffer = MPI_IN_PLACE;
        a.receive = (struct side){words, 0, a.spelling == LARGE ? MPI_BYTE : mebibyte, (int[]){1, 1}, (int[]){0, 2048},
                                  (MPI_Count[]){1 << 20, 1 << 20}, (MPI_Aint[]){0, 1l << 31}, NULL};
        call_and_wait(&a);
        check(0, 1 << 17, 7 + a.spelling), check(last, WORDS, 7 + a.spelling);
    }
    MPI_Type_free(&mebibyte), MPI_Type_free(&everything);
    return MPI_Finalize();
}
