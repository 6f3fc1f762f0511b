/* Times ways in which programs use MPI, on an even number of ranks. It prints each one's name and its median nanoseconds for a
   round. Messages and puts stay within pairs of ranks. scripts/compare-patterns runs it with and without allround. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum { CALLS = 1000, LARGE = 1 << 20, MOST_ROUNDS = 1001, MOST_RANKS = 256, MOST_ITEMS = 23 };

static const double SECONDS_EACH = 0.1;
static double input[LARGE / sizeof(double)], output[LARGE / sizeof(double)];
static MPI_Request requests[2 * CALLS];
static MPI_Op own_sum;
static MPI_Win window;
static int rank, ranks, peer, counts[MOST_RANKS], places[MOST_RANKS];

static void add(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((double *)right)[i] += ((double *)left)[i];
}

static void sum_one(MPI_Op op, MPI_Comm comm) { MPI_Allreduce(input, output, 1, MPI_DOUBLE, op, comm); }

static void stream_of_bcasts(void) {
    for (int i = 0; i < CALLS; i++) MPI_Bcast(input, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
}

static void bcasts_of_varying_size(void) {
    for (int i = 0; i < CALLS; i++) MPI_Bcast(input, 1 + i * i % 61, MPI_DOUBLE, 0, MPI_COMM_WORLD);
}

/* As a wrapper or a language binding does. */
static void bcasts_of_several_types(void) {
    const MPI_Datatype types[] = {MPI_INT, MPI_DOUBLE, MPI_BYTE};
    for (int i = 0; i < CALLS; i++) MPI_Bcast(input, 1, types[i % 3], 0, MPI_COMM_WORLD);
}

static void bcasts_from_many_sites(void) {
#define TEN_TIMES(call) (call, call, call, call, call, call, call, call, call, call)
    TEN_TIMES(TEN_TIMES(TEN_TIMES(MPI_Bcast(input, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD))));
}

/* From 1 to `most`, and the same on all ranks. */
static int random_count(int most) {
    static unsigned long long state;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return 1 + (int)(state >> 33) % most;
}

static void bcasts_of_random_size(void) {
    for (int i = 0; i < CALLS; i++) MPI_Bcast(input, random_count(4000), MPI_BYTE, 0, MPI_COMM_WORLD);
}

static void allreduces_of_random_size(void) {
    for (int i = 0; i < CALLS; i++) MPI_Allreduce(input, output, random_count(2000), MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);
}

static void set_counts(int of_even_ranks, int of_odd_ranks) {
    for (int other = 0; other < ranks; other++) counts[other] = other % 2 ? of_odd_ranks : of_even_ranks;
}

static void gatherv(void) { MPI_Gatherv(input, counts[rank], MPI_DOUBLE, output, counts, places, MPI_DOUBLE, 0, MPI_COMM_WORLD); }

static void alltoallv(void) { MPI_Alltoallv(input, counts, places, MPI_DOUBLE, output, counts, places, MPI_DOUBLE, MPI_COMM_WORLD); }

static void stream_of_gatherv(void) {
    set_counts(1, 2);
    for (int i = 0; i < CALLS; i++) gatherv();
}

static void alltoallv_of_varying_counts(void) {
    for (int i = 0; i < CALLS; i++) set_counts(1 + i * i % MOST_ITEMS, 1 + i * i % MOST_ITEMS), alltoallv();
}

static void gatherv_of_varying_counts(void) {
    for (int i = 0; i < CALLS; i++) set_counts(1 + i % 19, 1 + i * i % MOST_ITEMS), gatherv();
}

static void sparse_alltoallv(void) {
    set_counts(0, 0), counts[peer] = 4;
    for (int i = 0; i < CALLS; i++) alltoallv();
}

static void alltoallw(void) {
    MPI_Datatype types[MOST_RANKS];
    int offsets[MOST_RANKS];
    set_counts(2, 2);
    for (int other = 0; other < ranks; other++) types[other] = MPI_DOUBLE, offsets[other] = places[other] * sizeof(double);
    for (int i = 0; i < CALLS; i++) MPI_Alltoallw(input, counts, offsets, types, output, counts, offsets, types, MPI_COMM_WORLD);
}

static void reduce_scatter_in_place(void) {
    set_counts(2, 2);
    for (int i = 0; i < CALLS; i++) MPI_Reduce_scatter(MPI_IN_PLACE, output, counts, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void allreduce_on_one_rank(void) {
    for (int i = 0; i < CALLS; i++) sum_one(MPI_SUM, MPI_COMM_SELF);
}

static void start_iallreduces(MPI_Op op) {
    for (int i = 0; i < CALLS; i++) MPI_Iallreduce(&input[i], &output[i], 1, MPI_DOUBLE, op, MPI_COMM_WORLD, &requests[i]);
}

static void wait_for_all(void) { MPI_Waitall(CALLS, requests, MPI_STATUSES_IGNORE); }

static void wait_for_each(void) {
    for (int i = 0, index; i < CALLS; i++) MPI_Waitany(CALLS, requests, &index, MPI_STATUS_IGNORE);
}

static void iallreduces_with_waitall(void) { start_iallreduces(MPI_SUM), wait_for_all(); }

static void iallreduces_with_waitany(void) { start_iallreduces(MPI_SUM), wait_for_each(); }

static void iallreduces_with_user_op(void) { start_iallreduces(own_sum), wait_for_all(); }

static void iallreduces_of_8KiB(void) {
    static double vectors[CALLS][1024];
    for (int i = 0; i < CALLS; i++)
        MPI_Iallreduce(MPI_IN_PLACE, vectors[i], 1024, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &requests[i]);
    wait_for_all();
}

static void allreduce_with_user_op(void) {
    for (int i = 0; i < CALLS; i++) sum_one(own_sum, MPI_COMM_WORLD);
}

/* Every other rank waits for some 150 us in each. */
static void steps_of_uneven_work(void) {
    for (int i = 0; i < 100; i++) {
        for (volatile int step = 0; step < 200000 * (1 + 3 * (rank % 2)); step++) continue;
        sum_one(MPI_SUM, MPI_COMM_WORLD);
    }
}

static void allreduce_in_place_1MiB(void) {
    for (int i = 0; i < 10; i++)
        MPI_Allreduce(MPI_IN_PLACE, output, LARGE / sizeof(double), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void bcast_new_column(int rows) {
    MPI_Datatype column;
    MPI_Type_vector(rows, 1, 10, MPI_DOUBLE, &column), MPI_Type_commit(&column);
    MPI_Bcast(input, 1, column, 0, MPI_COMM_WORLD);
    MPI_Type_free(&column);
}

static void new_type_for_each_call(void) {
    for (int i = 0; i < CALLS; i++) bcast_new_column(10);
}

static void new_shape_for_each_call(void) {
    for (int i = 0; i < CALLS; i++) bcast_new_column(2 + i % 17);
}

/* As a particle code does, with a list of 200 that stays or that changes at random. */
static void bcast_new_lists(bool is_random) {
    for (int i = 0, chosen[200]; i < CALLS / 10; i++) {
        MPI_Datatype list;
        for (int j = 0; j < 200; j++) chosen[j] = 12 * j + (is_random ? random_count(8) : j % 3);
        MPI_Type_create_indexed_block(200, 3, chosen, MPI_DOUBLE, &list), MPI_Type_commit(&list);
        MPI_Bcast(input, 1, list, 0, MPI_COMM_WORLD);
        MPI_Type_free(&list);
    }
}

static void new_list_for_each_call(void) { bcast_new_lists(false); }

static void random_list_for_each_call(void) { bcast_new_lists(true); }

/* Types that stay: 2,000 items chosen at random, each a number or a struct with holes. */
static MPI_Datatype chosen_numbers, chosen_structs;

static MPI_Datatype choose(MPI_Datatype item) {
    enum { ITEMS = 2000 };
    int chosen[ITEMS];
    MPI_Datatype list;
    for (int i = 0; i < ITEMS; i++) chosen[i] = 4 * i + random_count(4);
    MPI_Type_create_indexed_block(ITEMS, 1, chosen, item, &list), MPI_Type_commit(&list);
    return list;
}

static void make_lists(void) {
    MPI_Datatype particle, fields[] = {MPI_DOUBLE, MPI_INT, MPI_DOUBLE};
    MPI_Type_create_struct(3, (int[]){3, 1, 3}, (MPI_Aint[]){0, 28, 56}, fields, &particle);
    chosen_numbers = choose(MPI_DOUBLE), chosen_structs = choose(particle);
    MPI_Type_free(&particle);
}

static void bcasts_of_list(MPI_Datatype list) {
    for (int i = 0; i < 20; i++) MPI_Bcast(input, 1, list, i % 2, MPI_COMM_WORLD);
}

static void list_of_numbers(void) { bcasts_of_list(chosen_numbers); }

static void list_of_structs(void) { bcasts_of_list(chosen_structs); }

static void transposes_with_new_types(void) {
    enum { SIDE = 4 };
    int square[] = {SIDE, SIDE}, row[] = {SIDE, ranks * SIDE}, column[] = {ranks * SIDE, SIDE}, zeros[MOST_RANKS] = {0};
    MPI_Datatype from[MOST_RANKS], to[MOST_RANKS];
    set_counts(1, 1);
    for (int i = 0; i < CALLS / 10; i++) {
        for (int other = 0; other < ranks; other++) {
            MPI_Type_create_subarray(2, row, square, (int[]){0, other * SIDE}, MPI_ORDER_C, MPI_DOUBLE, &from[other]);
            MPI_Type_create_subarray(2, column, square, (int[]){other * SIDE, 0}, MPI_ORDER_C, MPI_DOUBLE, &to[other]);
            MPI_Type_commit(&from[other]), MPI_Type_commit(&to[other]);
        }
        MPI_Alltoallw(input, counts, zeros, from, output, counts, zeros, to, MPI_COMM_WORLD);
        for (int other = 0; other < ranks; other++) MPI_Type_free(&from[other]), MPI_Type_free(&to[other]);
    }
}

static void short_lived_communicators(void) {
    for (int i = 0; i < 100; i++) {
        MPI_Comm copy;
        MPI_Comm_dup(MPI_COMM_WORLD, &copy);
        sum_one(MPI_SUM, copy);
        MPI_Comm_free(&copy);
    }
}

/* A rank learns that no more messages will come from a barrier, which each enters once its own has been received. */
static void messages_until_ibarrier(void) {
    for (int turn = 0; turn < 100; turn++) {
        MPI_Issend(input, 1, MPI_DOUBLE, peer, turn % 2, MPI_COMM_WORLD, &requests[0]);
        for (int finished = 0, found; finished < 2; finished += found) {
            MPI_Iprobe(MPI_ANY_SOURCE, turn % 2, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
            if (found) MPI_Recv(output, 1, MPI_DOUBLE, peer, turn % 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Test(&requests[0], &found, MPI_STATUS_IGNORE);
            if (found && finished == 0) MPI_Ibarrier(MPI_COMM_WORLD, &requests[0]);
        }
    }
}

static void recorded_ping_pong(void) {
    for (int i = 0; i < CALLS; i++) {
        if (i % 2 == rank % 2) MPI_Send(input, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD);
        else MPI_Recv(output, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

/* The buffer for receiving is longer than the message, and a tag may be the number of the step. */
static void exchange_halo(int tag) {
    MPI_Irecv(output, CALLS, MPI_DOUBLE, peer, tag, MPI_COMM_WORLD, &requests[0]);
    MPI_Send(input, 4, MPI_DOUBLE, peer, tag, MPI_COMM_WORLD);
    MPI_Waitall(1, requests, MPI_STATUSES_IGNORE);
}

static void recorded_halos(void) {
    for (int i = 0; i < CALLS; i++) exchange_halo(0);
}

static void recorded_halos_with_new_tags(void) {
    static int step;
    for (int i = 0; i < CALLS; i++) exchange_halo(step++ % 30000);
}

static void recorded_burst_of_messages(void) {
    for (int turn = 0; turn < 20; turn++) {
        for (int i = 0; i < 50; i++) MPI_Irecv(&output[i], 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, &requests[i]);
        for (int i = 0; i < 50; i++) MPI_Isend(input, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, &requests[50 + i]);
        MPI_Waitall(100, requests, MPI_STATUSES_IGNORE);
    }
}

static void recorded_waitany(void) {
    for (int i = 0; i < CALLS; i++) MPI_Irecv(&output[i], 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, &requests[i]);
    for (int i = 0; i < CALLS; i++) MPI_Send(input, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD);
    wait_for_each();
}

static void recorded_burst_of_puts(void) {
    for (int i = 0; i < CALLS; i++) MPI_Put(input, 1, MPI_DOUBLE, peer, i, 1, MPI_DOUBLE, window);
    MPI_Win_flush(peer, window);
}

static void recorded_puts_each_flushed(void) {
    for (int i = 0; i < CALLS; i++) MPI_Put(input, 1, MPI_DOUBLE, peer, i, 1, MPI_DOUBLE, window), MPI_Win_flush(peer, window);
}

static int ascending(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

static void measure(const char *name, void (*round)(void)) {
    static double seconds[MOST_ROUNDS];
    int rounds = 0;
    for (double total = 0; rounds < MOST_ROUNDS && total < SECONDS_EACH; total += seconds[rounds++]) {
        double start = MPI_Wtime();
        round();
        seconds[rounds] = MPI_Wtime() - start;
        MPI_Allreduce(MPI_IN_PLACE, &seconds[rounds], 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    }
    qsort(seconds, rounds, sizeof *seconds, ascending);
    if (rank == 0) printf("%s %.0f\n", name, 1e9 * seconds[rounds / 2]);
}
#define MEASURE(pattern) measure(#pattern, pattern)

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks % 2 || ranks > MOST_RANKS) {
        if (rank == 0) fprintf(stderr, "patterns needs an even number of ranks, up to %d\n", MOST_RANKS);
        return MPI_Finalize(), 2;
    }
    peer = rank ^ 1;
    for (int other = 0; other < ranks; other++) places[other] = other * MOST_ITEMS;
    MPI_Op_create(add, 1, &own_sum);
    MEASURE(stream_of_bcasts), MEASURE(bcasts_of_varying_size), MEASURE(stream_of_gatherv), MEASURE(sparse_alltoallv);
    MEASURE(gatherv_of_varying_counts), MEASURE(alltoallv_of_varying_counts), MEASURE(new_shape_for_each_call);
    MEASURE(bcasts_of_random_size), MEASURE(allreduces_of_random_size), MEASURE(alltoallw);
    MEASURE(reduce_scatter_in_place), MEASURE(allreduce_on_one_rank), MEASURE(bcasts_of_several_types);
    MEASURE(iallreduces_with_user_op), MEASURE(iallreduces_of_8KiB), MEASURE(bcasts_from_many_sites);
    MEASURE(iallreduces_with_waitall), MEASURE(iallreduces_with_waitany), MEASURE(allreduce_with_user_op);
    MEASURE(allreduce_in_place_1MiB), MEASURE(new_type_for_each_call), MEASURE(short_lived_communicators);
    MEASURE(new_list_for_each_call), MEASURE(random_list_for_each_call), MEASURE(transposes_with_new_types);
    make_lists(), MEASURE(list_of_numbers), MEASURE(list_of_structs);
    MEASURE(steps_of_uneven_work), MEASURE(messages_until_ibarrier), MEASURE(recorded_ping_pong);
    MEASURE(recorded_halos), MEASURE(recorded_burst_of_messages), MEASURE(recorded_waitany);
    void *base;
    MPI_Win_allocate(CALLS * sizeof(double), sizeof(double), MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    MPI_Win_lock_all(0, window);
    MEASURE(recorded_burst_of_puts), MEASURE(recorded_puts_each_flushed);
    MPI_Win_unlock_all(window), MPI_Win_free(&window);
    /* It comes last, since it fills the recording's rows. */
    MEASURE(recorded_halos_with_new_tags);
    return MPI_Finalize();
}
