/* The CUDA driver: noticing that the program has loaded it, and calling it in the right context. */
#include <uct/cuda/cuda_driver.h>

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

#define DRIVER "libcuda.so"
#define SYMBOL(name) UCS_LIBRARY_SYMBOL(cuda, name)

cuda_driver_t cuda;

static _Atomic bool is_ready;

typedef struct {
    bool has_driver;
    char newest[PATH_MAX];
} scan_t;

ucs_status_t uct_gpu_load(const char *folder, ucs_reason_t *reason)
{
    static const ucs_symbol_t symbols[] = {CUDA_CALLS(SYMBOL){0}};
    static ucs_library_t library = {DRIVER ".1", .symbols = symbols};
    char path[PATH_MAX];
    ucs_status_t status;

    snprintf(path, sizeof(path), "%s/%s", folder, library.file);
    if (*folder != '\0' && !is_ready && dlopen(path, RTLD_NOW | RTLD_LOCAL) == NULL) {
        return ucs_fail(reason, UCS_ERR_NO_DEVICE, "%s", dlerror());
    }
    status = ucs_library_load(&library, reason);
    is_ready = cuda.cuCtxGetCurrent != NULL;
    return status;
}

static int note_library(struct dl_phdr_info *library, size_t size, void *argument)
{
    scan_t *scan = argument;

    (void)size;
    scan->has_driver |= strncmp(basename(library->dlpi_name), DRIVER, strlen(DRIVER)) == 0;
    snprintf(scan->newest, sizeof(scan->newest), "%s", library->dlpi_name);
    return 0;
}

static bool scan_libraries(scan_t *scan)
{
    ucs_reason_t reason;

    scan->has_driver = false;
    if (!is_ready) {
        dl_iterate_phdr(note_library, scan);
    }
    if (scan->has_driver && uct_gpu_load("", &reason) != UCS_OK) {
        ucs_diag("GPU memory cannot be moved: %s", reason.text);
    }
    return is_ready;
}

bool uct_gpu_has_driver(void)
{
    scan_t scan;

    return scan_libraries(&scan);
}

bool uct_gpu_may_be_used(void)
{
    return uct_gpu_has_driver() || access("/dev/nvidiactl", F_OK) == 0 ||
           access("/dev/dxg", F_OK) == 0;
}

/*
 * The loader appends to its list, so the link from the newest library shows any later one. A
 * handle keeps that library, and so the link, in memory.
 */
bool uct_gpus_look_for_driver(uct_gpus_t *gpus)
{
    static void *const always = (void *)&always;
    void *earlier = gpus->newest_library;
    struct link_map *newest;
    scan_t scan;

    gpus->has_driver = scan_libraries(&scan);
    gpus->news = &always;
    gpus->newest_library = gpus->has_driver ? NULL : dlopen(scan.newest, RTLD_LAZY | RTLD_NOLOAD);
    if (gpus->newest_library != NULL &&
        dlinfo(gpus->newest_library, RTLD_DI_LINKMAP, &newest) == 0) {
        gpus->news = (void *const *)&newest->l_next;
    }
    if (gpus->has_driver) {
        gpus->process = uct_this_process();
    }
    if (earlier != NULL) {
        dlclose(earlier);
    }
    return gpus->has_driver;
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
