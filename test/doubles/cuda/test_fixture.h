// A context on the CUDA double, and what its own tests need in it.
#ifndef CUDA_DOUBLE_TEST_FIXTURE_H
#define CUDA_DOUBLE_TEST_FIXTURE_H

#include "../test_child.h"
#include "count.h"

#include <cuda.h>
#include <gtest/gtest.h>

#include <future>
#include <stdexcept>

constexpr size_t page = 4096;
constexpr size_t granule = 2 << 20;
constexpr auto posix_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
constexpr CUmemLocation first_device = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
constexpr CUmemAccessDesc full_access = {first_device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

inline void must(CUresult result)
{
    if (result != CUDA_SUCCESS) {
        throw std::runtime_error("CUDA error " + std::to_string(result));
    }
}

// Ends the context, and checks that nothing outlives it.
struct Gpu {
    Gpu()
    {
        must(cuInit(0));
        must(cuDevicePrimaryCtxRetain(&context, 0));
        must(cuCtxPushCurrent(context));
        must(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    }

    Gpu(const Gpu &) = delete;

    ~Gpu()
    {
        cuCtxPopCurrent(nullptr);
        EXPECT_EQ(cuDevicePrimaryCtxRelease(0), CUDA_SUCCESS);
        EXPECT_EQ(cuda_double_count("live_objects"), 0U);
    }

    CUcontext context = nullptr;
    CUstream stream = nullptr;
};

// A child of a process that has called cuInit cannot use the driver, so only children call it.
inline void expect_pass(const std::function<void()> &body)
{
    fflush(stdout);
    Child child([&] {
        body();
        fflush(stdout);
        _exit(testing::Test::HasFailure() ? 1 : 0);
    });
    EXPECT_EQ(child.read_line(), "");
    EXPECT_EQ(child.wait(), 0);
}

inline void on_gpu(const std::function<void(Gpu &)> &body)
{
    expect_pass([&] {
        Gpu gpu;
        body(gpu);
    });
}

// Holds a stream's later work back until it is opened.
class Gate {
public:
    explicit Gate(CUstream stream)
    {
        auto wait = [](void *opened) {
            std::unique_ptr<std::future<void>>(static_cast<std::future<void> *>(opened))->wait();
        };
        must(cuLaunchHostFunc(stream, wait, new std::future<void>(opening.get_future())));
    }

    void open() { opening.set_value(); }

private:
    std::promise<void> opening;
};

inline void write_word(CUdeviceptr address, uint64_t word)
{
    must(cuMemcpyHtoD(address, &word, sizeof(word)));
    must(cuStreamSynchronize(CU_STREAM_LEGACY));
}

inline uint64_t read_word(CUdeviceptr address)
{
    uint64_t word;
    must(cuMemcpyDtoH(&word, address, sizeof(word)));
    return word;
}

inline CUdeviceptr device_memory(uint64_t first_word = 0)
{
    CUdeviceptr address;
    must(cuMemAlloc(&address, page));
    write_word(address, first_word);
    return address;
}

inline uint64_t attribute_of(CUdeviceptr address, CUpointer_attribute attribute)
{
    uint64_t value = 0;
    void *data = &value;
    must(cuPointerGetAttributes(1, &attribute, &data, address));
    return value;
}

// Granules of their own, mapped side by side at the start of a reservation with one to spare.
struct VirtualMemory {
    explicit VirtualMemory(size_t granules, CUmemAllocationHandleType types = posix_descriptor)
        : size(granules * granule)
    {
        CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, types, first_device};
        must(cuMemAddressReserve(&base, size + granule, 0, 0, 0));
        for (size_t offset = 0; offset < size; offset += granule) {
            CUmemGenericAllocationHandle handle;
            must(cuMemCreate(&handle, granule, &properties, 0));
            must(cuMemMap(base + offset, granule, 0, handle, 0));
            must(cuMemRelease(handle));
        }
        must(cuMemSetAccess(base, size, &full_access, 1));
    }

    VirtualMemory(const VirtualMemory &) = delete;

    ~VirtualMemory()
    {
        EXPECT_EQ(cuMemUnmap(base, size), CUDA_SUCCESS);
        EXPECT_EQ(cuMemAddressFree(base, size + granule), CUDA_SUCCESS);
    }

    CUdeviceptr base = 0;
    size_t size;
};

#endif
