// Exceptions from an error handler reach the program, through calls that the host and that the engine refuse.
#define OMPI_SKIP_MPICXX 1
#define MPICH_SKIP_MPICXX 1
#include <mpi.h>

struct Failure {};

static void fail(MPI_Comm *, int *, ...) { throw Failure{}; }

template <typename Call> static bool throws(Call call) {
    try {
        call();
    } catch (const Failure &) {
        return true;
    }
    return false;
}

int main() {
    MPI_Errhandler handler;
    MPI_Comm comm;
    MPI_Request request;
    int one = 1, sum = 0, ranks;
    bool all = true;
    MPI_Init(nullptr, nullptr);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_size(comm, &ranks);
    MPI_Comm_create_errhandler(fail, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    for (int turn = 0; turn < 3; turn++) {
        all &= throws([&] { MPI_Recv(&one, 1, MPI_INT, ranks, 0, comm, MPI_STATUS_IGNORE); });
        all &= throws([&] { MPI_Reduce(&one, &sum, 1, MPI_INT, MPI_SUM, ranks, comm); });
        all &= throws([&] { MPI_Ibcast(&one, -1, MPI_INT, 0, comm, &request); });
        MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm);
    }
    MPI_Finalize();
    return !all || sum != ranks;
}
