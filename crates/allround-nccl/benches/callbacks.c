// What a profiler plugin's callbacks cost for one AllReduce, called on one thread in the order in which NCCL does.
//
//   cargo build -p allround-nccl --profile preload
//   gcc -O2 crates/allround-nccl/benches/callbacks.c -o /tmp/callbacks
//   ALLROUND_NCCL_SAMPLE=1 ALLROUND_OUTPUT=$(mktemp -d) /tmp/callbacks target/preload/liballround_nccl.so
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "../../allround-cli/tests/jobs/programs/nccl/nccl_abi.h"

enum { CALLS = 50000, ROUNDS = 21, MOST_CHANNELS = 32 };

static Profiler *plugin;
static void *context;
static uint64_t sequence, gpu_time = 1000000;

static void logger(int level, unsigned long flags, const char *file, int line, const char *format, ...) {
  (void)level, (void)flags, (void)file, (void)line, (void)format;
}

static void *start(Event *event) {
  void *handle = NULL;
  plugin->start(context, &handle, event);
  return handle;
}

static void stop(void *handle) {
  if (handle) plugin->stop(handle);
}

static void state(void *handle, int which, uint64_t *argument) {
  if (handle) plugin->state(handle, which, argument);
}

// Each channel ends later than the one before, which is the dearest order.
static void allreduce(int channels) {
  static Event calls = {.type = GROUP_CALL}, kernel = {.type = GROUP}, channel = {.type = CHANNEL};
  static Event call = {.type = COLLECTIVE_CALL, .collective_call = {"AllReduce", 1 << 20, "ncclFloat32", 0, NULL, false}};
  static Event launch = {.type = COLLECTIVE,
                         .collective = {0, "AllReduce", NULL, NULL, 1 << 20, 0, "ncclFloat32", 0, 16, "RING", "SIMPLE", NULL}};
  void *running[MOST_CHANNELS];
  state(call.parent = start(&calls), GROUP_STARTED, NULL);
  stop(launch.parent = start(&call));
  state(call.parent, GROUP_ENDING, NULL);
  launch.collective.group = start(&kernel);
  launch.collective.sequence = sequence++;
  launch.collective.channels = channels ? channels : 8;
  stop(channel.parent = start(&launch));
  stop(launch.collective.group);
  stop(call.parent);
  for (int id = 0; id < channels; id++) {
    channel.channel.id = id;
    channel.channel.stamp = gpu_time += 32;
    running[id] = start(&channel);
  }
  gpu_time += 50000;
  for (int id = 0; id < channels; id++) {
    gpu_time += 32;
    state(running[id], CHANNEL_STOP, &gpu_time);
    stop(running[id]);
  }
}

static double nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

int main(int argc, char **argv) {
  void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
  static int mask;
  if (!library || !(plugin = dlsym(library, "ncclProfiler_v5"))) return fprintf(stderr, "name a profiler plugin\n"), 2;
  if (plugin->init(&context, 0x1234, &mask, "world", 1, 8, 0, logger) || !mask) return fprintf(stderr, "it is off\n"), 1;
  printf("channels    best  median  ns an AllReduce\n");
  const int all[] = {1, 2, 8, MOST_CHANNELS}, none[] = {0}, *counts = mask & CHANNEL ? all : none;
  for (int which = 0; which < (mask & CHANNEL ? 4 : 1); which++) {
    double rounds[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
      double before = nanoseconds();
      for (int call = 0; call < CALLS; call++) allreduce(counts[which]);
      rounds[round] = (nanoseconds() - before) / CALLS;
    }
    qsort(rounds, ROUNDS, sizeof *rounds, ascending);
    printf("%8d %7.0f %7.0f\n", counts[which], rounds[0], rounds[ROUNDS / 2]);
  }
  return plugin->finalize(context);
}
