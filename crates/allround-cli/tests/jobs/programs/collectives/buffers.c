/* Unusual buffers and counts that MPI allows, or that today's libraries accept. */
#include "../common/operation.h"
#include <sys/mman.h>

/* The same elements, addressed from MPI_BOTTOM. */
static MPI_Datatype make_absolute(struct side *side) {
    MPI_Aint address;
    MPI_Datatype type;
    MPI_Get_address(side->buffer, &address);
    MPI_Type_create_struct(1, (int[]){1}, &address, &side->type, &type);
    MPI_Type_commit(&type);
    side->buffer = MPI_BOTTOM;
    return side->type = type;
}

/* Both buffers are MPI_BOTTOM, so they are equal without being in place. */
static void bottom(void) {
    struct team ring = ring_team(MPI_COMM_WORLD);
    for (int turn = 0; turn < 2 * FORMS * COLLECTIVES; turn++) {
        enum collective c = turn % COLLECTIVES;
        if (reduces(c)) continue;
        struct recipe recipe = plain(c, turn / COLLECTIVES % FORMS, turn % 3 ? 6 : 12000, turn);
        recipe.in_place = turn >= FORMS * COLLECTIVES;
        struct operation *o = prepare(&ring, recipe);
        struct side *sides[] = {&o->arguments.send, &o->arguments.receive};
        struct region *regions[] = {&o->send, &o->receive};
        MPI_Datatype made[2 * MAX_BLOCKS];
        int count = 0;
        for (int s = 0; s < 2; s++) {
            if (sides[s]->type == GARBAGE_TYPE) continue;
            for (int i = 0; i < regions[s]->blocks && has_types_by_block(c); i++) {
                struct side block = {.buffer = sides[s]->buffer, .type = regions[s]->types[i]};
                if (c == ALLTOALLW) regions[s]->types[i] = made[count++] = make_absolute(&block);
                else regions[s]->large_displacements[i] += (MPI_Aint)sides[s]->buffer;
            }
            if (has_types_by_block(c)) sides[s]->buffer = MPI_BOTTOM;
            else made[count++] = make_absolute(sides[s]);
        }
        complete(o, begin(o));
        while (count > 0) MPI_Type_free(&made[--count]);
    }
    free_team(&ring);
}

static void add_at_absolute_addresses(void *in, void *inout, int *count, MPI_Datatype *type) {
    MPI_Aint start, extent;
    MPI_Type_get_true_extent(*type, &start, &extent);
    for (int i = 0; i < *count; i++)
        *(long *)((uintptr_t)inout + start + i * extent) += *(long *)((uintptr_t)in + start + i * extent);
}

static void bottom_with_a_user_op(void) {
    long values[100];
    struct arguments a = {.collective = ALLREDUCE, .send = {.buffer = MPI_IN_PLACE}, .comm = MPI_COMM_WORLD,
                          .receive = {.buffer = values, .count = LENGTH(values), .type = MPI_LONG}};
    make_absolute(&a.receive);
    MPI_Op_create(add_at_absolute_addresses, true, &a.op);
    for (int i = 0; i < LENGTH(values); i++) values[i] = i << rank;
    call(&a, NULL);
    for (int i = 0; i < LENGTH(values); i++) CHECK_EQUAL(values[i], (i << ranks) - i);
    MPI_Op_free(&a.op);
    MPI_Type_free(&a.receive.type);
}

/* Programs pass the receive buffer, or their own block of it, where MPI wants MPI_IN_PLACE. */
static void send_buffer_is_receive_buffer(void) {
    struct team world = world_team();
    for (int turn = 0; turn < 2 * FORMS * NEIGHBOR_ALLGATHER; turn++) {
        enum collective c = turn % NEIGHBOR_ALLGATHER;
        struct recipe recipe = plain(c, turn / NEIGHBOR_ALLGATHER % FORMS, turn % 2 ? 6 : 60000, turn);
        recipe.in_place = true;
        struct operation *o = prepare(&world, recipe);
        bool scatters = c == SCATTER || c == SCATTERV;
        struct side *whole = scatters ? &o->arguments.send : &o->arguments.receive;
        struct side *part = scatters ? &o->arguments.receive : &o->arguments.send;
        const struct region *region = scatters ? &o->send : &o->receive;
        if (is_in_place(o)) *part = *whole;
        if (is_in_place(o) && c < ALLTOALL) {
            part->buffer = (char *)whole->buffer + region->block[rank].place * item_sizes[recipe.kind];
            part->count = region->counts[rank];
        }
        complete(o, begin(o));
    }
}

static void zero_counts_with_null_buffers(void) {
    struct team ring = ring_team(MPI_COMM_WORLD);
    for (int turn = 0; turn < FORMS * COLLECTIVES; turn++) {
        struct operation *o = prepare(&ring, plain(turn % COLLECTIVES, turn / COLLECTIVES, 0, turn));
        /* Not on all ranks, so that none can tell what the others do. */
        if ((turn + rank) % 3) o->arguments.send.buffer = o->arguments.receive.buffer = NULL;
        complete(o, begin(o));
        perform(&ring, plain(ALLREDUCE, BLOCKING, 1, turn));
    }
    free_team(&ring);
}

/* No elements of a type match any number of elements of an empty type. */
static void empty_datatypes(void) {
    struct team ring = ring_team(MPI_COMM_WORLD);
    MPI_Datatype empty;
    MPI_Type_contiguous(0, MPI_INT, &empty);
    MPI_Type_commit(&empty);
    for (int turn = 0; turn < FORMS * COLLECTIVES; turn++) {
        if (reduces(turn % COLLECTIVES)) continue;
        struct operation *o = prepare(&ring, plain(turn % COLLECTIVES, turn / COLLECTIVES, 0, turn));
        struct side *side = (turn + rank) % 2 ? &o->arguments.send : &o->arguments.receive;
        struct region *region = (turn + rank) % 2 ? &o->send : &o->receive;
        side->count = 1000, side->type = empty;
        for (int i = 0; i < MAX_BLOCKS; i++)
            region->counts[i] = region->large_counts[i] = 1000, region->types[i] = empty;
        complete(o, begin(o));
    }
    MPI_Type_free(&empty);
    free_team(&ring);
}

/* Memory that ends at an unmapped page. */
static void *before_a_guard_page(const void *contents, size_t bytes, int protection) {
    size_t page = getpagesize(), mapped = (bytes / page + 1) * page;
    char *pages = mmap(NULL, mapped + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    memcpy(pages + mapped - bytes, contents, bytes);
    CHECK(!mprotect(pages, mapped, protection) && !mprotect(pages + mapped, page, PROT_NONE));
    return pages + mapped - bytes;
}

/* Nothing is read past a buffer's end, and nothing is written to an input, not even its own bytes. */
static void read_only_inputs_at_the_edge_of_memory(void) {
    static const long sizes[] = {1, 7, 57, 1001, 300001};
    struct team world = world_team();
    for (int turn = 0; turn < LENGTH(sizes) * (EXSCAN + 1); turn++) {
        enum collective c = turn % (EXSCAN + 1);
        if (c == BARRIER || has_types_by_block(c)) continue;
        struct operation *o = prepare(
            &world, (struct recipe){c, turn % FORMS, UINT8, BXOR, sizes[turn / (EXSCAN + 1)], turn, false, turn});
        struct side *sides[] = {&o->arguments.send, &o->arguments.receive};
        struct region *regions[] = {&o->send, &o->receive};
        unsigned char *moved[2];
        for (int s = 0; s < 2; s++) {
            bool input = s == 0 || (c == BCAST && rank == o->is.root);
            moved[s] = before_a_guard_page(regions[s]->memory, regions[s]->bytes - MARGIN,
                                           PROT_READ | (input ? 0 : PROT_WRITE));
            if (sides[s]->buffer != GARBAGE_POINTER) sides[s]->buffer = moved[s] + regions[s]->origin;
        }
        describe(o);
        call_and_wait(&o->arguments);
        memcpy(o->receive.memory, moved[1], o->receive.bytes - MARGIN);
        finish(o);
    }
}

/* Blocks may interleave, and those that are only read may overlap. */
static void interleaved_and_overlapping_blocks(void) {
    enum { ROWS = 20000 };
    int *matrix = zeroed(ROWS * ranks, sizeof(int)), *column = zeroed(ROWS, sizeof(int));
    MPI_Datatype strided, by_column, repeated;
    MPI_Type_vector(ROWS, 1, ranks, MPI_INT, &strided);
    MPI_Type_create_resized(strided, 0, sizeof(int), &by_column);
    MPI_Type_create_resized(MPI_INT, 0, 0, &repeated);
    MPI_Type_commit(&by_column), MPI_Type_commit(&repeated);
    struct side whole = {.buffer = matrix, .count = 1, .type = by_column};
    struct side part = {.buffer = column, .count = ROWS, .type = MPI_INT};
    struct side one_value = {.buffer = &rank, .count = ROWS, .type = repeated};
    struct arguments a = {.comm = MPI_COMM_WORLD};
    for (a.form = 0; a.form < FORMS; a.form++) {
        for (int i = 0; i < ROWS; i++) column[i] = i * ranks + rank;
        a.collective = ALLGATHER, a.send = part, a.receive = whole;
        call_and_wait(&a);
        for (int i = 0; i < ROWS * ranks; i++) CHECK_EQUAL(matrix[i], i);
        a.collective = ALLTOALL, a.send = ignored_side(MPI_IN_PLACE);
        call_and_wait(&a);
        for (int i = 0; i < ROWS * ranks; i++) CHECK_EQUAL(matrix[i], i / ranks * ranks + rank);
        a.send = one_value;
        call_and_wait(&a);
        for (int i = 0; i < ROWS * ranks; i++) CHECK_EQUAL(matrix[i], i % ranks);
        a.collective = SCATTERV, a.send = whole, a.receive = part;
        a.send.counts = unit_weights, a.send.displacements = unit_weights;
        call_and_wait(&a);
        for (int i = 0; i < ROWS; i++) CHECK_EQUAL(column[i], 1);
    }
    MPI_Type_free(&strided), MPI_Type_free(&by_column), MPI_Type_free(&repeated);
    free(matrix), free(column);
}

static void packed_data_matches_typed_data(void) {
    struct { char letter; double number; } record = {rank ? 0 : 'x', rank ? 0 : 2.5};
    char packed[64];
    int bytes = 0;
    MPI_Datatype type;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE}, &type);
    MPI_Type_commit(&type);
    MPI_Pack(&record, 1, type, packed, sizeof packed, &bytes, MPI_COMM_WORLD);
    struct side as_packed = {.buffer = packed, .count = bytes, .type = MPI_PACKED};
    struct side as_typed = {.buffer = &record, .count = 1, .type = type};
    call(&(struct arguments){.collective = BCAST, .receive = rank ? as_typed : as_packed, .comm = MPI_COMM_WORLD},
         NULL);
    CHECK(record.letter == 'x' && record.number == 2.5);
    MPI_Type_free(&type);
}

enum { WORDS_IN_ELEMENT = 300007 };

/* Reads across the whole element, so it cannot be given part of one. Like many user functions, it asks MPI for help. */
static void compose_whole_elements(void *in, void *inout, int *count, MPI_Datatype *type) {
    int size;
    MPI_Type_size(*type, &size);
    CHECK_EQUAL(size, 8 * WORDS_IN_ELEMENT);
    MPI_Reduce_local(in, inout, *count * WORDS_IN_ELEMENT, datatypes[AFFINE][DENSE], ops[COMPOSE]);
}

static void elements_larger_than_any_segment(void) {
    struct team world = world_team();
    MPI_Datatype type;
    MPI_Op op;
    MPI_Type_contiguous(WORDS_IN_ELEMENT, MPI_UINT64_T, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(compose_whole_elements, false, &op);
    for (int c = REDUCE; c <= EXSCAN; c++) {
        if (c == REDUCE_SCATTER) continue;
        int count = c == ALLREDUCE ? 2 : 1;
        struct recipe recipe = {
            c, c % 2 ? BLOCKING : NONBLOCKING, AFFINE, COMPOSE, count * WORDS_IN_ELEMENT, 1, c > REDUCE_SCATTER, 0};
        for (uint64_t stream; stream = recipe.seed, draw_shape(&stream, recipe.items) != DENSE;) recipe.seed++;
        struct operation *o = prepare(&world, recipe);
        o->arguments.receive.count = count, o->arguments.receive.type = type, o->arguments.op = op;
        complete(o, begin(o));
    }
    MPI_Op_free(&op);
    MPI_Type_free(&type);
}

/* A receiver of a rooted collective may expect more than is sent. The rest of its buffer stays as it was. */
static void short_senders(void) {
    static const long sizes[][2] = {{1, 2}, {0, 3}, {3, 100000}, {50000, 100000}};
    for (int turn = 0; turn < FORMS * LENGTH(sizes); turn++) {
        long sent = sizes[turn / FORMS][0], room = sizes[turn / FORMS][1];
        /* Otherwise a rank with no data may return at once, as it does under the hosts. */
        if (sent == 0 && turn % FORMS != PERSISTENT_FORM) continue;
        int root = turn % ranks, counts[MAX_RANKS], places[MAX_RANKS];
        int *in = zeroed(ranks * room, sizeof(int)), *out = zeroed(ranks * room, sizeof(int));
        for (int r = 0; r < ranks; r++) counts[r] = room, places[r] = r * room;
        for (int i = 0; i < ranks * room; i++) in[i] = 1 + rank + 8 * i;
        for (int c = BCAST; c <= SCATTER; c++) {
            struct arguments a = {.collective = c, .form = turn % FORMS, .root = root, .comm = MPI_COMM_WORLD,
                                  .send = {.buffer = in, .count = sent, .type = MPI_INT},
                                  .receive = {out, room, MPI_INT, counts, places, NULL, NULL, NULL}};
            sprintf(doing, "short_senders: %s in form %d, %ld for %ld", collective_names[c], a.form, sent, room);
            if (c == BCAST && rank == root) a.receive = a.send;
            memset(out, 0, ranks * room * sizeof(int));
            call_and_wait(&a);
            bool gathers = c == GATHER || c == GATHERV;
            int blocks = gathers ? ranks * (rank == root) : c == SCATTER || rank != root;
            for (int i = 0; i < blocks * room; i++) {
                int sender = gathers ? i / room : root, index = i % room + (c == SCATTER ? rank * sent : 0);
                CHECK_EQUAL(out[i], i % room < sent ? 1 + sender + 8 * index : 0);
            }
        }
        free(in), free(out);
    }
    barrier(MPI_COMM_WORLD);
}

MAIN_WITH_TYPES(MPI_THREAD_SINGLE, SCENARIO(bottom), SCENARIO(bottom_with_a_user_op),
                SCENARIO(send_buffer_is_receive_buffer), SCENARIO(zero_counts_with_null_buffers),
                SCENARIO(empty_datatypes), SCENARIO(read_only_inputs_at_the_edge_of_memory),
                SCENARIO(interleaved_and_overlapping_blocks), SCENARIO(packed_data_matches_typed_data),
                SCENARIO(elements_larger_than_any_segment), SCENARIO(short_senders))
