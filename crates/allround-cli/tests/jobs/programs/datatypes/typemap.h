/* Random datatypes of shorts, each with its typemap worked out from the standard's definitions. */
#pragma once
#include "../common/check.h"
#include "../common/seeded.h"

/* Where the host has them, half of all types come from the large-count constructors. */
#if MPI_VERSION >= 4
#define LARGE(call) (between(state, 0, 1) && (call, true))
#else
#define LARGE(call) false
#endif

enum { MOST_BLOCKS = 4, MOST_DIMENSIONS = 3, UNIT = sizeof(short) };

/* Places and extent are counted in shorts. The extent is the host's, since MPI leaves padding to it. */
struct typemap {
    MPI_Datatype handle;
    long extent, length, *places;
};

static inline void append(struct typemap *map, const struct typemap *part, long elements, long at) {
    map->places = realloc(map->places, (map->length + elements * part->length + 1) * sizeof *map->places);
    for (long element = 0; element < elements; element++)
        for (long i = 0; i < part->length; i++) map->places[map->length++] = at + element * part->extent + part->places[i];
}

static inline void discard(struct typemap *map) {
    if (map->handle != MPI_SHORT) MPI_Type_free(&map->handle);
    free(map->places);
}

static inline struct typemap draw_type(uint64_t *state, int depth);

static inline int draw_length(uint64_t *state) { return between(state, 0, 11) ? between(state, 1, 3) : 0; }

static inline void draw_strided(uint64_t *state, struct typemap *map, const struct typemap *old) {
    int count = draw_length(state), length = draw_length(state), stride = between(state, -5, 6);
    int form = between(state, 0, 2);
    MPI_Datatype *made = &map->handle;
    if (form == 0) {
        stride = length = 1;
        if (!LARGE(MPI_Type_contiguous_c(count, old->handle, made))) MPI_Type_contiguous(count, old->handle, made);
    } else if (form == 1) {
        if (!LARGE(MPI_Type_vector_c(count, length, stride, old->handle, made)))
            MPI_Type_vector(count, length, stride, old->handle, made);
    } else {
        stride = stride * old->extent + between(state, -3, 3);
        if (!LARGE(MPI_Type_create_hvector_c(count, length, stride * UNIT, old->handle, made)))
            MPI_Type_create_hvector(count, length, stride * UNIT, old->handle, made);
    }
    for (int i = 0; i < count; i++) append(map, old, length, i * stride * (form == 2 ? 1 : old->extent));
}

static inline void draw_listed(uint64_t *state, struct typemap *map, const struct typemap *old, int depth) {
    enum { INDEXED, INDEXED_BLOCK, HINDEXED, HINDEXED_BLOCK, STRUCT } form = between(state, INDEXED, STRUCT);
    int count = between(state, 1, MOST_BLOCKS), lengths[MOST_BLOCKS], steps[MOST_BLOCKS];
    MPI_Count wide_lengths[MOST_BLOCKS], wide[MOST_BLOCKS];
    MPI_Aint bytes[MOST_BLOCKS];
    MPI_Datatype types[MOST_BLOCKS], *made = &map->handle, part = old->handle;
    struct typemap other = draw_type(state, form == STRUCT ? between(state, 0, depth - 1) : 0);
    for (int i = 0; i < count; i++) {
        const struct typemap *field = form == STRUCT && between(state, 0, 1) ? &other : old;
        bool as_first = i > 0 && (form == INDEXED_BLOCK || form == HINDEXED_BLOCK);
        wide_lengths[i] = lengths[i] = as_first ? lengths[0] : draw_length(state);
        steps[i] = between(state, -8, 12);
        long at = steps[i] * old->extent + (form >= HINDEXED ? between(state, -2, 2) : 0);
        bytes[i] = at * UNIT, wide[i] = form >= HINDEXED ? bytes[i] : steps[i], types[i] = field->handle;
        append(map, field, lengths[i], at);
    }
    (void)wide_lengths, (void)wide;
    if (form == INDEXED && !LARGE(MPI_Type_indexed_c(count, wide_lengths, wide, part, made)))
        MPI_Type_indexed(count, lengths, steps, part, made);
    if (form == INDEXED_BLOCK && !LARGE(MPI_Type_create_indexed_block_c(count, lengths[0], wide, part, made)))
        MPI_Type_create_indexed_block(count, lengths[0], steps, part, made);
    if (form == HINDEXED && !LARGE(MPI_Type_create_hindexed_c(count, wide_lengths, wide, part, made)))
        MPI_Type_create_hindexed(count, lengths, bytes, part, made);
    if (form == HINDEXED_BLOCK && !LARGE(MPI_Type_create_hindexed_block_c(count, lengths[0], wide, part, made)))
        MPI_Type_create_hindexed_block(count, lengths[0], bytes, part, made);
    if (form == STRUCT && !LARGE(MPI_Type_create_struct_c(count, wide_lengths, wide, types, made)))
        MPI_Type_create_struct(count, lengths, bytes, types, made);
    discard(&other);
}

/* Appends the elements of a whole array, in memory order, whose every index has its bit set in `taken`. */
static inline void append_array(struct typemap *map, const struct typemap *old, int dimensions, const int *sizes,
                                const unsigned *taken, int order) {
    long total = 1;
    for (int d = 0; d < dimensions; d++) total *= sizes[d];
    for (long element = 0; element < total; element++) {
        bool inside = true;
        for (long step = 0, rest = element; step < dimensions; step++) {
            int d = order == MPI_ORDER_C ? dimensions - 1 - step : step;
            inside &= taken[d] >> rest % sizes[d] & 1;
            rest /= sizes[d];
        }
        if (inside) append(map, old, 1, element * old->extent);
    }
}

static inline void draw_subarray(uint64_t *state, struct typemap *map, const struct typemap *old) {
    int dimensions = between(state, 1, MOST_DIMENSIONS), order = between(state, 0, 1) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    int sizes[MOST_DIMENSIONS], lengths[MOST_DIMENSIONS], starts[MOST_DIMENSIONS];
    MPI_Count wide[3][MOST_DIMENSIONS];
    unsigned taken[MOST_DIMENSIONS];
    for (int d = 0; d < dimensions; d++) {
        wide[0][d] = sizes[d] = between(state, 1, 5);
        wide[1][d] = lengths[d] = between(state, 1, sizes[d]);
        wide[2][d] = starts[d] = between(state, 0, sizes[d] - lengths[d]);
        taken[d] = ((1u << lengths[d]) - 1) << starts[d];
    }
    (void)wide;
    if (!LARGE(MPI_Type_create_subarray_c(dimensions, wide[0], wide[1], wide[2], order, old->handle, &map->handle)))
        MPI_Type_create_subarray(dimensions, sizes, lengths, starts, order, old->handle, &map->handle);
    append_array(map, old, dimensions, sizes, taken, order);
}

static inline void draw_darray(uint64_t *state, struct typemap *map, const struct typemap *old) {
    int dimensions = between(state, 1, MOST_DIMENSIONS), order = between(state, 0, 1) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    int sizes[MOST_DIMENSIONS], ways[MOST_DIMENSIONS], blocks[MOST_DIMENSIONS], grid[MOST_DIMENSIONS], all = 1, me = 0;
    MPI_Count wide[MOST_DIMENSIONS];
    unsigned taken[MOST_DIMENSIONS] = {0};
    for (int d = 0; d < dimensions; d++) {
        ways[d] = (int[]){MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC}[between(state, 0, 2)];
        wide[d] = sizes[d] = between(state, 1, 12 / dimensions);
        grid[d] = ways[d] == MPI_DISTRIBUTE_NONE ? 1 : between(state, 1, 3);
        int usual = ways[d] == MPI_DISTRIBUTE_CYCLIC ? 1 : (sizes[d] + grid[d] - 1) / grid[d];
        int block = usual + between(state, 0, 2), place = between(state, 0, grid[d] - 1);
        blocks[d] = block == usual ? MPI_DISTRIBUTE_DFLT_DARG : block;
        all *= grid[d], me = me * grid[d] + place;
        for (int i = 0; i < sizes[d]; i++) taken[d] |= (i / block % grid[d] == place) << i;
    }
    (void)wide;
    MPI_Datatype part = old->handle, *made = &map->handle;
    if (!LARGE(MPI_Type_create_darray_c(all, me, dimensions, wide, ways, blocks, grid, order, part, made)))
        MPI_Type_create_darray(all, me, dimensions, sizes, ways, blocks, grid, order, part, made);
    append_array(map, old, dimensions, sizes, taken, order);
}

/* The type is not committed, and those that it was made from have been freed. */
static inline struct typemap draw_type(uint64_t *state, int depth) {
    if (depth == 0) return (struct typemap){MPI_SHORT, 1, 1, zeroed(1, sizeof(long))};
    struct typemap old = draw_type(state, depth - 1), map = {0};
    int form = between(state, 0, 10);
    if (form == 0) {
        MPI_Type_dup(old.handle, &map.handle);
        append(&map, &old, 1, 0);
    } else if (form <= 2) {
        MPI_Aint lower = between(state, -4, 4) * UNIT, extent = between(state, -30, 40) * UNIT;
        if (!LARGE(MPI_Type_create_resized_c(old.handle, lower, extent, &map.handle)))
            MPI_Type_create_resized(old.handle, lower, extent, &map.handle);
        append(&map, &old, 1, 0);
    } else if (form == 3 && old.extent > 0 && old.length > 0) {
        draw_subarray(state, &map, &old);
    } else if (form == 4 && old.extent > 0 && old.length > 0) {
        draw_darray(state, &map, &old);
    } else if (form <= 6) {
        draw_strided(state, &map, &old);
    } else {
        draw_listed(state, &map, &old, depth);
    }
    discard(&old);
    MPI_Aint lower, extent;
    MPI_Type_get_extent(map.handle, &lower, &extent);
    map.extent = extent / UNIT;
    return map;
}
