/* The CUDA driver: loading it, and calling it in the right context. */
#include <uct/cuda/cuda_driver.h>

#include <dlfcn.h>
#include <limits.h>
#include <unistd.h>

#define DRIVER "libcuda.so.1"
#define SYMBOL(name) UCS_LIBRARY_SYMBOL(cuda, name)

cuda_driver_t cuda;

static _Atomic bool is_ready;

ucs_status_t uct_gpu_load(const char *folder, ucs_reason_t *reason)
{
    static const ucs_symbol_t symbols[] = {CUDA_CALLS(SYMBOL){0}};
    static const ucs_symbol_t newer_symbols[] = {SYMBOL(cuCtxSetFlags){0}};
    static ucs_library_t library = {DRIVER, .symbols = symbols};
    static ucs_library_t newer = {DRIVER, .symbols = newer_symbols};
    ucs_reason_t ignored;
    char path[PATH_MAX];
    ucs_status_t status;

    snprintf(path, sizeof(path), "%s/%s", folder, library.file);
    if (*folder != '\0' && !is_ready && dlopen(path, RTLD_NOW | RTLD_LOCAL) == NULL) {
        return ucs_fail(reason, UCS_ERR_NO_DEVICE, "%s", dlerror());
    }
    status = ucs_library_load(&library, reason);
    if (status == UCS_OK) {
        ucs_library_load(&newer, &ignored);
    }
    is_ready = cuda.cuCtxGetCurrent != NULL;
    return status;
}

static bool host_has_device(void)
{
    /* Device files may be made only when the driver starts. WSL and Tegra have their own. */
    static const char *const signs[] = {"/dev/nvidiactl", "/proc/driver/nvidia", "/dev/dxg",
                                        "/dev/nvmap"};

    for (size_t i = 0; i < UCS_ARRAY_LENGTH(signs); i++) {
        if (access(signs[i], F_OK) == 0) {
            return true;
        }
    }
    return false;
}

void uct_gpu_load_if_needed(const uct_gpu_options_t *options)
{
    ucs_reason_t reason;

    if (!is_ready &&
        ((options->may_copy && host_has_device()) ||
         dlopen(DRIVER, RTLD_LAZY | RTLD_NOLOAD) != NULL) &&
        uct_gpu_load("", &reason) != UCS_OK) {
        ucs_diag("GPU memory cannot be moved: %s", reason.text);
    }
}

bool uct_gpu_has_driver(void)
{
    return is_ready;
}

ucs_status_t cuda_check(CUresult result, const char *action, ucs_reason_t *reason)
{
    const char *text = NULL;

    if (result == CUDA_SUCCESS) {
        return UCS_OK;
    }
    cuda.cuGetErrorString(result, &text);
    return ucs_fail(reason,
                    result == CUDA_ERROR_OUT_OF_MEMORY ? UCS_ERR_NO_MEMORY : UCS_ERR_IO_ERROR,
                    "%s: %s (CUDA error %d)", action, text != NULL ? text : "unknown", (int)result);
}

static _Thread_local CUstreamCaptureMode callers_mode;

CUresult cuda_enter(CUcontext context)
{
    CUresult result = cuda.cuCtxPushCurrent(context);

    if (result == CUDA_SUCCESS) {
        callers_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        cuda.cuThreadExchangeStreamCaptureMode(&callers_mode);
    }
    return result;
}

void cuda_leave(void)
{
    CUcontext context;

    cuda.cuThreadExchangeStreamCaptureMode(&callers_mode);
    cuda.cuCtxPopCurrent(&context);
}

CUresult cuda_query_event(CUevent event)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUresult result;

    cuda.cuThreadExchangeStreamCaptureMode(&mode);
    result = cuda.cuEventQuery(event);
    cuda.cuThreadExchangeStreamCaptureMode(&mode);
    return result;
}

/* Retaining a primary context that is active does not create one. */
ucs_status_t cuda_context_of(const uct_memory_t *memory, CUcontext *context, ucs_reason_t *reason)
{
    CUdevice device;
    CUdevice current;
    unsigned flags;
    int is_active = 0;

    *context = memory->context;
    if (*context != NULL) {
        return UCS_OK;
    }
    if (cuda.cuDeviceGet(&device, memory->device) == CUDA_SUCCESS) {
        if (cuda.cuCtxGetDevice(&current) == CUDA_SUCCESS && current == device) {
            return cuda_check(cuda.cuCtxGetCurrent(context), "finding the current context", reason);
        }
        cuda.cuDevicePrimaryCtxGetState(device, &flags, &is_active);
    }
    if (!is_active || cuda.cuDevicePrimaryCtxRetain(context, device) != CUDA_SUCCESS) {
        return ucs_fail(reason, UCS_ERR_NO_DEVICE,
                        "the program has no context on GPU %d; make one current", memory->device);
    }
    cuda.cuDevicePrimaryCtxRelease(device);
    return UCS_OK;
}

ucs_status_t cuda_enter_context_of(const uct_memory_t *memory, ucs_reason_t *reason)
{
    CUcontext context;
    ucs_status_t status = cuda_context_of(memory, &context, reason);

    return status == UCS_OK ? cuda_check(cuda_enter(context), "using its context", reason) : status;
}
