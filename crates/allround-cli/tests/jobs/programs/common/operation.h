/* One collective with its buffers, and with the bytes that the MPI standard says they must hold afterwards.
 *
 * Every byte is compared, so a write to a gap, a margin or a send buffer fails too. Arguments that MPI ignores hold
 * garbage. Datatypes, displacements and spellings differ between the ranks wherever MPI allows it. */
#pragma once
#include "teams.h"

/* What all ranks agree on. */
struct recipe {
    enum collective collective;
    enum form form;
    enum kind kind;
    enum op op;
    long items; /* of the vector or of one block; in a v or w form, the most of any block */
    int root;
    bool in_place;
    uint64_t seed;
};

enum { MARGIN = 64, GARBAGE_COUNT = -12345 };
#define GARBAGE_POINTER ((void *)24)
#define GARBAGE_TYPE ((MPI_Datatype)(uintptr_t)24)

/* Where the buffers come from. */
static void *(*take_memory)(size_t) = malloc;
static void (*give_memory)(void *) = free;

struct block {
    int from, to, label; /* whose data it is; `from` is NOBODY for a block that stays as it is */
    long items, place;   /* the place is in items from the buffer's address */
    enum shape shape;
};

struct region {
    int blocks;
    struct block block[MAX_BLOCKS];
    unsigned char *memory, *expected;
    long bytes, origin; /* the origin is the offset in memory of the address that MPI gets */
    int counts[MAX_BLOCKS], displacements[MAX_BLOCKS];
    MPI_Count large_counts[MAX_BLOCKS];
    MPI_Aint large_displacements[MAX_BLOCKS];
    MPI_Datatype types[MAX_BLOCKS];
};

struct operation {
    struct recipe is;
    const struct team *team;
    struct arguments arguments;
    struct region send, receive;
    uint64_t own_stream, data_seed;
};

static inline bool has_types_by_block(enum collective c) { return c == ALLTOALLW || c == NEIGHBOR_ALLTOALLW; }

static inline bool exchanges_varying_blocks(enum collective c) {
    return c == ALLTOALLV || c == NEIGHBOR_ALLTOALLV || has_types_by_block(c);
}

static inline bool sends_varying_blocks(enum collective c) { return c == SCATTERV || exchanges_varying_blocks(c); }

static inline bool receives_varying_blocks(enum collective c) {
    return c == GATHERV || c == ALLGATHERV || c == NEIGHBOR_ALLGATHERV || exchanges_varying_blocks(c);
}

static inline long block_items(const struct recipe *is, int from, int to, int label) {
    enum collective c = is->collective;
    if (!sends_varying_blocks(c) && !receives_varying_blocks(c) && c != REDUCE_SCATTER) return is->items;
    if (from == NOBODY) return is->items;
    /* An exchange in place needs symmetric counts. */
    uint64_t pair = is->in_place ? (uint64_t)(1 << from) + (1 << to) : (uint64_t)from * MAX_RANKS + to;
    uint64_t noise = mix(mix(is->seed, pair), label), grain = is->items % GRAIN ? 1 : GRAIN;
    return noise % 4 == 0 ? 0 : noise % 4 == 1 ? is->items : (long)((noise >> 8) % (is->items / grain + 1) * grain);
}

static inline void add_block(struct operation *o, struct region *region, int from, int to, int label) {
    region->block[region->blocks++] = (struct block){from, to, label, block_items(&o->is, from, to, label), 0, DENSE};
}

/* Says what each block of both buffers holds. Data that is the same for all receivers is addressed to 0. */
static inline void list_blocks(struct operation *o) {
    const struct team *team = o->team;
    struct region *send = &o->send, *receive = &o->receive;
    int me = team->rank, root = o->is.root;
    enum collective c = o->is.collective;
    bool personal = c >= NEIGHBOR_ALLTOALL;
    switch (c) {
    case BARRIER: break;
    case BCAST: add_block(o, receive, root, 0, 0); break;
    case GATHER: case GATHERV: case ALLGATHER: case ALLGATHERV:
        add_block(o, send, me, 0, 0);
        for (int r = 0; r < team->size && (c >= ALLGATHER || me == root); r++) add_block(o, receive, r, 0, 0);
        break;
    case SCATTER: case SCATTERV:
        for (int r = 0; r < team->size && me == root; r++) add_block(o, send, root, r, 0);
        add_block(o, receive, root, me, 0);
        break;
    case ALLTOALL: case ALLTOALLV: case ALLTOALLW:
        for (int r = 0; r < team->size; r++) add_block(o, send, me, r, 0), add_block(o, receive, r, me, 0);
        break;
    case REDUCE: case ALLREDUCE: case SCAN: case EXSCAN:
        add_block(o, send, me, 0, 0);
        if (c != REDUCE || me == root) add_block(o, receive, me, 0, 0);
        break;
    case REDUCE_SCATTER: case REDUCE_SCATTER_BLOCK:
        for (int r = 0; r < team->size; r++) {
            add_block(o, send, 0, r, 0);
            send->block[r].from = me;
        }
        add_block(o, receive, 0, me, 0);
        break;
    default:
        if (!personal) add_block(o, send, me, 0, 0);
        for (int i = 0; i < team->destinations && personal; i++) {
            struct edge edge = team->destination[i];
            add_block(o, send, edge.peer == NOBODY ? NOBODY : me, edge.peer, edge.label);
        }
        for (int i = 0; i < team->sources; i++)
            add_block(o, receive, team->source[i].peer, personal ? me : 0, personal ? team->source[i].label : 0);
    }
}

static inline enum shape draw_shape(uint64_t *stream, long items) {
    return draw(stream, 2) ? DENSE : draw(stream, items % GRAIN ? SHAPES_OF_ONE_ITEM : SHAPES);
}

/* Places the blocks and allocates. Varying ones go in a rotated order, with gaps, and partly before the address. */
static inline struct side lay_out(struct operation *o, struct region *region, enum shape shape, bool varying) {
    bool by_block = has_types_by_block(o->is.collective);
    uint64_t *stream = &o->own_stream;
    int size = item_sizes[o->is.kind], first = varying ? draw(stream, MAX_BLOCKS) : 0;
    long before = varying && !draw(stream, 4) ? 5 * shapes[shape].extent : 0, next = -before;
    for (int n = 0; n < region->blocks; n++) {
        int i = (first + n) % region->blocks;
        struct block *block = &region->block[i];
        block->shape = by_block ? draw_shape(stream, o->is.items) : shape;
        int extent = shapes[block->shape].extent;
        block->place = next += by_block ? MAX_OVERHANG : varying && draw(stream, 2) ? extent : 0;
        region->large_counts[i] = region->counts[i] = block->items / shapes[block->shape].items;
        region->large_displacements[i] = region->displacements[i] = by_block ? next * size : next / extent;
        region->types[i] = datatypes[o->is.kind][block->shape];
        next += region->large_counts[i] * extent;
    }
    /* Items are aligned for their type, and no better. */
    region->origin = MARGIN + (before + draw(stream, 4)) * size;
    region->bytes = region->origin + next * size + MARGIN;
    region->memory = take_memory(region->bytes), region->expected = zeroed(region->bytes, 1);
    MPI_Count count = region->blocks ? region->large_counts[0] : o->is.items / shapes[shape].items;
    return (struct side){region->memory + region->origin, count, datatypes[o->is.kind][shape], region->counts,
                         region->displacements, region->large_counts, region->large_displacements, region->types};
}

static inline struct side ignored_side(void *buffer) {
    return (struct side){buffer,          GARBAGE_COUNT,   GARBAGE_TYPE,   GARBAGE_POINTER,
                         GARBAGE_POINTER, GARBAGE_POINTER, GARBAGE_POINTER, GARBAGE_POINTER};
}

static inline bool is_in_place(const struct operation *o) {
    enum collective c = o->is.collective;
    return o->is.in_place && c > BCAST && !follows_topology(c) && (!is_rooted(c) || o->team->rank == o->is.root);
}

/* A reduction in place has one buffer, which is laid out as the input. */
static inline struct region *result_region(struct operation *o) {
    return reduces(o->is.collective) && is_in_place(o) ? &o->send : &o->receive;
}

static inline void write_block(const struct operation *o, unsigned char *address, const struct block *where,
                               const struct block *what, int contributors) {
    enum kind kind = o->is.kind;
    uint64_t keys[MAX_RANKS], items[MAX_RANKS];
    for (int r = 0; r < (contributors ? contributors : 1); r++)
        keys[r] = mix(mix(mix(o->data_seed, contributors ? r : what->from), what->to), what->label);
    for (long i = 0; i < what->items && what->from != NOBODY; i++) {
        for (int r = 0; r < (contributors ? contributors : 1); r++) items[r] = item_at(kind, keys[r], i);
        uint64_t item = combine_canonically(kind, o->is.op, items, contributors);
        unsigned char *to = address + (where->place + place_of(where->shape, i)) * item_sizes[kind];
        if (item_sizes[kind] == 8) memcpy(to, &item, 8);
        else if (item_sizes[kind] == 4) memcpy(to, &item, 4);
        else for (int byte = 0; byte < item_sizes[kind]; byte++) to[byte] = item >> 8 * byte;
    }
}

/* Gives the buffers fresh inputs, and works out what they must hold afterwards. */
static inline void fill(struct operation *o) {
    struct region *send = &o->send, *receive = &o->receive, *result = result_region(o);
    enum collective c = o->is.collective;
    int me = o->team->rank, contributors = c == SCAN ? me + 1 : c == EXSCAN ? me : reduces(c) ? o->team->size : 0;
    bool inputs_among_results = is_in_place(o) && c != SCATTER && c != SCATTERV && !reduces(c);
    o->data_seed = mix(o->data_seed, 1);
    memset(send->memory, 0x50 + me, send->bytes);
    memset(receive->memory, 0xa0 + me, receive->bytes);
    for (int i = 0; i < send->blocks; i++) {
        write_block(o, send->memory + send->origin, &send->block[i], &send->block[i], 0);
        const struct block *where = &receive->block[c >= ALLTOALL ? i : me];
        if (inputs_among_results) write_block(o, receive->memory + receive->origin, where, &send->block[i], 0);
    }
    if (c == BCAST && me == o->is.root)
        write_block(o, receive->memory + receive->origin, receive->block, receive->block, 0);
    memcpy(send->expected, send->memory, send->bytes);
    memcpy(receive->expected, receive->memory, receive->bytes);
    if ((c == EXSCAN && me == 0) || ((c == SCATTER || c == SCATTERV) && is_in_place(o))) return;
    for (int i = 0; i < receive->blocks; i++)
        write_block(o, result->expected + result->origin, &result->block[i], &receive->block[i], contributors);
}

static inline struct operation *prepare(const struct team *team, struct recipe is) {
    struct operation *o = zeroed(1, sizeof *o);
    enum collective c = is.collective;
    is.root %= team->size;
    *o = (struct operation){.is = is, .team = team, .own_stream = mix(is.seed, 100 + team->rank), .data_seed = is.seed};
    list_blocks(o);

    uint64_t shared_stream = is.seed;
    bool user_op = reduces(c) && is_user_op(is.op);
    /* Without a hook the host runs these calls, and MPICH 4.0 gets its reduce-scatters wrong on types with holes. */
    bool left_to_host = is.form != BLOCKING && getenv("NO_PROGRESS_HOOK");
    enum shape common = user_op && !left_to_host ? draw_shape(&shared_stream, is.items) : DENSE;
    struct arguments *a = &o->arguments;
    *a = (struct arguments){.collective = c, .form = is.form, .spelling = draw(&o->own_stream, SPELLINGS),
                            .op = ops[is.op], .user_op = user_op, .root = is.root, .comm = team->comm};
    a->send = lay_out(o, &o->send, reduces(c) ? common : draw_shape(&o->own_stream, is.items), sends_varying_blocks(c));
    a->receive =
        lay_out(o, &o->receive, reduces(c) ? common : draw_shape(&o->own_stream, is.items), receives_varying_blocks(c));

    bool scatters = c == SCATTER || c == SCATTERV, outsider = is_rooted(c) && team->rank != is.root;
    if (c == REDUCE_SCATTER) a->receive.counts = a->send.counts, a->receive.large_counts = a->send.large_counts;
    if (outsider && scatters) a->send = ignored_side(GARBAGE_POINTER);
    if (outsider && (c == GATHER || c == GATHERV)) a->receive = ignored_side(GARBAGE_POINTER);
    if (outsider && c == REDUCE) a->receive.buffer = GARBAGE_POINTER;
    if (is_in_place(o)) {
        if (reduces(c)) a->receive.buffer = a->send.buffer;
        *(scatters ? &a->receive : &a->send) = ignored_side(MPI_IN_PLACE);
    }
    fill(o);
    return o;
}

/* Names the operation in the message of any check that fails from now on. */
static inline void describe(const struct operation *o) {
    char name[64], *scenario_end = doing + strcspn(doing, ":");
    snprintf(
        scenario_end, sizeof doing / 2, ": %s (spelling %d) on %s as %d of %d, kind %d, op %d, %ld items, root %d%s",
        function_name(name, "MPI", o->is.collective, o->is.form), o->arguments.spelling, o->team->origin, o->team->rank,
        o->team->size, o->is.kind, o->is.op, o->is.items, o->is.root, is_in_place(o) ? ", in place" : "");
}

static inline void compare(const struct region *region, const char *name) {
    if (memcmp(region->memory, region->expected, region->bytes) == 0) return;
    for (long i = 0;; i++)
        CHECK(region->memory[i] == region->expected[i], "(byte %ld of the %s buffer, of shape %d, is %#x, not %#x)",
              i - region->origin, name, region->block[0].shape, region->memory[i], region->expected[i]);
}

static inline void verify(struct operation *o) {
    enum collective c = o->is.collective;
    describe(o);
    if ((c == REDUCE_SCATTER || c == REDUCE_SCATTER_BLOCK) && is_in_place(o)) {
        /* MPI leaves the input's other items undefined. */
        int size = item_sizes[o->is.kind];
        long total = 0;
        for (int i = 0; i < o->send.blocks; i++) total += o->send.block[i].items;
        for (long i = o->receive.block[0].items; i < total; i++) {
            long at = o->send.origin + place_of(o->send.block[0].shape, i) * size;
            memcpy(o->send.expected + at, o->send.memory + at, size);
        }
    }
    compare(&o->send, "send");
    compare(&o->receive, "receive");
}

/* Verifies, then spoils the buffers and the arrays, so that any later use of them shows. */
static inline void finish(struct operation *o) {
    verify(o);
    for (struct region *region = &o->send; region <= &o->receive; region++) {
        explicit_bzero(region->memory, region->bytes);
        give_memory(region->memory), free(region->expected);
    }
    explicit_bzero(o, sizeof *o);
    free(o);
}

/* Calls, and starts the request if it is persistent. */
static inline MPI_Request begin(struct operation *o) {
    MPI_Request request = MPI_REQUEST_NULL;
    describe(o);
    CHECK_EQUAL(call(&o->arguments, &request), MPI_SUCCESS);
    if (o->is.form == PERSISTENT_FORM) MPI_Start(&request);
    return request;
}

static inline void complete(struct operation *o, MPI_Request request) {
    describe(o);
    if (o->is.form != BLOCKING) CHECK_EQUAL(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
    if (o->is.form == PERSISTENT_FORM) MPI_Request_free(&request);
    CHECK(request == MPI_REQUEST_NULL);
    finish(o);
}

static inline void perform(const struct team *team, struct recipe is) {
    if (team->comm == MPI_COMM_NULL) return;
    struct operation *o = prepare(team, is);
    complete(o, begin(o));
}

/* A sum of 64-bit integers, or a move of them. */
static inline struct recipe plain(enum collective collective, enum form form, long items, uint64_t seed) {
    return (struct recipe){collective, form, UINT64, SUM, items, seed % MAX_RANKS, false, seed};
}

/* Sizes are spread evenly over the powers of two up to 2^bits bytes, and often lie next to one. */
static inline struct recipe draw_recipe(uint64_t *stream, const struct team *team, int bits) {
    struct recipe is = {.collective = draw(stream, team->has_topology ? COLLECTIVES : NEIGHBOR_ALLGATHER)};
    is.form = draw(stream, FORMS);
    is.kind = draw(stream, 5) ? draw(stream, KINDS) : AFFINE;
    is.op = draw_op(stream, is.kind);
    long power = (1l << draw(stream, bits + 1)) / item_sizes[is.kind];
    is.items = draw(stream, 2) ? power / 2 + draw(stream, power / 2 + 2) : labs(power + draw(stream, 3) - 1);
    if (draw(stream, 2)) is.items = (is.items + GRAIN - 1) / GRAIN * GRAIN;
    is.root = draw(stream, 840);
    is.in_place = !draw(stream, 3);
    is.seed = mix(*stream, 2);
    return is;
}

/* Each collective that the team allows, in one form, in place and not. */
static inline void perform_each(const struct team *team, enum form form, long items, uint64_t seed) {
    for (int c = 0; c < (team->has_topology ? COLLECTIVES : NEIGHBOR_ALLGATHER); c++)
        for (int in_place = 0; in_place < 2; in_place++) {
            struct recipe is = plain(c, form, items, seed = mix(seed, c));
            is.in_place = in_place;
            perform(team, is);
        }
}

/* Like MAIN, with the datatypes and ops made. */
#define MAIN_WITH_TYPES(thread_level, ...)                                                                             \
    int main(int argc, char **argv) {                                                                                  \
        static const struct scenario scenarios[] = {__VA_ARGS__};                                                      \
        (void)argc;                                                                                                    \
        start_mpi(thread_level);                                                                                       \
        make_types_and_ops();                                                                                          \
        run_scenarios(argv, scenarios, LENGTH(scenarios));                                                             \
        return MPI_Finalize();                                                                                         \
    }
