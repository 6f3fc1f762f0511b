/* An MPI of no known ABI for one process, and with -DPROGRAM a program that uses it. Its handles are structures'
 * addresses, and it checks that every argument arrives as it was passed. */
#include <stdio.h>
#include <string.h>

struct handle { int secret; };
int MPI_Init(int *argc, char ***argv);
int MPI_Gatherv(const long *, int, struct handle *, long *, const int *, const int *, struct handle *, int,
                struct handle *);
int MPI_Finalize(void);

#ifdef PROGRAM
int main(int argc, char **argv) {
    struct handle type = {1}, comm = {2};
    long in = 42, out[3] = {0};
    int failed = MPI_Init(&argc, &argv);
    for (int turn = 0; turn < 3; turn++)
        failed |= MPI_Gatherv(&in, 1, &type, out, (int[]){1}, &turn, &type, 77, &comm) != 1234;
    printf("gathered %ld %ld %ld\n", out[0], out[1], out[2]);
    return failed | MPI_Finalize();
}
#else
#pragma weak MPI_Init = PMPI_Init
#pragma weak MPI_Gatherv = PMPI_Gatherv
#pragma weak MPI_Finalize = PMPI_Finalize
#pragma weak MPI_Get_library_version = PMPI_Get_library_version

int PMPI_Init(int *argc, char ***argv) { return *argc != 1 || (*argv)[1] != NULL; }
int PMPI_Finalize(void) { return 0; }
int PMPI_Comm_rank(struct handle *comm, int *rank) { return *rank = comm->secret - 2; }
int PMPI_Get_library_version(char *text, int *length) { return *length = strlen(strcpy(text, "Mock MPI 1.0")), 0; }

int PMPI_Gatherv(const long *in, int count, struct handle *in_type, long *out, const int *counts, const int *places,
                 struct handle *out_type, int root, struct handle *comm) {
    if (count != counts[0] || in_type != out_type || in_type->secret != 1 || root != 77 || comm->secret != 2) return 1;
    out[places[0]] = *in;
    return 1234;
}
#endif
