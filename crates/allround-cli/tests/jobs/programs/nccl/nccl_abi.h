// NCCL's side of the profiler and tuner interfaces, declared apart from the plugin's own declarations.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
  GROUP = 1,
  COLLECTIVE = 2,
  MESSAGE = 4,
  CHANNEL = 64,
  GROUP_CALL = 256,
  COLLECTIVE_CALL = 512,
  MESSAGE_CALL = 1024,
  COPY_ENGINE = 4096,
};
enum { CHANNEL_STOP = 22, GROUP_STARTED = 23, GROUP_ENDING = 24 };

typedef struct {
  uint64_t type;
  void *parent;
  int rank;
  union {
    struct {
      uint64_t sequence;
      const char *function;
      void *send, *receive;
      size_t count;
      int root;
      const char *datatype;
      uint8_t channels, warps;
      const char *algorithm, *protocol;
      void *group;
    } collective;
    struct {
      const char *function;
      void *buffer;
      const char *datatype;
      size_t count;
      int peer;
      uint8_t channels;
      void *group;
    } message;
    struct {
      uint8_t id;
      uint64_t stamp;
    } channel;
    struct {
      bool captured;
    } group_call;
    struct {
      const char *function;
      size_t count;
      const char *datatype;
      int root;
      void *stream;
      bool captured;
    } collective_call;
    struct {
      const char *function;
      size_t count;
      const char *datatype;
      void *stream;
      bool captured;
    } message_call;
    struct {
      uint64_t sequence;
      const char *function;
      void *send, *receive;
      size_t count;
      int root;
      const char *datatype, *strategy;
    } copy_engine;
  };
} Event;

typedef void Logger(int level, unsigned long flags, const char *file, int line, const char *format, ...);

typedef struct {
  const char *name;
  union {
    int (*init4)(void **context, int *mask, const char *name, uint64_t id, int nodes, int ranks, int rank, Logger *);
    int (*init)(void **context, uint64_t id, int *mask, const char *name, int nodes, int ranks, int rank, Logger *);
  };
  int (*start)(void *context, void **handle, Event *);
  int (*stop)(void *handle);
  int (*state)(void *handle, int state, uint64_t *argument);
  int (*finalize)(void *context);
} Profiler;

typedef struct {
  const char *name;
  union {
    int (*init4)(size_t ranks, size_t nodes, Logger *, void **context);
    int (*init)(void **context, uint64_t id, size_t ranks, size_t nodes, Logger *, void *domains, void *constants);
  };
  int (*choose)(void *context, int function, size_t bytes, int operations, float *costs, int algorithms, int protocols,
                int registered, int *channels);
  int (*finalize)(void *context);
} Tuner;
