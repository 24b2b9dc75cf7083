/* Staging fragments, which a worker keeps once it has needed them. */
#include <uct/cuda/cuda_driver.h>

#include <stdlib.h>
#include <sys/mman.h>

/* Host fragments are ordinary pages, which a registration cache and the single copy can take. */
static CUresult allocate_staging(uct_staging_t *staging, bool is_on_device)
{
    CUdeviceptr pointer = 0;
    CUresult result;

    if (is_on_device) {
        result = cuda.cuMemAlloc(&pointer, staging->size);
        staging->bytes = (void *)(uintptr_t)pointer;
        return result;
    }
    staging->bytes =
        mmap(NULL, staging->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (staging->bytes == MAP_FAILED) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    result = cuda.cuMemHostRegister(staging->bytes, staging->size, 0);
    if (result != CUDA_SUCCESS) {
        munmap(staging->bytes, staging->size);
    }
    return result;
}

uct_staging_t *uct_staging_take(uct_gpu_t *gpu, bool is_on_device)
{
    ucs_list_t *spare = ucs_list_pop(&gpu->staging[is_on_device]);
    uct_staging_t *staging;
    CUresult result;

    if (spare != NULL) {
        return ucs_container_of(spare, uct_staging_t, link);
    }
    staging = malloc(sizeof(*staging));
    result = staging != NULL ? cuda_enter(gpu->context) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS) {
        *staging = (uct_staging_t){.size = gpu->gpus->options.staging_size[is_on_device],
                                   .home = &gpu->staging[is_on_device]};
        result = allocate_staging(staging, is_on_device);
        cuda_leave();
    }
    if (result != CUDA_SUCCESS) {
        ucs_reason_t reason;

        cuda_check(result, "allocating a staging fragment (UCX_RNDV_FRAG_SIZE)", &reason);
        ucs_log(is_on_device || gpu->warned_of_staging ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_WARN,
                "GPU memory takes a slower route: %s", reason.text);
        gpu->warned_of_staging |= !is_on_device;
        free(staging);
        return NULL;
    }
    return staging;
}

static void free_staging(uct_staging_t *staging, bool is_on_device, bool is_alive)
{
    if (is_alive && is_on_device) {
        cuda.cuMemFree((uintptr_t)staging->bytes);
    } else if (is_alive) {
        cuda.cuMemHostUnregister(staging->bytes);
    }
    if (!is_on_device) {
        munmap(staging->bytes, staging->size);
    }
    free(staging);
}

void cuda_staging_cleanup(uct_gpu_t *gpu, bool is_alive)
{
    for (int is_on_device = 0; is_on_device < 2; is_on_device++) {
        ucs_list_for_each (link, &gpu->staging[is_on_device]) {
            free_staging(ucs_container_of(link, uct_staging_t, link), is_on_device, is_alive);
        }
    }
}
