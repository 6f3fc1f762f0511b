/* A call in a function that stripping makes nameless, right after one whose name stays. */
#include <mpi.h>

__attribute__((noinline)) int exported(int value) { return value + 1; }

/* The name is C++'s for solver::step(int). */
static int step(int value) __asm__("_ZN6solver4stepEi");
__attribute__((noinline)) static int step(int value) {
    return MPI_Barrier(MPI_COMM_WORLD) + value; /* site */
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int result = step(exported(argc));
    return MPI_Finalize() + (result != argc + 1);
}
