/* A tool that reaches the host with dlsym. With -DBOTH_NAMES it also takes the PMPI name, as Darshan does. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

#ifdef BOTH_NAMES
#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, "P" #name))
int PMPI_Init_thread(int *, char ***, int, int *) __attribute__((alias("MPI_Init_thread")));
int PMPI_Finalize(void) __attribute__((alias("MPI_Finalize")));
#else
#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_DEFAULT, "P" #name))
#endif

int MPI_Init_thread(int *argc, char ***argv, int wanted, int *given) {
    puts("the tool starts");
    return NEXT(MPI_Init_thread)(argc, argv, wanted, given);
}

int MPI_Finalize(void) {
    int one = 1, ranks;
    PMPI_Allreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("the tool ends on %d ranks\n", ranks);
    return NEXT(MPI_Finalize)();
}

#ifdef BARRIERS
int MPI_Barrier(MPI_Comm comm) {
    puts("the tool sees a barrier");
    return NEXT(MPI_Barrier)(comm);
}
#endif
