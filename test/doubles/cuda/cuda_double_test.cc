// Shows that the CUDA double works late, shares memory, and refuses what it should.
#include "test_fixture.h"

#include <sys/resource.h>

namespace {

void expect_death(int expected, const std::string &reason, const std::function<void(Gpu &)> &misuse)
{
    Child child([&] {
        rlimit no_core = {};
        setrlimit(RLIMIT_CORE, &no_core);
        signal(expected, SIG_DFL);
        Gpu gpu;
        misuse(gpu);
    });
    std::string line = child.read_line();
    int status = child.wait();
    EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == expected) << reason;
    EXPECT_NE(line.find(reason), std::string::npos) << line;
}

TEST(CudaDouble, NothingWorksBeforeInitOrInAChildAfterIt)
{
    auto expect_uninitialized = [] {
        CUcontext context;
        EXPECT_EQ(cuCtxGetCurrent(&context), CUDA_ERROR_NOT_INITIALIZED);
        EXPECT_EQ(cuPointerGetAttributes(0, nullptr, nullptr, 1), CUDA_ERROR_NOT_INITIALIZED);
    };
    expect_pass([&] {
        CUdeviceptr address;
        expect_uninitialized();
        must(cuInit(0));
        EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_INVALID_CONTEXT);
        expect_pass([&] {
            EXPECT_EQ(cuInit(0), CUDA_ERROR_NOT_INITIALIZED);
            expect_uninitialized();
        });
    });
}

TEST(CudaDouble, UndefinedBehaviourIsFatal)
{
    expect_death(SIGSEGV, "",
                 [](Gpu &) { *reinterpret_cast<volatile char *>(device_memory()) = 1; });
    expect_death(SIGABRT, "cuda double: stream", [](Gpu &gpu) {
        must(cuStreamDestroy(gpu.stream));
        cuStreamQuery(gpu.stream);
    });
    expect_death(SIGABRT, "before a copy of them is done", [](Gpu &gpu) {
        CUdeviceptr source = device_memory();
        Gate gate(gpu.stream);
        must(cuMemcpyAsync(device_memory(), source, page, gpu.stream));
        cuMemFree(source);
    });
}

TEST(CudaDouble, AFreedAddressComesBackWithANewId)
{
    on_gpu([](Gpu &) {
        CUdeviceptr address = device_memory();
        uint64_t id = attribute_of(address + 1, CU_POINTER_ATTRIBUTE_BUFFER_ID);
        EXPECT_EQ(cuMemcpyDtoD(address, address + 1, page), CUDA_ERROR_INVALID_VALUE);
        must(cuMemFree(address));
        EXPECT_EQ(attribute_of(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), 0U);
        EXPECT_EQ(cuMemcpy(address, address, 1), CUDA_ERROR_INVALID_VALUE);
        EXPECT_EQ(device_memory(), address);
        EXPECT_GT(attribute_of(address, CU_POINTER_ATTRIBUTE_BUFFER_ID), id);
    });
}

TEST(CudaDouble, WorkWaitsItsTurnWhileOtherStreamsGoOn)
{
    on_gpu([](Gpu &gpu) {
        uint64_t *pinned;
        CUevent event;
        CUdeviceptr source = device_memory(1);
        must(cuMemHostAlloc(reinterpret_cast<void **>(&pinned), page, 0));
        must(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
        Gate gate(gpu.stream);
        must(cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(pinned), source, 8, gpu.stream));
        must(cuEventRecord(event, gpu.stream));
        write_word(source, 2);
        must(cuStreamWaitEvent(CU_STREAM_PER_THREAD, event, 0));
        EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
        EXPECT_EQ(*pinned, 0U);

        // The legacy stream waits for the thread's, which waits for the event.
        gate.open();
        must(cuStreamSynchronize(nullptr));
        EXPECT_EQ(cuEventQuery(event), CUDA_SUCCESS);
        EXPECT_EQ(*pinned, 2U);
    });
}

TEST(CudaDouble, PageableMemoryIsReadAtTheCall)
{
    on_gpu([](Gpu &gpu) {
        uint64_t word = 1;
        CUdeviceptr target = device_memory();
        Gate gate(gpu.stream);
        must(cuMemcpyAsync(target, reinterpret_cast<CUdeviceptr>(&word), 8, gpu.stream));
        word = 2;
        EXPECT_EQ(read_word(target), 0U);
        gate.open();
        must(cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(&word), target, 8, gpu.stream));
        EXPECT_EQ(word, 1U);
    });
}

TEST(CudaDouble, AHostFunctionRunsUnpromptedAndMayNotCallTheDriver)
{
    on_gpu([](Gpu &gpu) {
        static std::promise<CUresult> result;
        must(cuLaunchHostFunc(
            gpu.stream, [](void *) { result.set_value(cuInit(0)); }, nullptr));
        EXPECT_EQ(result.get_future().get(), CUDA_ERROR_NOT_PERMITTED);
    });
}

TEST(CudaDouble, AResetTakesAllThatTheContextHad)
{
    on_gpu([](Gpu &gpu) {
        unsigned long long ids[2];
        CUcontext other;
        CUevent event;
        CUdeviceptr address = device_memory();
        must(cuCtxGetId(gpu.context, &ids[0]));
        must(cuDevicePrimaryCtxRetain(&other, 1));
        must(cuCtxSetCurrent(other));
        must(cuEventCreate(&event, 0));
        EXPECT_EQ(cuEventRecord(event, gpu.stream), CUDA_ERROR_INVALID_HANDLE);
        must(cuDevicePrimaryCtxRelease(1));

        must(cuDevicePrimaryCtxReset(0));
        EXPECT_EQ(cuda_double_count("contexts"), 0U);
        EXPECT_EQ(cuCtxGetId(gpu.context, &ids[1]), CUDA_ERROR_CONTEXT_IS_DESTROYED);
        must(cuDevicePrimaryCtxRetain(&other, 0));
        must(cuCtxGetId(gpu.context, &ids[1]));
        EXPECT_EQ(other, gpu.context);
        EXPECT_NE(ids[1], ids[0]);
        EXPECT_EQ(cuStreamQuery(gpu.stream), CUDA_ERROR_CONTEXT_IS_DESTROYED);
        EXPECT_EQ(attribute_of(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), 0U);
    });
}

TEST(CudaDouble, CallsAreCountedAndCanBeMadeToFail)
{
    on_gpu([](Gpu &) {
        CUdeviceptr address;
        setenv("CUDA_DOUBLE_FAIL", "cuMemAlloc", 1);
        EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_UNKNOWN);
        EXPECT_EQ(cuMemAllocManaged(&address, 1, CU_MEM_ATTACH_GLOBAL), CUDA_SUCCESS);
        EXPECT_EQ(cuda_double_count("cuMemAlloc"), 1U);
    });
}

// A process that frees its allocation, and exports a new one, each time it is asked.
class Exporter {
public:
    CUipcMemHandle next_handle()
    {
        CUipcMemHandle handle = {};
        EXPECT_EQ(write(requests.ends[1], "", 1), 1);
        EXPECT_EQ(read(replies.ends[0], &handle, sizeof(handle)), ssize_t{sizeof(handle)});
        return handle;
    }

private:
    struct Pipe {
        Pipe() { EXPECT_EQ(pipe(ends), 0); }
        int ends[2] = {};
    };

    void serve()
    {
        Gpu gpu;
        CUdeviceptr address = 0;
        CUipcMemHandle handle;
        close(requests.ends[1]);
        for (char request, word = 1; read(requests.ends[0], &request, 1) == 1; word++) {
            must(cuMemFree(address));
            address = device_memory(word);
            must(cuIpcGetMemHandle(&handle, address));
            EXPECT_EQ(write(replies.ends[1], &handle, sizeof(handle)), ssize_t{sizeof(handle)});
        }
    }

    Pipe requests;
    Pipe replies;
    Child child{[this] { serve(); }};
};

TEST(CudaDouble, IpcHandlesCrossProcessesAndGoStale)
{
    expect_pass([] {
        Exporter exporter;
        Gpu gpu;
        CUdeviceptr address = 0;
        auto open = [&](CUipcMemHandle handle) {
            return cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        };
        CUipcMemHandle first = exporter.next_handle();
        must(open(first));
        must(open(first));
        EXPECT_EQ(read_word(address), 1U);
        must(cuIpcCloseMemHandle(address));
        EXPECT_EQ(cuda_double_count("open_ipc_mappings"), 1U);

        CUipcMemHandle second = exporter.next_handle();
        EXPECT_EQ(open(second), CUDA_ERROR_ALREADY_MAPPED);
        must(cuIpcCloseMemHandle(address));
        EXPECT_EQ(open(first), CUDA_ERROR_INVALID_HANDLE);
        must(open(second));
        EXPECT_EQ(read_word(address), 2U);

        must(cuIpcGetMemHandle(&first, device_memory()));
        EXPECT_EQ(open(first), CUDA_ERROR_INVALID_CONTEXT);
        EXPECT_EQ(cuIpcGetMemHandle(&first, VirtualMemory(1).base), CUDA_ERROR_INVALID_VALUE);
    });
}

TEST(CudaDouble, CopiesCrossMappingsButNotGaps)
{
    on_gpu([](Gpu &) {
        VirtualMemory memory(2);
        size_t size;
        write_word(memory.base + granule - 4, 0x200000001);
        EXPECT_EQ(read_word(memory.base + granule), 2U);
        EXPECT_THROW(read_word(memory.base + 2 * granule - 4), std::runtime_error);
        EXPECT_EQ(attribute_of(memory.base, CU_POINTER_ATTRIBUTE_RANGE_SIZE), 3 * granule);
        must(cuMemGetAddressRange(nullptr, &size, memory.base));
        EXPECT_EQ(size, granule);
    });
}

CUresult export_memory(CUdeviceptr address, int *fd)
{
    CUmemGenericAllocationHandle handle;
    must(cuMemRetainAllocationHandle(&handle, reinterpret_cast<void *>(address)));
    CUresult result = cuMemExportToShareableHandle(fd, handle, posix_descriptor, 0);
    must(cuMemRelease(handle));
    return result;
}

void *os_handle(intptr_t fd)
{
    return reinterpret_cast<void *>(fd);
}

TEST(CudaDouble, ADescriptorImportsVirtualMemoryWithoutAccess)
{
    on_gpu([](Gpu &) {
        VirtualMemory memory(1);
        CUdeviceptr spare = memory.base + granule;
        CUmemGenericAllocationHandle handle;
        int fd;
        EXPECT_EQ(export_memory(VirtualMemory(1, CU_MEM_HANDLE_TYPE_NONE).base, &fd),
                  CUDA_ERROR_INVALID_VALUE);
        write_word(memory.base, 7);
        must(export_memory(memory.base, &fd));
        must(cuMemImportFromShareableHandle(&handle, os_handle(fd), posix_descriptor));
        close(fd);
        must(cuMemMap(spare, granule, 0, handle, 0));
        must(cuMemRelease(handle));
        EXPECT_THROW(read_word(spare), std::runtime_error);
        must(cuMemSetAccess(spare, granule, &full_access, 1));
        EXPECT_EQ(read_word(spare), 7U);
        must(cuMemUnmap(spare, granule));
    });
}

TEST(CudaDouble, APoolsPointersAreSharedOnceThePoolIs)
{
    on_gpu([](Gpu &gpu) {
        CUmemPoolProps properties = {CU_MEM_ALLOCATION_TYPE_PINNED, posix_descriptor, first_device};
        CUmemoryPool pools[2];
        CUdeviceptr addresses[2];
        CUmemPoolPtrExportData data;
        int fd;
        must(cuMemPoolCreate(&pools[0], &properties));
        must(cuMemAllocFromPoolAsync(&addresses[0], page, pools[0], nullptr));
        write_word(addresses[0], 7);
        EXPECT_EQ(attribute_of(addresses[0], CU_POINTER_ATTRIBUTE_CONTEXT), 0U);
        EXPECT_EQ(cuMemPoolExportPointer(&data, addresses[0]), CUDA_ERROR_INVALID_VALUE);
        must(cuMemPoolExportToShareableHandle(&fd, pools[0], posix_descriptor, 0));
        must(cuMemPoolExportPointer(&data, addresses[0]));
        must(cuMemPoolImportFromShareableHandle(&pools[1], os_handle(fd), posix_descriptor, 0));
        close(fd);
        must(cuMemPoolImportPointer(&addresses[1], pools[1], &data));
        EXPECT_EQ(read_word(addresses[1]), 7U);
        must(cuMemFree(addresses[1]));
        must(cuMemFreeAsync(addresses[0], gpu.stream));
        must(cuStreamSynchronize(gpu.stream));
        EXPECT_EQ(cuMemPoolImportPointer(&addresses[1], pools[1], &data), CUDA_ERROR_INVALID_VALUE);
        must(cuMemPoolDestroy(pools[1]));
        must(cuMemPoolDestroy(pools[0]));
    });
}

TEST(CudaDouble, ADmabufNeedsWholePagesOfDeviceMemory)
{
    on_gpu([](Gpu &) {
        auto get = [](CUdeviceptr address, size_t size) {
            int fd;
            return cuMemGetHandleForAddressRange(&fd, address, size,
                                                 CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
        };
        CUdeviceptr address = device_memory();
        CUdeviceptr managed;
        must(cuMemAllocManaged(&managed, page, CU_MEM_ATTACH_GLOBAL));
        EXPECT_EQ(get(address, page), CUDA_SUCCESS);
        EXPECT_EQ(get(address, page - 1), CUDA_ERROR_INVALID_VALUE);
        EXPECT_EQ(get(address, 2 * page), CUDA_ERROR_INVALID_VALUE);
        EXPECT_EQ(get(managed, page), CUDA_ERROR_INVALID_VALUE);
        setenv("CUDA_DOUBLE_DMABUF", "n", 1);
        EXPECT_EQ(get(address, page), CUDA_ERROR_NOT_SUPPORTED);
    });
}

} // namespace
