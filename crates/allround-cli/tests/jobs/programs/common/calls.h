/* Any of the 22 collectives, in any form and spelling, through one function that tallies the calls. */
#pragma once
#include "check.h"
#include <ctype.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>

enum collective {
    BARRIER, BCAST, GATHER, GATHERV, SCATTER, SCATTERV, ALLGATHER, ALLGATHERV, ALLTOALL, ALLTOALLV, ALLTOALLW,
    REDUCE, ALLREDUCE, REDUCE_SCATTER, REDUCE_SCATTER_BLOCK, SCAN, EXSCAN,
    NEIGHBOR_ALLGATHER, NEIGHBOR_ALLGATHERV, NEIGHBOR_ALLTOALL, NEIGHBOR_ALLTOALLV, NEIGHBOR_ALLTOALLW, COLLECTIVES
};
static const char *const collective_names[] = {
    "Barrier", "Bcast", "Gather", "Gatherv", "Scatter", "Scatterv", "Allgather", "Allgatherv", "Alltoall", "Alltoallv",
    "Alltoallw", "Reduce", "Allreduce", "Reduce_scatter", "Reduce_scatter_block", "Scan", "Exscan",
    "Neighbor_allgather", "Neighbor_allgatherv", "Neighbor_alltoall", "Neighbor_alltoallv", "Neighbor_alltoallw"};

enum form { BLOCKING, NONBLOCKING, PERSISTENT_FORM, FORMS };

/* LARGE is the _c name. OTHER_PREFIX is whichever of MPI_x_init and MPIX_x_init the host's header lacks. */
enum spelling { USUAL, LARGE, OTHER_PREFIX, SPELLINGS };

static inline bool reduces(enum collective c) { return c >= REDUCE && c <= EXSCAN; }
static inline bool follows_topology(enum collective c) { return c >= NEIGHBOR_ALLGATHER; }
static inline bool is_rooted(enum collective c) { return (c >= BCAST && c <= SCATTERV) || c == REDUCE; }

#ifndef MAX_RANKS
#define MAX_RANKS 8
#endif
enum { MAX_BLOCKS = 2 * MAX_RANKS };

/* The arguments that describe one buffer, with the arrays at both widths. */
struct side {
    void *buffer;
    MPI_Count count;
    MPI_Datatype type;
    const int *counts, *displacements;
    const MPI_Count *large_counts;
    const MPI_Aint *large_displacements;
    const MPI_Datatype *types;
};

/* Bcast and the reductions take their count and type from `receive`. */
struct arguments {
    enum collective collective;
    enum form form;
    enum spelling spelling;
    struct side send, receive;
    MPI_Op op;
    bool user_op;
    int root;
    MPI_Comm comm;
};

static inline const char *function_name(char name[static 64], const char *prefix, enum collective c, enum form form) {
    const char *base = collective_names[c];
    if (form == NONBLOCKING) sprintf(name, "%s_I%c%s", prefix, tolower(base[0]), base + 1);
    else sprintf(name, "%s_%s%s", prefix, base, form == BLOCKING ? "" : "_init");
    return name;
}

/* Looks a name up as mpi4py does. Null if the process lacks it. */
static inline void *find_function(const struct arguments *a) {
    char name[64];
    bool extension = strstr(QUOTED(PERSISTENT(Barrier)), "MPIX") == NULL;
    function_name(name, a->spelling == OTHER_PREFIX && extension ? "MPIX" : "MPI", a->collective, a->form);
    if (a->spelling == LARGE) strcat(name, "_c");
    return dlsym(RTLD_DEFAULT, name);
}

static atomic_long calls_made[COLLECTIVES][FORMS], calls_needing_a_hook[COLLECTIVES][FORMS];

/* Leaves a line for each function: its name, its calls, and those that may go to a host without a progress hook. */
__attribute__((destructor)) static void write_tally(void) {
    char name[64];
    sprintf(name, "tally.%d", getpid());
    FILE *file = fopen(name, "w");
    CHECK(file);
    for (int c = 0; c < COLLECTIVES; c++)
        for (int form = 0; form < FORMS; form++)
            fprintf(file, "%s %ld %ld\n", function_name(name, "MPI", c, form), (long)calls_made[c][form],
                    (long)calls_needing_a_hook[c][form]);
    fclose(file);
}

static void say_what_hung(int number) {
    dprintf(STDERR_FILENO, "rank %d was ended in %s\n", rank, doing);
    usleep(100000);
    signal(number, SIG_DFL);
    raise(number);
}

__attribute__((constructor)) static void watch_for_the_time_limit(void) { signal(SIGTERM, say_what_hung); }

#define THROUGH(function, ...)                                                                                         \
    (a->form == BLOCKING      ? function(__VA_ARGS__)                                                                  \
     : a->form == NONBLOCKING ? function(__VA_ARGS__, request)                                                         \
                              : function(__VA_ARGS__, MPI_INFO_NULL, request))
#define BY_NAME(Name, Iname, ...)                                                                                      \
    (found                    ? THROUGH(found, __VA_ARGS__)                                                            \
     : a->form == BLOCKING    ? MPI_##Name(__VA_ARGS__)                                                                \
     : a->form == NONBLOCKING ? MPI_##Iname(__VA_ARGS__, request)                                                      \
                              : PERSISTENT(Name)(__VA_ARGS__, MPI_INFO_NULL, request))

/* The argument lists, once. Each user of this table says what COUNT, COUNTS and PLACES mean at its width. */
#define REGULAR(side) side->buffer, COUNT(side), side->type
#define VARYING(side) side->buffer, COUNTS(side), PLACES(side), side->type
#define REDUCTION(counts) s->buffer, r->buffer, counts, r->type, a->op
#define ARGUMENT_LISTS(ROW)                                                                                            \
    ROW(BARRIER, Barrier, Ibarrier, a->comm)                                                                           \
    ROW(BCAST, Bcast, Ibcast, REGULAR(r), a->root, a->comm)                                                            \
    ROW(GATHER, Gather, Igather, REGULAR(s), REGULAR(r), a->root, a->comm)                                             \
    ROW(GATHERV, Gatherv, Igatherv, REGULAR(s), VARYING(r), a->root, a->comm)                                          \
    ROW(SCATTER, Scatter, Iscatter, REGULAR(s), REGULAR(r), a->root, a->comm)                                          \
    ROW(SCATTERV, Scatterv, Iscatterv, VARYING(s), REGULAR(r), a->root, a->comm)                                       \
    ROW(ALLGATHER, Allgather, Iallgather, REGULAR(s), REGULAR(r), a->comm)                                             \
    ROW(ALLGATHERV, Allgatherv, Iallgatherv, REGULAR(s), VARYING(r), a->comm)                                          \
    ROW(ALLTOALL, Alltoall, Ialltoall, REGULAR(s), REGULAR(r), a->comm)                                                \
    ROW(ALLTOALLV, Alltoallv, Ialltoallv, VARYING(s), VARYING(r), a->comm)                                             \
    ROW(ALLTOALLW, Alltoallw, Ialltoallw, s->buffer, COUNTS(s), PLACES(s), s->types, r->buffer, COUNTS(r), PLACES(r),  \
        r->types, a->comm)                                                                                             \
    ROW(REDUCE, Reduce, Ireduce, REDUCTION(COUNT(r)), a->root, a->comm)                                                \
    ROW(ALLREDUCE, Allreduce, Iallreduce, REDUCTION(COUNT(r)), a->comm)                                                \
    ROW(REDUCE_SCATTER, Reduce_scatter, Ireduce_scatter, REDUCTION(COUNTS(r)), a->comm)                                \
    ROW(REDUCE_SCATTER_BLOCK, Reduce_scatter_block, Ireduce_scatter_block, REDUCTION(COUNT(r)), a->comm)               \
    ROW(SCAN, Scan, Iscan, REDUCTION(COUNT(r)), a->comm)                                                               \
    ROW(EXSCAN, Exscan, Iexscan, REDUCTION(COUNT(r)), a->comm)                                                         \
    ROW(NEIGHBOR_ALLGATHER, Neighbor_allgather, Ineighbor_allgather, REGULAR(s), REGULAR(r), a->comm)                  \
    ROW(NEIGHBOR_ALLGATHERV, Neighbor_allgatherv, Ineighbor_allgatherv, REGULAR(s), VARYING(r), a->comm)               \
    ROW(NEIGHBOR_ALLTOALL, Neighbor_alltoall, Ineighbor_alltoall, REGULAR(s), REGULAR(r), a->comm)                     \
    ROW(NEIGHBOR_ALLTOALLV, Neighbor_alltoallv, Ineighbor_alltoallv, VARYING(s), VARYING(r), a->comm)                  \
    ROW(NEIGHBOR_ALLTOALLW, Neighbor_alltoallw, Ineighbor_alltoallw, s->buffer, COUNTS(s), s->large_displacements,     \
        s->types, r->buffer, COUNTS(r), r->large_displacements, r->types, a->comm)

/* Makes the call. A spelling that the process lacks gives way to the usual one. */
static inline int call(const struct arguments *a, MPI_Request *request) {
    const struct side *s = &a->send, *r = &a->receive;
    int (*found)() = a->spelling == USUAL ? NULL : find_function(a);
    calls_made[a->collective][a->form]++;
    calls_needing_a_hook[a->collective][a->form] += a->user_op && a->form != BLOCKING;

#define COUNT(side) side->count
#define COUNTS(side) side->large_counts
#define PLACES(side) side->large_displacements
#define LARGE_ROW(c, Name, Iname, ...) if (a->collective == c) return THROUGH(found, __VA_ARGS__);
    if (found && a->spelling == LARGE) { ARGUMENT_LISTS(LARGE_ROW) }
#undef COUNT
#undef COUNTS
#undef PLACES

#define COUNT(side) (int)side->count
#define COUNTS(side) side->counts
#define PLACES(side) side->displacements
#define USUAL_ROW(c, Name, Iname, ...) if (a->collective == c) return BY_NAME(Name, Iname, __VA_ARGS__);
    ARGUMENT_LISTS(USUAL_ROW)
#undef COUNT
#undef COUNTS
#undef PLACES
    abort();
}

/* Makes the call and completes it, whatever its form. Returns the first error. */
static inline int call_and_wait(const struct arguments *a) {
    MPI_Request request = MPI_REQUEST_NULL;
    int error = call(a, &request);
    if (error || a->form == BLOCKING) return error;
    if (a->form == PERSISTENT_FORM) error = MPI_Start(&request);
    if (!error) error = MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (a->form == PERSISTENT_FORM && request != MPI_REQUEST_NULL) MPI_Request_free(&request);
    return error;
}

static inline void barrier(MPI_Comm comm) { call(&(struct arguments){.collective = BARRIER, .comm = comm}, NULL); }
