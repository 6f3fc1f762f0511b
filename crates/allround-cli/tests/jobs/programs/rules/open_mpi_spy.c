/* Stands before some of Open MPI's algorithms: it tells of one broadcast, breaks another, and slows all allreduces but
   one. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Enough words for any of them: a callee reads only its own. */
#define WORDS long a, long b, long c, long d, long e, long f, long g, long h
#define BEFORE(name, action)                                                                                           \
    int ompi_coll_base_##name(WORDS) {                                                                                 \
        int (*real)(WORDS) = dlsym(RTLD_NEXT, "ompi_coll_base_" #name);                                                \
        if (!real) real = dlsym(dlopen("libmpi.so.40", RTLD_NOW | RTLD_NOLOAD), "ompi_coll_base_" #name);              \
        action;                                                                                                        \
        return real(a, b, c, d, e, f, g, h);                                                                           \
    }

BEFORE(bcast_intra_chain, if (getenv("TELL")) printf("chain of %d, segment %d, fanout %d\n", (int)b, (int)g, (int)h))
BEFORE(bcast_intra_scatter_allgather_ring, return 0)
BEFORE(allreduce_intra_basic_linear, usleep(1000))
BEFORE(allreduce_intra_recursivedoubling, usleep(1000))
BEFORE(allreduce_intra_ring, usleep(1000))
BEFORE(allreduce_intra_ring_segmented, usleep(1000))
BEFORE(allreduce_intra_redscat_allgather, usleep(1000))
