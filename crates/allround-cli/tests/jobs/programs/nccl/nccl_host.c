// Stands in for NCCL: replays streams of events into the plugins that NCCL's variables name.
//
//   nccl_host VERSION STREAM...
//
// Each stream is a process, with RANK and WORLD_SIZE set unless NO_LAUNCHER is. A line starts with its thread. Threads
// run freely, and wait only for the events that a line names. Events and contexts are numbered from 1; 0 is null.
//
//   T init CONTEXT ID RANK RANKS NODES [NAME]       T finalize CONTEXT       T device ORDINAL
//   T start EVENT CONTEXT PARENT KIND FIELDS...     T stop EVENT             T state EVENT STATE [STAMP]
//   T forge EVENT VALUE                             T mark EVENT             T after EVENT
//   T tune FUNCTION BYTES RANKS NODES COSTS...      prints the channels and the costs afterwards
//   * sync | reload | fork | sleep MILLISECONDS | await FILE | hang | quit     once all threads have got there
//
// Like NCCL it reads the mask at each call and leaves out what is not in it, and it adapts events to version 4.
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nccl_abi.h"

#define REQUIRE(condition) ((condition) ? 0 : (fprintf(stderr, "nccl_host:%d: %s\n", __LINE__, #condition), _exit(1), 0))
#define UNSET ((void *)0x5555)

// The mask of a context that `init` made.
enum { OURS = INT32_MAX };
enum { THREADS = 64, MOST_COSTS = 64, TIME_LIMIT_SECONDS = 100 };

typedef struct {
  void *handle;
  int mask;
  atomic_bool ready;
} Known;

typedef struct {
  int thread;
  char *rest;
} Line;

static int version;
static void *library;
static Profiler *profiler;
// The plugin finds NCCL by it, so it is in nccl_mocks.c where that is loaded.
static Logger *logger;
static atomic_int mask;
static atomic_long channels_reported;
static Known *known;
static size_t line_count, first_line, end_line;
static Line *lines;

static void *table(void *loaded, const char *prefix) {
  char name[64];
  snprintf(name, sizeof name, "%s_v%d", prefix, version);
  REQUIRE(loaded && dlsym(loaded, name));
  return dlsym(loaded, name);
}

static void load(void) {
  REQUIRE(getenv("NCCL_PROFILER_PLUGIN"));
  library = dlopen(getenv("NCCL_PROFILER_PLUGIN"), RTLD_NOW | RTLD_LOCAL);
  profiler = table(library, "ncclProfiler");
}

static char *word(char **rest) {
  char *found = strsep(rest, " ");
  REQUIRE(found);
  return strcmp(found, "(null)") ? found : NULL;
}

static uint64_t number(char **rest) { return strtoull(word(rest), NULL, 0); }

static Known *unborn(char **rest) {
  uint64_t index = number(rest);
  REQUIRE(index <= line_count);
  return &known[index];
}

static Known *born(char **rest) {
  Known *event = unborn(rest);
  while (!event->ready) sched_yield();
  return event;
}

static void bear(Known *event, void *handle, int its_mask) {
  event->handle = handle;
  event->mask = its_mask;
  event->ready = true;
}

static void init(char *rest) {
  Known *context = unborn(&rest);
  uint64_t id = number(&rest);
  int rank = number(&rest), ranks = number(&rest), nodes = number(&rest);
  void *handle = NULL;
  REQUIRE(0 == (version == 4 ? profiler->init4(&handle, (int *)&mask, rest, id, nodes, ranks, rank, logger)
                             : profiler->init(&handle, id, (int *)&mask, rest, nodes, ranks, rank, logger)));
  REQUIRE(handle);
  bear(context, handle, OURS);
}

// Returns the group of a collective or a message.
static Known *describe(Event *event, char *rest) {
  const char *kind = word(&rest);
  Known *group = NULL;
  if (!strcmp(kind, "group")) {
    event->type = GROUP;
  } else if (!strcmp(kind, "group_call")) {
    event->type = GROUP_CALL;
    event->group_call.captured = number(&rest);
  } else if (!strcmp(kind, "collective_call")) {
    event->type = COLLECTIVE_CALL;
    event->collective_call.function = word(&rest);
    event->collective_call.count = number(&rest);
    event->collective_call.datatype = word(&rest);
    event->collective_call.root = number(&rest);
    event->collective_call.captured = number(&rest);
  } else if (!strcmp(kind, "message_call")) {
    event->type = MESSAGE_CALL;
    event->message_call.function = word(&rest);
    event->message_call.count = number(&rest);
    event->message_call.datatype = word(&rest);
    event->message_call.captured = number(&rest);
  } else if (!strcmp(kind, "collective")) {
    event->type = COLLECTIVE;
    event->collective.group = (group = born(&rest))->handle;
    event->collective.sequence = number(&rest);
    event->collective.function = word(&rest);
    event->collective.count = number(&rest);
    event->collective.datatype = word(&rest);
    event->collective.root = number(&rest);
    event->collective.channels = number(&rest);
    event->collective.algorithm = word(&rest);
    event->collective.protocol = word(&rest);
  } else if (!strcmp(kind, "message")) {
    event->type = MESSAGE;
    event->message.group = (group = born(&rest))->handle;
    event->message.function = word(&rest);
    event->message.count = number(&rest);
    event->message.datatype = word(&rest);
    event->message.peer = number(&rest);
    event->message.channels = version == 4 ? 1 : number(&rest);
  } else if (!strcmp(kind, "channel")) {
    event->type = CHANNEL;
    event->channel.id = number(&rest);
    event->channel.stamp = number(&rest);
  } else if (!strcmp(kind, "copy_engine")) {
    event->type = COPY_ENGINE;
    event->copy_engine.sequence = number(&rest);
    event->copy_engine.function = word(&rest);
    event->copy_engine.count = number(&rest);
    event->copy_engine.datatype = word(&rest);
    event->copy_engine.root = number(&rest);
    event->copy_engine.strategy = "MC";
  } else {
    event->type = strtoull(kind, NULL, 0);
    REQUIRE(event->type);
  }
  return group;
}

static void start(char *rest) {
  Known *self = unborn(&rest), *context = born(&rest), *parent = born(&rest);
  Event event;
  memset(&event, 0xa5, sizeof event);
  Known *group = describe(&event, rest);
  int its_mask = parent->mask ? parent->mask : mask;
  bool is_named = event.type & (GROUP | COLLECTIVE | MESSAGE | CHANNEL | GROUP_CALL | COLLECTIVE_CALL | MESSAGE_CALL | COPY_ENGINE);
  bool is_sent = (!is_named || (its_mask & event.type)) && (version > 4 || event.type < GROUP_CALL);
  void *handle = is_sent ? UNSET : NULL;
  channels_reported += is_sent && event.type == CHANNEL;
  event.parent = (version == 4 && group ? group : parent)->handle;
  if (version == 4) event.type |= 0xa5a5a5a5a5a5a500;
  if (is_sent) REQUIRE(profiler->start(context->handle, &handle, &event) == 0 && handle != UNSET);
  // Without these two handles NCCL's sequence numbers would stand still in the replays of a graph.
  if (is_sent && context->mask == OURS && (uint8_t)event.type == GROUP) REQUIRE(handle);
  if (is_sent && context->mask == OURS && event.type == COLLECTIVE_CALL && event.collective_call.captured) REQUIRE(handle);
  bear(self, handle, its_mask);
}

static void tune(char *rest) {
  REQUIRE(getenv("NCCL_TUNER_PLUGIN"));
  Tuner *tuner = table(dlopen(getenv("NCCL_TUNER_PLUGIN"), RTLD_NOW | RTLD_LOCAL), "ncclTunerPlugin");
  int function = number(&rest), channels = 0, count = 0;
  size_t bytes = number(&rest), ranks = number(&rest), nodes = number(&rest);
  float costs[MOST_COSTS];
  while (rest && count < MOST_COSTS) costs[count++] = atof(word(&rest));
  void *context = NULL;
  REQUIRE(0 == (version == 4 ? tuner->init4(ranks, nodes, logger, &context)
                             : tuner->init(&context, 1, ranks, nodes, logger, NULL, NULL)));
  REQUIRE(tuner->choose(context, function, bytes, 1, costs, count / 3, 3, 0, &channels) == 0);
  REQUIRE(tuner->finalize(context) == 0);
  printf("tuned %d", channels);
  for (int pair = 0; pair < count; pair++) printf(" %g", costs[pair]);
  printf("\n");
}

static void perform(char *rest) {
  const char *verb = word(&rest);
  if (!strcmp(verb, "start")) {
    start(rest);
  } else if (!strcmp(verb, "stop")) {
    void *handle = born(&rest)->handle;
    REQUIRE(!handle || profiler->stop(handle) == 0);
  } else if (!strcmp(verb, "state")) {
    void *handle = born(&rest)->handle;
    int state = number(&rest);
    uint64_t stamp, *argument = rest ? (stamp = number(&rest), &stamp) : NULL;
    REQUIRE(!handle || profiler->state(handle, state, argument) == 0);
  } else if (!strcmp(verb, "init")) {
    init(rest);
  } else if (!strcmp(verb, "finalize")) {
    REQUIRE(profiler->finalize(born(&rest)->handle) == 0);
  } else if (!strcmp(verb, "device")) {
    ((void (*)(int))dlsym(RTLD_DEFAULT, "set_device"))(number(&rest));
  } else if (!strcmp(verb, "forge")) {
    Known *event = unborn(&rest);
    bear(event, (void *)number(&rest), ~0);
  } else if (!strcmp(verb, "mark")) {
    bear(unborn(&rest), NULL, 0);
  } else if (!strcmp(verb, "after")) {
    born(&rest);
  } else {
    REQUIRE(!strcmp(verb, "tune"));
    tune(rest);
  }
}

static void *run_thread(void *thread) {
  for (size_t line = first_line; line < end_line; line++)
    if (lines[line].thread == (intptr_t)thread) perform(lines[line].rest);
  return NULL;
}

static void perform_alone(char *rest) {
  const char *verb = word(&rest);
  if (!strcmp(verb, "reload")) {
    dlclose(library);
    load();
  } else if (!strcmp(verb, "fork")) {
    if (fork() == 0) exit(0);
    int status;
    REQUIRE(wait(&status) > 0 && status == 0);
  } else if (!strcmp(verb, "sleep")) {
    usleep(1000 * number(&rest));
  } else if (!strcmp(verb, "await")) {
    while (access(rest, F_OK)) usleep(5000);
  } else if (!strcmp(verb, "hang")) {
    puts("hanging");
    while (true) pause();
  } else if (!strcmp(verb, "end_thread")) {
    pthread_exit(NULL);
  } else if (!strcmp(verb, "quit")) {
    _exit(0);
  } else {
    REQUIRE(!strcmp(verb, "sync"));
  }
}

static void read_lines(const char *path) {
  FILE *file = fopen(path, "r");
  char *text = NULL;
  size_t size = 0;
  REQUIRE(file && getdelim(&text, &size, 0, file) > 0);
  for (char *at = text; (at = strchr(at, '\n')); at++) line_count++;
  lines = calloc(line_count + 1, sizeof *lines);
  known = calloc(line_count + 1, sizeof *known);
  known[0].ready = true;
  for (size_t line = 0; line < line_count; line++) {
    char *rest = strsep(&text, "\n"), *thread = word(&rest);
    lines[line] = (Line){*thread == '*' ? -1 : atoi(thread), rest};
    REQUIRE(lines[line].thread < THREADS);
  }
}

static void replay(const char *path) {
  read_lines(path);
  logger = dlsym(RTLD_DEFAULT, "mock_logger");
  load();
  for (; first_line < line_count; first_line = end_line + 1) {
    pthread_t threads[THREADS];
    bool is_used[THREADS] = {0};
    for (end_line = first_line; end_line < line_count && lines[end_line].thread >= 0; end_line++)
      is_used[lines[end_line].thread] = true;
    for (intptr_t thread = 1; thread < THREADS; thread++)
      if (is_used[thread]) REQUIRE(pthread_create(&threads[thread], NULL, run_thread, (void *)thread) == 0);
    run_thread(0);
    for (int thread = 1; thread < THREADS; thread++)
      if (is_used[thread]) pthread_join(threads[thread], NULL);
    if (end_line < line_count) perform_alone(lines[end_line].rest);
  }
  printf("channels %ld\n", (long)channels_reported);
}

static void set_number(const char *name, int value) {
  char text[16];
  snprintf(text, sizeof text, "%d", value);
  if (!getenv("NO_LAUNCHER")) setenv(name, text, 1);
}

int main(int argc, char **argv) {
  REQUIRE(argc > 2);
  version = atoi(argv[1]);
  setvbuf(stdout, NULL, _IOLBF, 0);
  alarm(TIME_LIMIT_SECONDS);
  for (int rank = 0; rank < argc - 2; rank++) {
    if (fork() == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      set_number("RANK", rank);
      set_number("WORLD_SIZE", argc - 2);
      replay(argv[2 + rank]);
      return 0;
    }
  }
  for (int status; wait(&status) > 0;) REQUIRE(status == 0);
  return 0;
}
