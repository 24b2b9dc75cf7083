/* Finding out, at no cost to a program that never loads the driver, that it has. */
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
} census_t;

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
    census_t *census = argument;

    (void)size;
    census->has_driver |= strncmp(basename(library->dlpi_name), DRIVER, strlen(DRIVER)) == 0;
    snprintf(census->newest, sizeof(census->newest), "%s", library->dlpi_name);
    return 0;
}

static bool take_census(census_t *census)
{
    ucs_reason_t reason;

    census->has_driver = false;
    if (!is_ready) {
        dl_iterate_phdr(note_library, census);
    }
    if (census->has_driver && uct_gpu_load("", &reason) != UCS_OK) {
        ucs_diag("GPU memory cannot be moved: %s", reason.text);
    }
    return is_ready;
}

bool uct_gpu_has_driver(void)
{
    census_t census;

    return take_census(&census);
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
    census_t census;

    gpus->has_driver = take_census(&census);
    gpus->news = &always;
    gpus->newest_library = gpus->has_driver ? NULL : dlopen(census.newest, RTLD_LAZY | RTLD_NOLOAD);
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
