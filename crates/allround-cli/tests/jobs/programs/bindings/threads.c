/* Collectives from several threads of each rank at once. */
#include "../common/completion.h"
#include "../common/operation.h"
#include <pthread.h>

enum { THREADS = 4 };
static struct team teams[THREADS];

static void in_threads(void *(*body)(void *)) {
    pthread_t threads[THREADS];
    for (int t = 0; t < THREADS; t++)
        teams[t] = t % 2 ? ring_team(MPI_COMM_WORLD) : split_team(MPI_COMM_WORLD, 0, -rank);
    for (long t = 0; t < THREADS; t++) CHECK(!pthread_create(&threads[t], NULL, body, (void *)t));
    for (int t = 0; t < THREADS; t++) pthread_join(threads[t], NULL);
    for (int t = 0; t < THREADS; t++) free_team(&teams[t]);
}

static void verify_one(int index, const MPI_Status *status, void *operations) {
    (void)status;
    verify(((struct operation **)operations)[index]);
}

static void *draw_and_perform(void *thread) {
    struct team *team = &teams[(long)thread];
    uint64_t stream = (long)thread;
    for (int turn = 0; turn < 150; turn++) {
        struct operation *operations[2];
        MPI_Request requests[2];
        bool active[2];
        for (int i = 0; i < 2; i++) {
            struct recipe recipe = draw_recipe(&stream, team, turn % 10 ? 10 : 19);
            /* What goes to a host without a hook is that host's affair. */
            if (reduces(recipe.collective) && is_user_op(recipe.op) && !getenv("HOST_HAS_HOOK")) recipe.form = BLOCKING;
            requests[i] = begin(operations[i] = prepare(team, recipe));
            active[i] = recipe.form != BLOCKING;
        }
        complete_all((turn + rank) % WAYS, true, 2, requests, active, verify_one, operations);
        for (int i = 0; i < 2; i++) complete(operations[i], requests[i]);
    }
    return NULL;
}

static void random_programs(void) { in_threads(draw_and_perform); }

/* All threads of rank 0 block at once, and the other ranks release them one at a time, the last first. */
static void *wait_in_turn(void *thread) {
    long t = (long)thread;
    if (rank != 0 && t == THREADS - 1) usleep(20000);
    if (rank != 0 && t < THREADS - 1) sleep_until("released", t + 1);
    perform(&teams[t], plain(ALLREDUCE, t % FORMS, 100000, t));
    if (rank == 0) announce("released", t);
    return NULL;
}

static void a_blocked_thread_blocks_no_other(void) { in_threads(wait_in_turn); }

static void *make_and_free_objects(void *thread) {
    for (int turn = 0; turn < 5; turn++) {
        struct team copy = dup_team(teams[(long)thread]);
        for (int shape = 1; shape < SHAPES; shape++) {
            struct operation *o =
                prepare(&copy, plain(BCAST, shape % FORMS, 600, 100 * (long)thread + 10 * turn + shape));
            MPI_Datatype type;
            MPI_Type_dup(o->arguments.receive.type, &type);
            o->arguments.receive.type = type;
            MPI_Request request = begin(o);
            MPI_Type_free(&type);
            complete(o, request);
        }
        free_team(&copy);
    }
    return NULL;
}

static void objects_come_and_go(void) { in_threads(make_and_free_objects); }

static struct operation *handed_over[THREADS];
static MPI_Request handed_requests[THREADS];

static void *start_only(void *thread) {
    long t = (long)thread;
    handed_requests[t] = begin(handed_over[t]);
    return NULL;
}

static void *complete_only(void *thread) {
    complete(handed_over[(long)thread], handed_requests[(long)thread]);
    return NULL;
}

/* The thread that started a request has ended before another completes it. */
static void requests_change_threads(void) {
    struct team world = world_team();
    pthread_t threads[THREADS];
    for (long t = 0; t < THREADS; t++) {
        handed_over[t] = prepare(&world, plain(ALLREDUCE, NONBLOCKING + t % 2, 100000, t));
        CHECK(!pthread_create(&threads[t], NULL, start_only, (void *)t));
        pthread_join(threads[t], NULL);
    }
    for (long t = 0; t < THREADS; t++) CHECK(!pthread_create(&threads[t], NULL, complete_only, (void *)t));
    for (int t = 0; t < THREADS; t++) pthread_join(threads[t], NULL);
}

MAIN_WITH_TYPES(MPI_THREAD_MULTIPLE, SCENARIO(random_programs), SCENARIO(a_blocked_thread_blocks_no_other),
                SCENARIO(objects_come_and_go), SCENARIO(requests_change_threads))
