// A profiler plugin that writes what NCCL tells it to $NCCL_TAP.<rank>, as a stream that nccl_host.c can replay.
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "nccl_abi.h"

static FILE *stream;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_long events, threads;
static _Thread_local long thread = -1;

__attribute__((format(printf, 1, 2))) static int say(const char *format, ...) {
  if (thread < 0) thread = threads++;
  va_list arguments;
  va_start(arguments, format);
  pthread_mutex_lock(&lock);
  if (!stream) {
    char path[4096];
    snprintf(path, sizeof path, "%s.%s", getenv("NCCL_TAP"), getenv("RANK"));
    if (!(stream = fopen(path, "a"))) abort();
  }
  if (*format != '*') fprintf(stream, "%ld ", thread);
  vfprintf(stream, format, arguments);
  fputc('\n', stream);
  fflush(stream);
  pthread_mutex_unlock(&lock);
  va_end(arguments);
  return 0;
}

static int init(void **context, uint64_t id, int *mask, const char *name, int nodes, int ranks, int rank, Logger *logger) {
  (void)logger;
  *context = (void *)++events;
  *mask = GROUP | COLLECTIVE | MESSAGE | CHANNEL | GROUP_CALL | COLLECTIVE_CALL | MESSAGE_CALL;
  return say("init %ld %" PRIu64 " %d %d %d%s%s", (long)*context, id, rank, ranks, nodes, name ? " " : "", name ? name : "");
}

static int start(void *context, void **handle, Event *event) {
  char fields[256] = "";
#define FIELDS(...) snprintf(fields, sizeof fields, __VA_ARGS__)
  if (event->type == GROUP) {
    FIELDS("group");
  } else if (event->type == GROUP_CALL) {
    FIELDS("group_call %d", event->group_call.captured);
  } else if (event->type == COLLECTIVE_CALL) {
    typeof(event->collective_call) it = event->collective_call;
    FIELDS("collective_call %s %zu %s %d %d", it.function, it.count, it.datatype, it.root, it.captured);
  } else if (event->type == MESSAGE_CALL) {
    typeof(event->message_call) it = event->message_call;
    FIELDS("message_call %s %zu %s %d", it.function, it.count, it.datatype, it.captured);
  } else if (event->type == COLLECTIVE) {
    typeof(event->collective) it = event->collective;
    FIELDS("collective %ld %" PRIu64 " %s %zu %s %d %d %s %s", (long)it.group, it.sequence, it.function, it.count,
           it.datatype, it.root, it.channels, it.algorithm, it.protocol);
  } else if (event->type == MESSAGE) {
    typeof(event->message) it = event->message;
    FIELDS("message %ld %s %zu %s %d %d", (long)it.group, it.function, it.count, it.datatype, it.peer, it.channels);
  } else if (event->type == CHANNEL) {
    FIELDS("channel %d %" PRIu64, event->channel.id, event->channel.stamp);
  }
  *handle = *fields ? (void *)++events : NULL;
  return *fields ? say("start %ld %ld %ld %s", (long)*handle, (long)context, (long)event->parent, fields) : 0;
}

static int stop(void *handle) { return say("stop %ld", (long)handle); }

static int state(void *handle, int which, uint64_t *stamp) {
  if (which == CHANNEL_STOP) return say("state %ld %d %" PRIu64, (long)handle, which, *stamp);
  return say("state %ld %d", (long)handle, which);
}

static int finalize(void *context) {
  say("* sync");
  return say("finalize %ld", (long)context);
}

Profiler ncclProfiler_v5 = {.name = "tap", .init = init, .start = start, .stop = stop, .state = state, .finalize = finalize};
