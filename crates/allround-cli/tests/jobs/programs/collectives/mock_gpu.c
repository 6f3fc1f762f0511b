/* Stands in for CUDA's driver or HIP's runtime, by the name it is loaded under. Touching its device memory faults. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

enum { SIZE = 64 << 20, INVALID_VALUE = 1, INVALID_CONTEXT = 201 };

/* The contents of the device's addresses are kept elsewhere. Its upper half is a pool, which has no context. */
static char *device, contents[SIZE];
static size_t used[2];
static _Thread_local int contexts, last_error;

static bool on_device(const void *address) { return device && (uintptr_t)address - (uintptr_t)device < SIZE; }

static void *reachable(const void *address) {
    return on_device(address) ? contents + ((const char *)address - device) : (void *)address;
}

void *mock_allocate(size_t bytes, bool pooled) {
    if (!device) device = mmap(NULL, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    used[pooled] += bytes;
    return device + pooled * (SIZE / 2) + used[pooled] - bytes;
}

void mock_copy(void *to, const void *from, size_t bytes) { memcpy(reachable(to), reachable(from), bytes); }

/* Whether this thread is as the program left it. */
bool mock_undisturbed(void) { return contexts == 0 && last_error == 0; }

int cuPointerGetAttributes(unsigned count, const int *questions, void **answers, const char *address) {
    enum { CONTEXT = 1, MEMORY_TYPE = 2, ORDINAL = 9 };
    for (unsigned i = 0; i < count; i++) {
        if (questions[i] == CONTEXT) *(void **)answers[i] = on_device(address) && address < device + SIZE / 2 ? used : NULL;
        else if (questions[i] == MEMORY_TYPE) *(unsigned *)answers[i] = on_device(address) ? 2 : 0;
        else if (questions[i] == ORDINAL) *(int *)answers[i] = 0;
        else return INVALID_VALUE;
    }
    return 0;
}

int cuMemcpy(void *to, const void *from, size_t bytes) { return contexts ? (mock_copy(to, from, bytes), 0) : INVALID_CONTEXT; }
int cuStreamSynchronize(void *stream) { return contexts && !stream ? 0 : INVALID_CONTEXT; }
int cuCtxPushCurrent_v2(void *context) { return context == used ? (contexts++, 0) : INVALID_CONTEXT; }
int cuCtxPopCurrent_v2(void **context) { return *context = used, contexts-- ? 0 : INVALID_CONTEXT; }
int cuDeviceGet(int *found, int ordinal) { return *found = 0, ordinal; }
int cuDevicePrimaryCtxRetain(void **context, int which) { return *context = used, which; }
int cuDevicePrimaryCtxRelease_v2(int which) { return which; }

struct hip_attributes {
    int memory_type, device;
    const void *device_pointer, *host_pointer;
    int is_managed, flags;
};

/* As in ROCm 5, where ordinary memory is an error. To ask about it would also have started the runtime. */
int hipPointerGetAttributes(struct hip_attributes *attributes, const void *address) {
    if (!on_device(address)) return last_error = INVALID_VALUE;
    *attributes = (struct hip_attributes){.memory_type = 1, .device_pointer = address};
    return 0;
}

int hipMemcpy(void *to, const void *from, size_t bytes, int kind) {
    return kind == 4 ? (mock_copy(to, from, bytes), 0) : INVALID_VALUE;
}
