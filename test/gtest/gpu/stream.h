// A CUDA stream whose earlier work a test can hold up.
#ifndef TEST_GPU_STREAM_H
#define TEST_GPU_STREAM_H

#include "gpu.h"

#include <atomic>
#include <thread>

inline void shorten_queues()
{
    setenv("CUDA_DOUBLE_QUEUE_DEPTH", "4", 1);
}

// More calls than a stream's queue has room for, after shorten_queues.
inline int run_ahead()
{
    return getenv("TEST_CUDA_DOUBLE") != nullptr ? 20 : 2000;
}

// The double runs all streams in one queue until the log has named that as the cause of a hang.
inline void with_one_queue_until_warned(const std::function<void()> &action)
{
    const std::string advice = "CUDA_DEVICE_MAX_CONNECTIONS";
    auto is_warned = [&] {
        std::ifstream log("/proc/self/fd/2");

        return contains(std::string(std::istreambuf_iterator<char>(log), {}), advice);
    };
    std::string log = log_of([&] {
        setenv("CUDA_DOUBLE_ONE_QUEUE", "1", 1);
        std::thread rescuer([&] {
            repeat_until(is_warned, [] { usleep(10000); });
            setenv("CUDA_DOUBLE_ONE_QUEUE", "0", 1);
        });

        action();
        rescuer.join();
    });

    EXPECT_EQ(occurrences(log, advice), 1U) << log;
}

class Stream {
public:
    Stream() { open(); }
    Stream(const Stream &) = delete;
    Stream &operator=(const Stream &) = delete;
    ~Stream() { close(); }

    // Later work waits until `resume`.
    void pause() const
    {
        CU(cuStreamWaitValue32, handle, reinterpret_cast<CUdeviceptr>(word), *word + 1,
           CU_STREAM_WAIT_VALUE_GEQ);
    }

    void resume() const { ++*word; }

    void copy(Memory &to, Memory &from) const
    {
        CU(cuMemcpyAsync, reinterpret_cast<CUdeviceptr>(to.data()),
           reinterpret_cast<CUdeviceptr>(from.data()), to.size, handle);
    }

    // Runs `calls` during a graph capture, which they must not spoil.
    void capture(const std::function<void()> &calls) const
    {
        CUgraph graph = nullptr;

        CU(cuStreamBeginCapture, handle, CU_STREAM_CAPTURE_MODE_GLOBAL);
        calls();
        CU(cuStreamEndCapture, handle, &graph);
    }

    bool is_idle() const { return DRIVER(cuStreamQuery)(handle) == CUDA_SUCCESS; }
    void synchronize() const { CU(cuStreamSynchronize, handle); }

    CUstream handle = nullptr;

private:
    void open()
    {
        CU(cuStreamCreate, &handle, CU_STREAM_NON_BLOCKING);
        CU(cuMemHostAlloc, reinterpret_cast<void **>(&word), sizeof(*word),
           CU_MEMHOSTALLOC_DEVICEMAP);
        *word = 0;
    }

    void close() const
    {
        resume();
        synchronize();
        CU(cuStreamDestroy, handle);
        CU(cuMemFreeHost, word);
    }

    std::atomic<uint32_t> *word = nullptr;
};

#endif
