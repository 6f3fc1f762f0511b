/* Draws a program of collectives from a seed, runs it, and checks every byte: property SEED BATCHES.
 *
 * A batch is a few operations in flight together. All ranks draw the same ones, but each rank chooses for itself the
 * order of the starts that MPI lets differ, and how and when to complete them. */
#include "../common/completion.h"
#include "../common/operation.h"

enum { MAX_BATCH = 8, HOST_REQUESTS = 2, SLOTS = MAX_BATCH + HOST_REQUESTS, TEAMS = 12 };

static uint64_t shared, own;
static struct team teams[TEAMS];

struct batch {
    int count;
    struct operation *operations[SLOTS];
    MPI_Request requests[SLOTS];
    bool active[SLOTS];
    int sent, received;
};

static struct team draw_group_team(void) {
    int members[MAX_RANKS], first = draw(&shared, ranks), count = 1 + draw(&shared, ranks);
    for (int i = 0; i < count; i++) members[i] = (first + ranks - i) % ranks;
    return group_team(count, members);
}

static struct team draw_grid_team(void) {
    int dimensions = 1 + draw(&shared, 3), lengths[3], periodic[3];
    for (int d = 0, room = ranks; d < dimensions; room /= lengths[d++]) {
        lengths[d] = draw(&shared, 2) ? room : 1 + draw(&shared, room);
        periodic[d] = draw(&shared, 2);
    }
    return grid_team(MPI_COMM_WORLD, dimensions, lengths, periodic);
}

static struct team draw_team(int origin) {
    uint64_t noise = mix(shared = mix(shared, 0), rank);
    switch (origin) {
    case 0: return world_team();
    case 1: return team_of(MPI_COMM_SELF, "self");
    case 2: return split_team(MPI_COMM_WORLD, 0, noise % 100);
    case 3: return split_team(MPI_COMM_WORLD, noise % 7 ? (int)(noise % 2) : MPI_UNDEFINED, -rank);
    case 4: return draw_group_team();
    case 5: return merged_team();
    case 6: return draw_grid_team();
    case 7: return graph_team(draw_graph(&shared, true));
    case 8: return adjacent_team(draw_graph(&shared, false));
    case 9: return distributed_team(draw_graph(&shared, false));
    case 10: return dup_team(teams[draw(&shared, 10)]);
    default: return idup_team(teams[draw(&shared, 11)]);
    }
}

static void completed(int index, const MPI_Status *status, void *context) {
    struct batch *batch = context;
    if (index < MAX_BATCH) verify(batch->operations[index]);
    if (index == MAX_BATCH) CHECK_EQUAL(batch->received, (rank + 1) % ranks);
    if (index == MAX_BATCH && status) CHECK_EQUAL(status->MPI_SOURCE, (rank + 1) % ranks);
}

static void complete_batch(struct batch *batch) {
    enum way way = draw(&own, WAYS);
    complete_all(way, draw(&own, 2), SLOTS, batch->requests, batch->active, completed, batch);
}

static bool may_swap(const struct operation *a, const struct operation *b) {
    if (a->is.form == BLOCKING || b->is.form == BLOCKING) return false;
#ifdef I_MPI_VERSION /* It runs these calls itself, and matches them in the order of their starts. */
    if (a->team == b->team && a->arguments.user_op && b->arguments.user_op) return false;
#endif
    return a->team != b->team || a->is.form == PERSISTENT_FORM || b->is.form == PERSISTENT_FORM;
}

static void draw_batch(struct batch *batch) {
    for (int left = 1 + draw(&shared, MAX_BATCH); left > 0; left--) {
        const struct team *team = &teams[draw(&shared, TEAMS)];
        int rarity = draw(&shared, 64);
        struct recipe recipe = draw_recipe(&shared, team, rarity == 0 ? 22 : rarity < 8 ? 19 : 13);
        if (team->comm != MPI_COMM_NULL) batch->operations[batch->count++] = prepare(team, recipe);
    }
}

static void start_batch(struct batch *batch, bool again) {
    int order[MAX_BATCH];
    for (int i = 0; i < batch->count; i++) order[i] = i;
    for (int swaps = 0; swaps < 20 && batch->count > 1; swaps++) {
        int i = draw(&own, batch->count - 1), first = order[i];
        if (may_swap(batch->operations[first], batch->operations[order[i + 1]]))
            order[i] = order[i + 1], order[i + 1] = first;
    }
    for (int n = 0; n < batch->count; n++) {
        int i = order[n];
        struct operation *o = batch->operations[i];
        /* Before a blocking call, every rank has started the same operations, so waiting for them is safe. */
        if (o->is.form == BLOCKING && !draw(&own, 4)) complete_batch(batch);
        if (again) fill(o);
        describe(o);
        if (o->is.form != PERSISTENT_FORM) call(&o->arguments, &batch->requests[i]);
        else if (draw(&own, 2)) MPI_Start(&batch->requests[i]);
        else MPI_Startall(1, &batch->requests[i]);
        if (o->is.form == BLOCKING) verify(o);
        else batch->active[i] = true;
        if (!draw(&own, 200)) usleep(2000);
    }
}

static void run_batch(void) {
    struct batch batch = {.sent = rank};
    for (int i = 0; i < SLOTS; i++) batch.requests[i] = MPI_REQUEST_NULL;
    draw_batch(&batch);
    for (int i = 0; i < batch.count; i++)
        if (batch.operations[i]->is.form == PERSISTENT_FORM) call(&batch.operations[i]->arguments, &batch.requests[i]);
    for (int turn = 0, turns = draw(&shared, 4) ? 1 : 3; turn < turns; turn++) {
        if (!draw(&shared, 4)) {
            MPI_Request *requests = &batch.requests[MAX_BATCH];
            batch.received = -1;
            MPI_Irecv(&batch.received, 1, MPI_INT, (rank + 1) % ranks, 0, MPI_COMM_WORLD, &requests[0]);
            MPI_Isend(&batch.sent, 1, MPI_INT, (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, &requests[1]);
            batch.active[MAX_BATCH] = batch.active[MAX_BATCH + 1] = true;
        }
        start_batch(&batch, turn > 0);
        complete_batch(&batch);
    }
    for (int i = 0; i < batch.count; i++) {
        if (batch.operations[i]->is.form == PERSISTENT_FORM) MPI_Request_free(&batch.requests[i]);
        finish(batch.operations[i]);
    }
    for (int i = 0; i < SLOTS; i++) CHECK(batch.requests[i] == MPI_REQUEST_NULL);
}

int main(int argc, char **argv) {
    start_mpi(MPI_THREAD_SINGLE);
    make_types_and_ops();
    CHECK(argc == 3, "(usage: property SEED BATCHES)");
    shared = mix(atoll(argv[1]), ranks), own = mix(shared, rank + 1);
    for (int origin = 0; origin < TEAMS; origin++) teams[origin] = draw_team(origin);
    for (int batch = 0; batch < atoi(argv[2]); batch++) {
        sprintf(doing, "batch %d", batch);
        run_batch();
        if (batch % 50 < 49) continue;
        int replaced = 2 + draw(&shared, TEAMS - 2);
        free_team(&teams[replaced]);
        teams[replaced] = draw_team(replaced);
    }
    return MPI_Finalize();
}
