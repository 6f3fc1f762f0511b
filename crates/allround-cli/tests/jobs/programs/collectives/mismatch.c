/* One rank's call differs from the others': mismatch FAULT ODD_RANK FORM COUNT [return].
 *
 * With `return`, errors are returned, and the first rank to get one prints its text and ends the job. */
#include "../common/calls.h"

static void stop_on(int error) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    if (error == MPI_SUCCESS) return;
    MPI_Error_string(error, text, &length);
    printf("returned: %s\n", text);
    usleep(100000);
    _exit(3);
}

int main(int argc, char **argv) {
    start_mpi(MPI_THREAD_SINGLE);
    CHECK(argc >= 5);
    const char *fault = argv[1];
    bool odd = rank == atoi(argv[2]);
    int count = atoi(argv[4]);
    if (argc > 5) MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    struct arguments a = {.collective = ALLREDUCE, .form = atoi(argv[3]), .op = MPI_SUM, .comm = MPI_COMM_WORLD,
                          .send = {.buffer = zeroed(2 * count * ranks, sizeof(int)), .count = count, .type = MPI_INT}};
    a.receive = a.send, a.receive.buffer = zeroed(2 * count * ranks, sizeof(int));
    stop_on(call_and_wait(&a));

    if (!strcmp(fault, "collective")) a.collective = odd ? ALLGATHER : ALLREDUCE;
    else if (!strcmp(fault, "barrier")) a.collective = odd ? BARRIER : ALLREDUCE;
    else if (!strcmp(fault, "op")) a.op = odd ? MPI_MAX : MPI_SUM;
    else if (!strcmp(fault, "size")) a.receive.count *= odd ? 2 : 1;
    else if (!strcmp(fault, "nothing")) a.receive.count *= !odd;
    else if (!strcmp(fault, "block")) a.collective = ALLTOALL, a.send.count = a.receive.count *= odd ? 2 : 1;
    else if (!strcmp(fault, "truncation")) a.collective = BCAST, a.root = 1, a.receive.count *= odd ? 1 : 2;
    /* The odd rank takes itself for the root, or sends to a rank that does not. */
    else if (!strcmp(fault, "bcast_root")) a.collective = BCAST, a.root = odd ? rank : 1;
    else if (!strcmp(fault, "reduce_root")) a.collective = REDUCE, a.root = odd ? rank : 1;
    else if (!strcmp(fault, "unheard_root")) a.collective = GATHER, a.root = odd ? (rank ? 0 : ranks - 1) : 1;
    else CHECK(false, "(no fault %s)", fault);
    stop_on(call_and_wait(&a));
    stop_on(MPI_Barrier(MPI_COMM_WORLD));
    printf("unnoticed\n");
    return MPI_Finalize();
}
