/* Buffers of each memory type. The CUDA driver is opened only when a type needs it. */
#include "perftest.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { PAGE = 4096, ATTACH_GLOBAL = 1, COPIES_PER_BATCH = 8 };

#define SECONDS_PER_COPY_TEST 0.05

const char *const memory_names[MEMORY_COUNT] = {"host", "cuda", "cuda-managed"};

static void *driver;

static void *find(const char *name)
{
    void *function = dlsym(driver, name);

    if (function == NULL) {
        fail("the CUDA driver has no %s", name);
    }
    return function;
}

static void require_cuda(int result, const char *name)
{
    if (result != 0) {
        fail("%s failed with CUDA error %d", name, result);
    }
}

/* Stands in for cuda.h: `types` is the function's list of parameters. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define CUDA(name, types, ...) require_cuda(((int(*) types)find(name))(__VA_ARGS__), name)

void memory_open(memory_t type)
{
    void *context;
    int device;

    if (type == MEMORY_HOST || driver != NULL) {
        return;
    }
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (driver == NULL) {
        fail("-m %s needs the NVIDIA driver: %s", memory_names[type], dlerror());
    }
    CUDA("cuInit", (unsigned), 0);
    CUDA("cuDeviceGet", (int *, int), &device, 0);
    CUDA("cuDevicePrimaryCtxRetain", (void **, int), &context, device);
    CUDA("cuCtxSetCurrent", (void *), context);
}

void *memory_allocate(memory_t type, size_t size)
{
    void *memory = NULL;

    if (type == MEMORY_CUDA) {
        CUDA("cuMemAlloc_v2", (void **, size_t), &memory, size);
    } else if (type == MEMORY_CUDA_MANAGED) {
        CUDA("cuMemAllocManaged", (void **, size_t, unsigned), &memory, size, ATTACH_GLOBAL);
    } else {
        memory = aligned_alloc(PAGE, (size / PAGE + 1) * PAGE);
    }
    if (memory == NULL) {
        fail("cannot allocate %zu bytes", size);
    }
    return memory;
}

void memory_free(memory_t type, void *memory)
{
    if (type == MEMORY_HOST) {
        free(memory);
    } else {
        CUDA("cuMemFree_v2", (void *), memory);
    }
}

/* A copy to the device may return before it has landed. */
static void copy_and_wait(void *target, const void *source, size_t size, int count)
{
    for (int i = 0; i < count; i++) {
        CUDA("cuMemcpyAsync", (void *, const void *, size_t, void *), target, source, size, NULL);
    }
    CUDA("cuStreamSynchronize", (void *), NULL);
}

void memory_copy(memory_t type, void *target, const void *source, size_t size)
{
    if (type == MEMORY_HOST) {
        memcpy(target, source, size);
    } else if (size > 0) {
        copy_and_wait(target, source, size, 1);
    }
}

static double bytes_per_second(void *target, const void *source, size_t size)
{
    uint64_t copies = 0;
    double start;

    copy_and_wait(target, source, size, 1);
    start = now();
    do {
        copy_and_wait(target, source, size, COPIES_PER_BATCH);
        copies += COPIES_PER_BATCH;
    } while (now() - start < SECONDS_PER_COPY_TEST);
    return (double)copies * (double)size / (now() - start);
}

copy_rates_t memory_measure_copies(size_t size)
{
    void *device = memory_allocate(MEMORY_CUDA, size);
    void *other = memory_allocate(MEMORY_CUDA, size);
    copy_rates_t rates;
    void *pinned;

    CUDA("cuMemHostAlloc", (void **, size_t, unsigned), &pinned, size, 0);
    rates.within_device = bytes_per_second(other, device, size);
    rates.to_host = bytes_per_second(pinned, device, size);
    rates.to_device = bytes_per_second(device, pinned, size);
    CUDA("cuMemFreeHost", (void *), pinned);
    memory_free(MEMORY_CUDA, other);
    memory_free(MEMORY_CUDA, device);
    return rates;
}
