/* Collectives on memory from MPI_Alloc_mem and from shared windows, which peers use where it lies. */
#include "../common/operation.h"
#include <dlfcn.h>
#include <sys/wait.h>

enum { ITEMS = 40000, MEGABYTE = 1 << 20, PART = 16 * MEGABYTE };

static void release(void *memory) { MPI_Free_mem(memory); }

/* The resident kilobytes of the mappings whose line in smaps has both texts. */
static long resident(const char *one, const char *other) {
    FILE *maps = fopen("/proc/self/smaps", "r");
    char line[1024];
    long total = 0, kilobytes, start, end;
    for (bool wanted = false; fgets(line, sizeof line, maps);) {
        if (sscanf(line, "%lx-%lx ", &start, &end) == 2) wanted = strstr(line, one) && strstr(line, other);
        if (wanted && sscanf(line, "Rss: %ld", &kilobytes) == 1) total += kilobytes;
    }
    fclose(maps);
    return total;
}

static long read_from_peers(void) { return resident(" r--s ", "memfd:allround"); }

static long mapped_streams(void) { return ((long (*)(const char *))dlsym(RTLD_DEFAULT, "MPIX_Allround_count"))("mapped"); }

static void perform_all_forms(uint64_t seed) {
    struct team world = world_team(), ring = ring_team(MPI_COMM_WORLD);
    for (int form = 0; form < FORMS; form++) perform_each(form == 1 ? &ring : &world, form, ITEMS + form, seed + form);
    free_team(&ring);
    take_memory = malloc, give_memory = free;
}

static void some_ranks_have_ordinary_buffers(void) {
    if (rank % 2 == 0) take_memory = shared_memory, give_memory = release;
    perform_all_forms(10);
    if (rank % 2 == 1) CHECK_EQUAL(read_from_peers(), 0);
}

static void peers_read_allocated_memory(void) {
    char *block = shared_memory(4 * MEGABYTE);
    memset(block, rank + 1, 4 * MEGABYTE);
    barrier(MPI_COMM_WORLD);
    struct side side = {.buffer = block, .count = 4 * MEGABYTE, .type = MPI_BYTE};
    call(&(struct arguments){.collective = BCAST, .receive = side, .comm = MPI_COMM_WORLD}, NULL);
    CHECK(block[0] == 1 && block[4 * MEGABYTE - 1] == 1);
    CHECK(rank == 0 || read_from_peers() >= 4096);
    release(block);
    take_memory = shared_memory, give_memory = release;
    perform_all_forms(20);
}

static void an_allreduce_lies_wholly_in_allocated_memory(void) {
    enum { BYTES = 6 * MEGABYTE, COUNT = BYTES / sizeof(int) };
    int *in = shared_memory(BYTES), *out = shared_memory(BYTES);
    for (int i = 0; i < COUNT; i++) in[i] = i + rank, out[i] = -1;
    long before = mapped_streams();
    struct side send = {.buffer = in, .count = COUNT, .type = MPI_INT}, receive = send;
    receive.buffer = out;
    call(&(struct arguments){.collective = ALLREDUCE, .send = send, .receive = receive, .op = MPI_MAX, .comm = MPI_COMM_WORLD},
         NULL);
    for (int i = 0; i < COUNT; i++) CHECK_EQUAL(out[i], i + ranks - 1);
    CHECK(mapped_streams() > before);
    release(in), release(out);
}

static char *window_part;
static int parts_taken;

static void *from_window(size_t bytes) {
    CHECK(bytes <= PART / 2);
    return window_part + parts_taken++ % 2 * (PART / 2);
}

static void keep(void *memory) { (void)memory; }

static void peers_read_shared_windows(void) {
    for (int turn = 0; turn < 2; turn++) {
        MPI_Win window;
        char start[32];
        MPI_Win_allocate_shared(PART, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window_part, &window);
        memset(window_part, rank + 1, PART);
        char *copy = zeroed(PART, 1);
        struct side side = {.buffer = rank ? copy : window_part, .count = PART, .type = MPI_BYTE};
        long before = resident(" rw-s ", "");
        call(&(struct arguments){.collective = BCAST, .receive = side, .comm = MPI_COMM_WORLD}, NULL);
        snprintf(start, sizeof start, "%ld kB", resident(" rw-s ", "") - before);
        CHECK(rank == 0 || (atol(start) >= PART / 2048 && copy[0] == 1 && copy[PART - 1] == 1), "(%s)", start);
        free(copy);
        take_memory = from_window, give_memory = keep;
        if (turn == 0) perform_all_forms(30);
        take_memory = malloc, give_memory = free;
        MPI_Win_free(&window);
    }
}

static void a_forked_child_has_its_own_copy(void) {
    char *block = shared_memory(MEGABYTE), signal;
    int ends[2], status;
    block[0] = block[MEGABYTE - 1] = 1;
    CHECK(pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        bool unchanged = read(ends[0], &signal, 1) == 1 && block[0] == 1 && block[MEGABYTE - 1] == 1;
        memset(block, 3, MEGABYTE);
        _exit(!unchanged);
    }
    memset(block, 2, MEGABYTE);
    CHECK(write(ends[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    CHECK(block[0] == 2 && block[MEGABYTE - 1] == 2);
    release(block);
}

static void any_size_can_be_had_and_is_given_back(void) {
    long before = resident(" rw-s ", "memfd:allround");
    for (size_t bytes = 0; bytes < 3000l * MEGABYTE; bytes = bytes * 11 + 3) {
        char *one = shared_memory(bytes), *other = shared_memory(bytes);
        if (bytes) one[0] = one[bytes - 1] = 1, other[0] = other[bytes - 1] = 2;
        CHECK(!bytes || (one[0] == 1 && one[bytes - 1] == 1 && (uintptr_t)one % 8 == 0));
        CHECK(resident(" rw-s ", "memfd:allround") - before <= 64 * 1024);
        if (bytes < 100 * MEGABYTE) memset(other, 2, bytes);
        release(one), release(other);
    }
    CHECK(resident(" rw-s ", "memfd:allround") - before <= 32 * 1024);
}

MAIN_WITH_TYPES(MPI_THREAD_SINGLE, SCENARIO(some_ranks_have_ordinary_buffers), SCENARIO(peers_read_allocated_memory),
                SCENARIO(an_allreduce_lies_wholly_in_allocated_memory), SCENARIO(peers_read_shared_windows),
                SCENARIO(a_forked_child_has_its_own_copy), SCENARIO(any_size_can_be_had_and_is_given_back))
