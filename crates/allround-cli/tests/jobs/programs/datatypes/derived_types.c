/* Derived datatypes that differ between ranks, checked against typemaps worked out here. */
#include "typemap.h"
#include <pthread.h>
#include <stddef.h>
#include <sys/mman.h>

enum { HOLE = -1, MOST_SHORTS = 1 << 19 };

static short payload(long index) { return scramble(index) & 0x7fff; }

/* `count` elements of a committed type, and the memory that holds them. */
struct buffer {
    struct typemap all;
    int count;
    long low, length;
    short *memory;
};

/* Fails if the elements are too far apart, or overlap, which MPI allows only a sender. */
static bool allocate(struct buffer *buffer, bool may_overlap) {
    long high = buffer->low = 0;
    for (long i = 0; i < buffer->all.length; i++) {
        if (buffer->all.places[i] < buffer->low) buffer->low = buffer->all.places[i];
        if (buffer->all.places[i] > high) high = buffer->all.places[i];
    }
    if ((buffer->length = high - buffer->low + 1) > MOST_SHORTS) return false;
    buffer->memory = zeroed(buffer->length, UNIT);
    bool overlap = false;
    for (long i = 0; i < buffer->all.length; i++) overlap |= buffer->memory[buffer->all.places[i] - buffer->low]++;
    if (overlap && !may_overlap) free(buffer->memory);
    return may_overlap || !overlap;
}

/* Some elements of a random type. A `total` that is not 0 is the number of shorts, which a struct then makes up. */
static struct buffer draw_buffer(uint64_t *state, long total, bool may_overlap) {
    for (;;) {
        struct typemap type = draw_type(state, between(state, 1, 4)), filler = draw_type(state, 0);
        struct buffer buffer = {.all.handle = type.handle, .count = between(state, 1, 3)};
        int elements = total ? total / (type.length ? type.length : total) : buffer.count;
        append(&buffer.all, &type, elements, 0);
        if (total) {
            int lengths[] = {elements, total - buffer.all.length};
            MPI_Aint places[] = {0, -2000 * UNIT};
            append(&buffer.all, &filler, lengths[1], places[1] / UNIT);
            MPI_Type_create_struct(2, lengths, places, (MPI_Datatype[]){type.handle, MPI_SHORT}, &buffer.all.handle);
            MPI_Type_free(&type.handle);
            buffer.count = 1;
        }
        free(type.places), free(filler.places);
        if (allocate(&buffer, may_overlap)) return MPI_Type_commit(&buffer.all.handle), buffer;
        discard(&buffer.all);
    }
}

static void release(struct buffer *buffer) { discard(&buffer->all), free(buffer->memory); }

static void broadcast_between_layouts(MPI_Comm comm, int round) {
    uint64_t state = scramble(round * 64 + rank);
    int root = round % ranks;
    struct buffer buffer = draw_buffer(&state, round % 50 ? 700 : 40000, false);
    short *base = buffer.memory - buffer.low;
    for (long i = 0; i < buffer.length; i++) buffer.memory[i] = HOLE;
    for (long i = 0; rank == root && i < buffer.all.length; i++) base[buffer.all.places[i]] = payload(i + round);
    MPI_Bcast(base, buffer.count, buffer.all.handle, root, comm);
    for (long i = 0; i < buffer.all.length; i++) {
        CHECK(base[buffer.all.places[i]] == payload(i + round), "(round %d, short %ld)", round, i);
        base[buffer.all.places[i]] = HOLE;
    }
    for (long i = 0; i < buffer.length; i++) CHECK(buffer.memory[i] == HOLE, "(round %d)", round);
    release(&buffer);
}

/* Each round's types get the handles that the last round freed. */
static void layouts_differ(void) {
    for (int round = 0; round < 600; round++) broadcast_between_layouts(MPI_COMM_WORLD, round);
}

/* One rank sends elements that may overlap or be empty, and the others take them as plain shorts. */
static void any_type_sends(void) {
    for (int round = 0; round < 1500; round++) {
        uint64_t state = scramble(round);
        struct buffer buffer = draw_buffer(&state, 0, true);
        for (long i = 0; i < buffer.length; i++) buffer.memory[i] = payload(i);
        short *flat = zeroed(buffer.all.length, UNIT);
        int root = round % ranks;
        if (rank == root) MPI_Bcast(buffer.memory - buffer.low, buffer.count, buffer.all.handle, root, MPI_COMM_WORLD);
        else MPI_Bcast(flat, buffer.all.length, MPI_SHORT, root, MPI_COMM_WORLD);
        for (long i = 0; rank != root && i < buffer.all.length; i++)
            CHECK(flat[i] == payload(buffer.all.places[i] - buffer.low), "(round %d, short %ld)", round, i);
        release(&buffer), free(flat);
    }
}

static void *broadcast_on(void *comm) {
    for (int round = 1; round < 100; round++) broadcast_between_layouts(*(MPI_Comm *)comm, round);
    return NULL;
}

static void threads_make_and_free_types(void) {
    MPI_Comm comms[3];
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, broadcast_on, &comms[i]);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < 3; i++) MPI_Comm_free(&comms[i]);
}

/* Rank 0 sends one element of `type`, and the others expect these ints. Frees the type. */
static void expect_ints(void *base, MPI_Datatype type, const int *wanted, int count) {
    int *got = zeroed(count, sizeof *got);
    MPI_Type_commit(&type);
    if (rank == 0) MPI_Bcast(base, 1, type, 0, MPI_COMM_WORLD);
    else MPI_Bcast(got, count, MPI_INT, 0, MPI_COMM_WORLD);
    for (int i = 0; rank && i < count; i++) CHECK_EQUAL(got[i], wanted[i]);
    PMPI_Type_free(&type), free(got);
}

static void absolute_addresses(void) {
    static int in_data = 1;
    int on_stack = 2, *on_heap = zeroed(1, sizeof(int));
    MPI_Aint places[3];
    MPI_Datatype type;
    *on_heap = 3;
    MPI_Get_address(&on_stack, &places[0]), MPI_Get_address(&in_data, &places[1]), MPI_Get_address(on_heap, &places[2]);
    MPI_Type_create_hindexed_block(3, 1, places, MPI_INT, &type);
    expect_ints(MPI_BOTTOM, type, (int[]){2, 1, 3}, 3);
    free(on_heap);
}

static void strides_beyond_four_gibibytes(void) {
    long stride = 5l << 30;
    char *memory = mmap(NULL, stride + 4, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(memory != MAP_FAILED);
    *(int *)memory = 7, *(int *)(memory + stride) = 8;
    MPI_Datatype type;
    MPI_Type_create_hvector(2, 1, -stride, MPI_INT, &type);
    expect_ints(memory + stride, type, (int[]){8, 7}, 2);
    munmap(memory, stride + 4);
}

static void deep_nesting(void) {
    enum { DEPTH = 300 };
    int data[2 * DEPTH], wanted[DEPTH];
    for (int i = 0; i < 2 * DEPTH; i++) data[i] = i, wanted[i / 2] = i / 2 * 2;
    MPI_Datatype type;
    MPI_Type_dup(MPI_INT, &type);
    for (int level = 1; level < DEPTH; level++) {
        MPI_Datatype parts[] = {type, MPI_INT};
        MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 2 * level * sizeof(int)}, parts, &type);
        MPI_Type_free(&parts[0]);
    }
    expect_ints(data, type, wanted, DEPTH);
}

/* Even ranks name the pairs, whose holes are the host's; odd ranks name every member. */
static void pairs_and_parameterised_types_as_fields(void) {
    struct record {
        struct { short value; int index; } small[2];
        struct { double value; int index; } large[2];
        float real;
    } got, wanted;
    MPI_Datatype real, type;
    MPI_Type_create_f90_real(6, 30, &real);
#define AT(member) offsetof(struct record, member)
    if (rank % 2 == 0) {
        MPI_Type_create_struct(3, (int[]){2, 2, 1}, (MPI_Aint[]){AT(small), AT(large), AT(real)},
                               (MPI_Datatype[]){MPI_SHORT_INT, MPI_DOUBLE_INT, real}, &type);
    } else {
        MPI_Aint places[] = {AT(small[0].value), AT(small[0].index), AT(small[1].value), AT(small[1].index), AT(large[0].value),
                             AT(large[0].index), AT(large[1].value), AT(large[1].index), AT(real)};
        MPI_Datatype types[] = {MPI_SHORT, MPI_INT, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_INT, MPI_DOUBLE, MPI_INT, real};
        MPI_Type_create_struct(9, (int[]){1, 1, 1, 1, 1, 1, 1, 1, 1}, places, types, &type);
    }
    MPI_Type_commit(&type);
    memset(&wanted, rank, sizeof wanted), memset(&got, rank, sizeof got);
    for (int i = 0; i < 2; i++) {
        wanted.small[i].value = -1 - i, wanted.small[i].index = -3 - i;
        wanted.large[i].value = 0.1 + i, wanted.large[i].index = -5 - i;
    }
    wanted.real = 0.3f;
    MPI_Bcast(rank ? &got : &wanted, 1, type, 0, MPI_COMM_WORLD);
    CHECK(rank == 0 || !memcmp(&got, &wanted, sizeof got));
    MPI_Type_free(&type);
}

static int count_deletion(MPI_Datatype type, int key, void *counter, void *extra) {
    (void)type, (void)key, (void)extra;
    return ++*(int *)counter, MPI_SUCCESS;
}

/* A part's attribute is deleted only when no reference to the part is left. */
static void decoding_keeps_no_reference(void) {
    int key, deletions = 0;
    MPI_Datatype part, type;
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, count_deletion, &key, NULL);
    MPI_Type_vector(2, 1, 2, MPI_INT, &part);
    MPI_Type_set_attr(part, key, &deletions);
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){sizeof(int), 0}, (MPI_Datatype[]){part, part}, &type);
    expect_ints((int[]){1, 2, 3, 4}, type, (int[]){2, 4, 1, 3}, 4);
    CHECK_EQUAL(deletions, 0);
    MPI_Type_free(&part);
    CHECK_EQUAL(deletions, 1);
    MPI_Type_free_keyval(&key);
}

static void many_live_types(void) {
    enum { TYPES = 20000 };
    static MPI_Datatype types[TYPES];
    static int data[TYPES];
    for (int i = 0; i < TYPES; i++) {
        MPI_Type_create_indexed_block(1, 1, &i, MPI_INT, &types[i]), MPI_Type_commit(&types[i]);
        data[i] = rank ? -1 : i;
    }
    for (int i = 0; i < TYPES; i++) MPI_Bcast(data, 1, types[i], 0, MPI_COMM_WORLD);
    for (int i = 0; i < TYPES; i++) {
        CHECK_EQUAL(data[i], i);
        MPI_Type_free(&types[i]);
    }
}

MAIN(MPI_THREAD_MULTIPLE, SCENARIO(layouts_differ), SCENARIO(any_type_sends), SCENARIO(threads_make_and_free_types),
     SCENARIO(absolute_addresses), SCENARIO(strides_beyond_four_gibibytes), SCENARIO(deep_nesting),
     SCENARIO(pairs_and_parameterised_types_as_fields), SCENARIO(decoding_keeps_no_reference), SCENARIO(many_live_types))
