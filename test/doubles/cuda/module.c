/* Modules and launches. The only kernel is the library's, whose source the C compiler has built. */
#include "queue.h"
#include "region.h"

#include <group/sum/kernel.h>
#include <stdlib.h>
#include <string.h>

/* A few threads stand for the grid, which shows that each takes its own elements. */
enum { THREADS = 3, MOST_THREADS_PER_BLOCK = 1024 };

struct CUmod_st {
    struct object object;
};

/* Loading may wait for all the context's work, so here it always does. */
CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    if (strstr(image, ".entry run(") == NULL) {
        return leave(CUDA_ERROR_INVALID_PTX);
    }
    wait_for_context(current_context());
    *module = create_object(MODULE, sizeof(**module), current_context());
    return leave(CUDA_SUCCESS);
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    *hfunc = (CUfunction)hmod;
    return leave(strcmp(name, "run") == 0 ? check_object(hmod, MODULE) : CUDA_ERROR_NOT_FOUND);
}

/* Memory is looked up when the kernel runs, as a GPU would fault only then. */
static void run_kernel(void *argument)
{
    tw_kernel_call_t *call = argument;

    for (unsigned i = 0; i < call->output_count + call->input_count && call->count > 0; i++) {
        CUdeviceptr address = (uintptr_t)call->places[i];
        size_t size = call->count * (i < call->output_count ? call->output_size : call->input_size);
        const struct region *region = region_with(address);

        if (region == NULL || !is_mapped(address, size)) {
            refuse("a kernel touches %zu bytes at %p, which the GPU does not have", size,
                   (void *)call->places[i]);
        }
        call->places[i] = region->bytes + (address - region->base);
    }
    unlock_driver();
    for (unsigned thread = 0; thread < THREADS; thread++) {
        tw_kernel_thread(call, thread, THREADS);
    }
    free(call);
    lock_driver();
}

CUresult cuLaunchKernel(CUfunction f, unsigned int gridDimX, unsigned int gridDimY,
                        unsigned int gridDimZ, unsigned int blockDimX, unsigned int blockDimY,
                        unsigned int blockDimZ, unsigned int sharedMemBytes, CUstream hStream,
                        void **kernelParams, void **extra)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    CUresult result = check_object(f, MODULE);
    if (result != CUDA_SUCCESS || (result = resolve_stream(&hStream)) != CUDA_SUCCESS) {
        return leave(result);
    }
    if (((CUmodule)f)->object.context != hStream->object.context) {
        return leave(CUDA_ERROR_INVALID_HANDLE);
    }
    if (gridDimX == 0 || blockDimX == 0 || blockDimX > MOST_THREADS_PER_BLOCK ||
        gridDimY * gridDimZ * blockDimY * blockDimZ != 1 || sharedMemBytes != 0 || extra != NULL) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    size_t size = sizeof(tw_kernel_call_t);
    enqueue(hStream, (struct work){WORK_DRIVER_FUNCTION, work_delay_us(), .function = run_kernel,
                                   .argument = memcpy(allocate(size), kernelParams[0], size)});
    return leave(CUDA_SUCCESS);
}
