// The GPU of the rig: one thread that does all that is enqueued, in order. Its kernels move no data. They wait for their
// peers, take some time, and count and stamp their work for the profiler as NCCL's own kernels do.
#pragma once
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <queue>
#include <thread>
#include <unistd.h>
#include <vector>

// Where a number lies within one of NCCL's or CUDA's structures, in bits.
struct Field {
    unsigned first, width;

    uint64_t of(const void *structure) const {
        uint64_t word = 0;
        memcpy(&word, static_cast<const char *>(structure) + first / 8, (first % 8 + width + 7) / 8);
        return word >> first % 8 & (~0ULL >> (64 - width));
    }
    template <class T> T *pointer(const void *structure) const { return reinterpret_cast<T *>(of(structure)); }
    void set(void *structure, uint64_t value) const { memcpy(static_cast<char *>(structure) + first / 8, &value, width / 8); }
};

using Task = std::function<void()>;

class Gpu {
    std::mutex mutex;
    std::condition_variable changed;
    std::queue<Task> tasks;
    uint64_t enqueued = 0, finished = 0;

    void serve() {
        for (std::unique_lock lock(mutex);; finished++, changed.notify_all()) {
            changed.wait(lock, [this] { return !tasks.empty(); });
            Task task = std::move(tasks.front());
            tasks.pop();
            lock.unlock(), task(), lock.lock();
        }
    }

  public:
    Gpu() { std::thread(&Gpu::serve, this).detach(); }

    // Gives the task's turn.
    uint64_t enqueue(Task task) {
        std::lock_guard lock(mutex);
        tasks.push(std::move(task));
        changed.notify_all();
        return ++enqueued;
    }
    bool is_past(uint64_t turn) {
        std::lock_guard lock(mutex);
        return finished >= turn;
    }
    void wait_for(uint64_t turn) {
        std::unique_lock lock(mutex);
        changed.wait(lock, [&] { return finished >= turn; });
    }
};

// Like a real GPU's, this clock has an epoch of its own.
inline uint64_t gpu_clock() {
    return std::chrono::steady_clock::now().time_since_epoch().count() + 7'000'000'000'000ULL;
}

struct Kernel {
    static constexpr unsigned CHANNELS = 64, RING = STAMPS_SIZE / 16;
    // How many kernels all ranks have begun, in memory that they share.
    static inline std::atomic<uint64_t> *begun;
    static inline std::atomic<uint64_t> busy_nanoseconds;

    std::vector<char> arguments;
    unsigned ranks, microseconds;

    void operator()() const {
        static uint64_t own_begun;
        uint64_t start = gpu_clock();
        auto profiled = count_work();
        stamp(COMM_workStarted, profiled);
        auto *is_aborted = COMM_abortFlag.pointer<volatile uint32_t>(comm());
        for (++*begun, own_begun++; *begun < own_begun * ranks && !*is_aborted;) usleep(100);
        usleep(microseconds);
        stamp(COMM_workCompleted, profiled);
        busy_nanoseconds += gpu_clock() - start;
    }

  private:
    struct Work {
        unsigned channel;
        uint64_t number;
    };

    const char *comm() const { return ARGUMENTS_comm.pointer<const char>(arguments.data()); }

    // Each channel that takes part has a chain of batches, which starts after the arguments.
    std::vector<Work> count_work() const {
        static std::map<std::pair<const char *, unsigned>, uint64_t> counters;
        std::vector<Work> profiled;
        const char *first_batch = arguments.data() + ARGUMENTS_SIZE;
        for (unsigned channel = 0; channel < CHANNELS; channel++) {
            if (!(ARGUMENTS_channelMask.of(arguments.data()) >> channel & 1)) continue;
            for (const char *batch = first_batch;; batch += BATCH_SIZE * BATCH_nextJump.of(batch)) {
                for (uint64_t items = BATCH_offsetBitset.of(batch); items; items &= items - 1) {
                    uint64_t number = ++counters[{comm(), channel}];
                    if (is_profiled(batch, __builtin_ctzll(items))) profiled.push_back({channel, number});
                }
                if (!BATCH_nextJump.of(batch)) break;
            }
            first_batch += BATCH_SIZE;
        }
        return profiled;
    }

    bool is_profiled(const char *batch, unsigned item) const {
        // The kinds of work are messages, collectives, registered ones, and broadcasts, which have no such flag.
        const unsigned sizes[] = {MESSAGE_SIZE, COLLECTIVE_SIZE, REGISTERED_SIZE}, kind = BATCH_workType.of(batch);
        if (kind >= std::size(sizes)) return false;
        Field flag = kind == 0 ? MESSAGE_profilerEnabled : COLLECTIVE_profilerEnabled;
        uint32_t offset = BATCH_offsetBase.of(batch) + item * sizes[kind] + flag.first / 8;
        const char *own = arguments.data(), *apart = ARGUMENTS_workBuf.pointer<const char>(own);
        bool is_apart = ARGUMENTS_workStorageType.of(own) != 0;
        return (is_apart ? apart[offset & ARGUMENTS_workMask.of(own)] : own[offset]) >> flag.first % 8 & 1;
    }

    void stamp(Field table, const std::vector<Work> &profiled) const {
        for (auto [channel, number] : profiled) {
            auto *slot = table.pointer<std::atomic<uint64_t>>(comm()) + 2 * (channel * RING + number % RING);
            slot[1] = gpu_clock(), slot[0] = number;
        }
    }
};
