// Stands in for CUDA and NVML beneath NVIDIA's own libnccl, on x86-64. It is loaded as libcuda.so.1, and rig_job.py aims
// the runtime's functions, which are linked into libnccl, at those here. What is not here succeeds and does nothing.
#include "rig_gpu.h"
#include <cstdio>
#include <dlfcn.h>
#include <fcntl.h>
#include <string>
#include <sys/mman.h>

#define EXPORTED extern "C" int
// The function for the runtime's or the driver's of this name.
#define RUNTIME(name, ...) EXPORTED runtime_cuda##name(__VA_ARGS__)
#define DRIVER(name, ...) EXPORTED driver_cu##name(__VA_ARGS__)
#define ALSO(name, same) EXPORTED name() __attribute__((alias(#same)));

enum { NOT_READY = 600, NOT_SUPPORTED = 801, GPUS = 8, CUDA_VERSION = 12090, FIRST_BUS = 0x10 };
using HostFunction = void (*)(void *);

template <class T, class U> static int answer(T *place, U value) { return *place = (T)value, 0; }
static int succeed() { return 0; }
static int refuse() { return NOT_SUPPORTED; }

// Streams, events and graphs. A stream or an event is the turn of its last task.

struct Graph;
struct Mark {
    uint64_t turn = 0;
    Graph *capture = nullptr;
};

struct Graph {
    std::vector<std::function<void(Mark *)>> nodes;
    std::vector<Task> destructors;
    bool is_capturing = true;
    int host_callbacks = 0;
};

static Gpu &gpu = *new Gpu;
static int device = atoi(getenv("LOCAL_RANK")), kernel_microseconds = 200;

static Mark *stream_of(void *handle) {
    static Mark legacy;
    return reinterpret_cast<uintptr_t>(handle) <= 2 ? &legacy : static_cast<Mark *>(handle);
}

static Graph *capture_of(Mark *mark) { return mark->capture && mark->capture->is_capturing ? mark->capture : nullptr; }

static int launch(void *handle, Task task) {
    auto run = [task](Mark *stream) { stream->turn = gpu.enqueue(task); };
    if (Graph *graph = capture_of(stream_of(handle))) graph->nodes.push_back(run);
    else run(stream_of(handle));
    return 0;
}

RUNTIME(EventCreate, Mark **made) { return answer(made, new Mark); }
ALSO(runtime_cudaEventCreateWithFlags, runtime_cudaEventCreate)
ALSO(runtime_cudaStreamCreateWithFlags, runtime_cudaEventCreate)
RUNTIME(StreamGetId, void *stream, uint64_t *id) { return answer(id, stream); }
RUNTIME(StreamSynchronize, void *stream) { return gpu.wait_for(stream_of(stream)->turn), 0; }
ALSO(runtime_cudaEventSynchronize, runtime_cudaStreamSynchronize)
RUNTIME(DeviceSynchronize) { return gpu.wait_for(gpu.enqueue([] {})), 0; }
RUNTIME(EventQuery, Mark *event) { return gpu.is_past(event->turn) ? 0 : NOT_READY; }

RUNTIME(EventRecord, Mark *event, void *stream) {
    event->capture = capture_of(stream_of(stream));
    return event->capture ? 0 : answer(&event->turn, stream_of(stream)->turn);
}

RUNTIME(StreamWaitEvent, void *handle, Mark *event, unsigned is_external) {
    Mark *stream = stream_of(handle);
    if (is_external) return 0;
    return capture_of(event) ? answer(&stream->capture, event->capture) : answer(&stream->turn, std::max(stream->turn, event->turn));
}

RUNTIME(StreamIsCapturing, void *stream, int *status) { return answer(status, capture_of(stream_of(stream)) != nullptr); }

RUNTIME(StreamGetCaptureInfo_v3, void *stream, int *status, uint64_t *id, Graph **graph, void **nodes, void **, size_t *count) {
    Graph *own = capture_of(stream_of(stream));
    if (id) answer(id, own);
    if (graph) answer(graph, own);
    if (nodes) answer(nodes, nullptr);
    if (count) answer(count, 0);
    return answer(status, own != nullptr);
}

RUNTIME(StreamGetCaptureInfo_v2, void *stream, int *status, uint64_t *id, Graph **graph, void **nodes, size_t *count) {
    return runtime_cudaStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, nullptr, count);
}

RUNTIME(GraphAddEventRecordNode, void *, Graph *graph, void *, size_t, Mark *event) {
    return graph->nodes.push_back([event](Mark *stream) { event->turn = stream->turn; }), 0;
}

RUNTIME(UserObjectCreate, Task **made, void *data, HostFunction destroy) { return answer(made, new Task([=] { destroy(data); })); }
RUNTIME(GraphRetainUserObject, Graph *graph, Task *object) { return graph->destructors.push_back(*object), 0; }

RUNTIME(LaunchHostFunc, void *stream, HostFunction function, void *data) {
    if (Graph *graph = capture_of(stream_of(stream))) graph->host_callbacks++;
    return launch(stream, [=] { function(data); });
}

// `extra` has the buffer of arguments and its size, each after a key.
DRIVER(LaunchKernelEx, void *configuration, void *, void **, void **extra) {
    const char *first = static_cast<char *>(extra[1]), *end = first + *static_cast<size_t *>(extra[3]);
    Kernel kernel{{first, end}, unsigned(atoi(getenv("WORLD_SIZE"))), unsigned(kernel_microseconds)};
    return launch(LAUNCH_hStream.pointer<void>(configuration), kernel);
}

// Memory is the host's, and takes room only where it is touched.

RUNTIME(Malloc, void **memory, size_t bytes) {
    return answer(memory, mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}
ALSO(runtime_cudaMallocAsync, runtime_cudaMalloc)
ALSO(runtime_cudaMallocFromPoolAsync, runtime_cudaMalloc)
ALSO(runtime_cudaHostAlloc, runtime_cudaMalloc)
RUNTIME(IpcOpenMemHandle, void **memory) { return runtime_cudaMalloc(memory, 64 << 20); }
RUNTIME(HostGetDevicePointer, void **mapped, void *own) { return answer(mapped, own); }
ALSO(runtime_cudaGetFuncBySymbol, runtime_cudaHostGetDevicePointer)
RUNTIME(Memcpy, void *to, void *from, size_t bytes) { return memmove(to, from, bytes), 0; }
ALSO(runtime_cudaMemcpyAsync, runtime_cudaMemcpy)
// NCCL clears large blocks only when they are new.
RUNTIME(Memset, void *to, int byte, size_t bytes) { return memset(to, byte, byte == 0 && bytes >= 1 << 16 ? 0 : bytes), 0; }
ALSO(runtime_cudaMemsetAsync, runtime_cudaMemset)

RUNTIME(PointerGetAttributes, void *attributes, uintptr_t pointer) {
    const int on_device = 2;
    return POINTER_type.set(attributes, on_device), POINTER_device.set(attributes, device), POINTER_devicePointer.set(attributes, pointer), 0;
}

DRIVER(MemGetAddressRange, uintptr_t *base, size_t *bytes, uintptr_t pointer) {
    return (base ? answer(base, pointer) : 0) + (bytes ? answer(bytes, 1 << 30) : 0);
}

// The machine: eight GPUs of the Hopper generation.

RUNTIME(GetDevice, int *ordinal) { return answer(ordinal, device); }
ALSO(driver_cuCtxGetDevice, runtime_cudaGetDevice)
ALSO(cuCtxGetDevice, runtime_cudaGetDevice)
RUNTIME(GetDeviceCount, int *count) { return answer(count, GPUS); }
ALSO(nvmlDeviceGetCount_v2, runtime_cudaGetDeviceCount)
RUNTIME(DriverGetVersion, int *version) { return answer(version, CUDA_VERSION); }
ALSO(runtime_cudaRuntimeGetVersion, runtime_cudaDriverGetVersion)
RUNTIME(DeviceCanAccessPeer, int *can) { return answer(can, true); }
RUNTIME(DeviceGetPCIBusId, char *id, int room, int ordinal) { return snprintf(id, room, "0000:%x:00.0", FIRST_BUS + ordinal), 0; }
DRIVER(DeviceGet, int *handle, int ordinal) { return answer(handle, ordinal); }
DRIVER(CtxGetCurrent, uintptr_t *context) { return answer(context, device + 1); }
DRIVER(DeviceGetUuid, char *uuid, int ordinal) { return memset(uuid, ordinal + 1, 16), 0; }
ALSO(cuDeviceGetUuid, driver_cuDeviceGetUuid)

RUNTIME(DeviceGetAttribute, int *value, int attribute) {
    enum { MULTIPROCESSORS = 16, MAJOR = 75, SHARED_MEMORY = 97 };
    return answer(value, attribute == MULTIPROCESSORS ? 132 : attribute == MAJOR ? 9 : attribute == SHARED_MEMORY ? 227 << 10 : 0);
}
ALSO(driver_cuDeviceGetAttribute, runtime_cudaDeviceGetAttribute)

RUNTIME(GetDeviceProperties_v2, char *properties, int ordinal) {
    memset(properties, 0, DEVICE_SIZE);
    DEVICE_major.set(properties, 9), DEVICE_multiProcessorCount.set(properties, 132);
    return DEVICE_totalGlobalMem.set(properties, 80ULL << 30), DEVICE_uuid.set(properties, ordinal + 1), 0;
}

RUNTIME(FuncGetAttributes, char *attributes) { return memset(attributes, 0, FUNCTION_SIZE), FUNCTION_maxThreadsPerBlock.set(attributes, 1024), 0; }

extern "C" const char *nvmlErrorString() { return "the rig has no such thing"; }
extern "C" const char *runtime_cudaGetErrorString() { return nvmlErrorString(); }
DRIVER(GetErrorString, int, const char **text) { return answer(text, nvmlErrorString()); }
ALSO(driver_cuGetErrorName, driver_cuGetErrorString)

RUNTIME(GetDriverEntryPoint, const char *name, void **function, uint64_t, int *status) {
    void *own = dlsym(RTLD_DEFAULT, ("driver_" + std::string(name)).c_str());
    return answer(function, own ? own : reinterpret_cast<void *>(refuse)) + (status ? answer(status, 0) : 0);
}
RUNTIME(GetDriverEntryPointByVersion, const char *name, void **function, unsigned, uint64_t flags, int *status) {
    return runtime_cudaGetDriverEntryPoint(name, function, flags, status);
}

// A handle of NVML is an ordinal plus one.
EXPORTED nvmlInit_v2() { return 0; }
ALSO(nvmlInit, nvmlInit_v2)
EXPORTED nvmlDeviceGetHandleByIndex(unsigned ordinal, uintptr_t *handle) { return answer(handle, ordinal + 1); }
EXPORTED nvmlDeviceGetHandleByPciBusId(const char *id, uintptr_t *handle) { return answer(handle, strtol(strchr(id, ':') + 1, nullptr, 16) - FIRST_BUS + 1); }
EXPORTED nvmlDeviceGetIndex(uintptr_t handle, unsigned *ordinal) { return answer(ordinal, handle - 1); }
EXPORTED nvmlDeviceGetCudaComputeCapability(void *, int *major, int *minor) { return answer(major, 9) + answer(minor, 0); }
EXPORTED nvmlDeviceGetP2PStatus(void *, void *, int, int *status) { return answer(status, 0); }
EXPORTED nvmlDeviceGetFieldValues() { return 3; /* not supported */ }
ALSO(nvmlDeviceGetGpuFabricInfoV, nvmlDeviceGetFieldValues)
ALSO(nvmlDeviceGetNvLinkCapability, nvmlDeviceGetFieldValues)

// What the job itself calls.

EXPORTED rig_replace(unsigned char *function, const char *name) {
    void *own = dlsym(RTLD_DEFAULT, ("runtime_" + std::string(name)).c_str());
    // jmp [rip], and the address.
    struct __attribute__((packed)) { unsigned char code[6]; void *target; } jump = {{0xff, 0x25}, own ? own : reinterpret_cast<void *>(succeed)};
    unsigned char *page = function - reinterpret_cast<uintptr_t>(function) % 4096;
    return mprotect(page, 2 * 4096, PROT_READ | PROT_WRITE | PROT_EXEC) || !memcpy(function, &jump, sizeof jump);
}

EXPORTED rig_share(const char *path) {
    void *shared = mmap(nullptr, 8, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    return answer(&Kernel::begun, shared) || shared == MAP_FAILED;
}

EXPORTED rig_compute(Mark *stream, int microseconds) { return launch(stream, [=] { usleep(microseconds); }); }
EXPORTED rig_set_kernel_time(int microseconds) { return answer(&kernel_microseconds, microseconds); }
EXPORTED rig_busy_microseconds() { return Kernel::busy_nanoseconds / 1000; }
EXPORTED rig_begin_capture(Mark *stream, Graph **made) { return answer(made, stream->capture = new Graph); }
EXPORTED rig_end_capture(Graph *graph) { return graph->is_capturing = false, graph->host_callbacks; }

EXPORTED rig_replay(Graph *graph, Mark *stream) {
    for (auto &node : graph->nodes) node(stream);
    return 0;
}

EXPORTED rig_destroy_graph(Graph *graph) {
    for (auto &destroy : graph->destructors) destroy();
    return 0;
}
