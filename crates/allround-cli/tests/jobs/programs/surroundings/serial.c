/* A serial stand-in for MPI (-DSTAND_IN), code that uses it (-DUSER), and a program that loads such code privately. */
int MPI_Init(int *, char ***), MPI_Bcast(int *, int, int, int, int), use_mpi(void);

#ifdef STAND_IN
int MPI_Init(int *argc, char ***argv) { return argc || argv; }
int MPI_Bcast(int *data, int count, int type, int root, int comm) { return *data = count + type + root + comm, 0; }
#elif defined(USER)
int use_mpi(void) {
    int data = 0, failed = MPI_Init(0, 0);
    for (int turn = 0; turn < 3; turn++) failed |= MPI_Bcast(&data, turn, 20, 300, 4000) || data != 4320 + turn;
    return failed;
}
#else
#include <dlfcn.h>
int main(int argc, char **argv) {
    void *user = dlopen(argv[1], argc > 2 ? RTLD_NOW | RTLD_GLOBAL : RTLD_NOW);
    return ((__typeof__(use_mpi) *)dlsym(user, "use_mpi"))();
}
#endif
