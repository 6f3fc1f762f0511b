/* Two jobs that run their collectives at the same time: together FOLDER ME OTHER. */
#include "../common/operation.h"

int main(int argc, char **argv) {
    char event[4000];
    CHECK(argc == 4);
    /* Both start MPI together too, since that is when ranks look for each other. */
    snprintf(event, sizeof event, "%s/launched", argv[1]);
    announce(event, atoi(argv[2])), sleep_until(event, atoi(argv[3]));
    start_mpi(MPI_THREAD_SINGLE);
    make_types_and_ops();
    struct team world = world_team();
    for (int turn = 0; turn < 10; turn++) {
        snprintf(event, sizeof event, "%s/turn%d", argv[1], turn);
        announce(event, atoi(argv[2])), sleep_until(event, atoi(argv[3]));
        perform_each(&world, turn % FORMS, 600, mix(turn, atoi(argv[2])));
    }
    return MPI_Finalize();
}
