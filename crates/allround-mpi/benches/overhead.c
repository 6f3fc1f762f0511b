/* What allround adds to a call: each is timed through its hook and straight at the host, in turns.
 *
 *   mpicc -O2 overhead.c -o overhead && allround run --observe -- mpirun -n 1 ./overhead [multiple]
 *
 * With an argument, it asks for MPI_THREAD_MULTIPLE.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

enum { CALLS = 2000, ROUNDS = 300 };

#define FUNCTIONS(X) X(Barrier) X(Allreduce) X(Bcast) X(Iallreduce) X(Send) X(Recv) X(Isend) X(Irecv) X(Wait) X(Test) X(Testany) X(Iprobe)
#define FIELD(name) __typeof__(&MPI_##name) name;
#define HOOKED(name) MPI_##name,
#define DIRECT(name) dlsym(library, "PMPI_" #name),

struct functions {
    FUNCTIONS(FIELD)
};

/* The best round of each, since anything else on the machine can only add time. */
#define COMPARE(name, calls_in_body, ...)                                                                              \
    do {                                                                                                               \
        double best[2] = {1e9, 1e9};                                                                                   \
        for (int round = 0; round < 2 * ROUNDS; round++) {                                                             \
            const struct functions mpi = ways[round % 2];                                                              \
            double start = MPI_Wtime();                                                                                \
            for (int call = 0; call < CALLS; call++) __VA_ARGS__;                                                      \
            double each = (MPI_Wtime() - start) * 1e9 / CALLS / calls_in_body;                                         \
            if (each < best[round % 2]) best[round % 2] = each;                                                        \
        }                                                                                                              \
        printf("%-32s%8.1f%8.1f\n", name, best[0], best[1] - best[0]);                                                 \
    } while (0)

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, argc > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    Dl_info host;
    dladdr(dlsym(RTLD_DEFAULT, "PMPI_Comm_rank"), &host);
    void *library = dlopen(host.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    const struct functions ways[2] = {{FUNCTIONS(DIRECT)}, {FUNCTIONS(HOOKED)}};
    MPI_Comm self = MPI_COMM_SELF;
    MPI_Request idle[4], send, receive;
    MPI_Status status;
    double out = 1, in;
    int flag, index;
    MPI_Datatype derived;
    MPI_Type_contiguous(2, MPI_FLOAT, &derived), MPI_Type_commit(&derived);

    printf("%-32s%8s%8s\n", "ns a call", "host", "added");
    COMPARE("Barrier", 1, mpi.Barrier(self));
    COMPARE("Allreduce", 1, mpi.Allreduce(&out, &in, 1, MPI_DOUBLE, MPI_SUM, self));
    COMPARE("Bcast of a derived type", 1, mpi.Bcast(&out, 1, derived, 0, self));
    COMPARE("Iallreduce, Wait", 2, mpi.Iallreduce(&out, &in, 1, MPI_DOUBLE, MPI_SUM, self, &send), mpi.Wait(&send, &status));
    COMPARE("Isend, Recv, Wait", 3, mpi.Isend(&out, 1, MPI_DOUBLE, 0, 0, self, &send),
            mpi.Recv(&in, 1, MPI_DOUBLE, 0, 0, self, &status), mpi.Wait(&send, &status));
    COMPARE("Irecv, Send, Wait", 3, mpi.Irecv(&in, 1, MPI_DOUBLE, 0, 0, self, &receive),
            mpi.Send(&out, 1, MPI_DOUBLE, 0, 0, self), mpi.Wait(&receive, &status));
    for (int i = 0; i < 4; i++) MPI_Irecv(NULL, 0, MPI_DOUBLE, 0, 1, self, &idle[i]);
    COMPARE("Test, finding nothing", 1, mpi.Test(idle, &flag, MPI_STATUS_IGNORE));
    COMPARE("Testany of 4, finding nothing", 1, mpi.Testany(4, idle, &index, &flag, &status));
    COMPARE("Iprobe, finding nothing", 1, mpi.Iprobe(0, 2, self, &flag, &status));
    for (int i = 0; i < 4; i++) MPI_Cancel(&idle[i]), MPI_Wait(&idle[i], &status);
    return MPI_Finalize();
}
