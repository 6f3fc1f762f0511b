/* Runs MPI through a dlopen handle to the library that the argument names. */
#include <dlfcn.h>

int main(int argc, char **argv) {
    void *mpi = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
    int (*init)(int *, char ***) = dlsym(mpi, "MPI_Init"), (*finalize)(void) = dlsym(mpi, "MPI_Finalize");
    return init(&argc, &argv) || finalize();
}
