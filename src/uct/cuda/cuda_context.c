/* What a worker keeps in each of the program's contexts whose memory it has met. */
#include <uct/cuda/cuda_driver.h>

#include <limits.h>
#include <stdlib.h>
#include <sys/eventfd.h>

static unsigned on_wakeup(ucs_watch_t *watch, uint32_t events)
{
    eventfd_t count;

    (void)events;
    eventfd_read(watch->fd, &count);
    return 0;
}

static void on_timer(ucs_timer_t *timer)
{
    (void)timer; /* the progress call that runs this goes on to look at the copies */
}

void uct_gpus_init(uct_gpus_t *gpus, const ucs_config_t *config, ucs_events_t *events)
{
    *gpus = (uct_gpus_t){
        .options = uct_gpu_options_read(config), .events = events, .wakeup = {-1, 0, on_wakeup}};
    ucs_timer_init(&gpus->timer, on_timer);
    ucs_list_init(&gpus->all);
    gpus->has_driver = uct_gpu_has_driver();
    if (gpus->has_driver) {
        gpus->process = uct_this_process();
    }
}

/* The context is current, if it is alive. */
static void destroy(uct_gpu_t *gpu, bool is_alive)
{
    for (int i = 0; is_alive && i < CUDA_STREAMS && gpu->streams[i] != NULL; i++) {
        cuda.cuStreamSynchronize(gpu->streams[i]); /* a host function may yet use our descriptor */
        cuda.cuStreamDestroy(gpu->streams[i]);
    }
    while (is_alive && gpu->event_count > 0) {
        cuda.cuEventDestroy(gpu->events[--gpu->event_count]);
    }
    cuda_staging_cleanup(gpu, is_alive);
    cuda_mappings_cleanup(gpu);
    if (is_alive && gpu->anchor != NULL) {
        cuda.cuMemFreeHost(gpu->anchor);
    }
    free(gpu);
}

void uct_gpus_cleanup(uct_gpus_t *gpus)
{
    ucs_list_for_each_entry (uct_gpu_t, gpu, &gpus->all, link) {
        bool is_alive = cuda_enter_if_alive(gpu);

        destroy(gpu, is_alive);
        if (is_alive) {
            cuda_leave();
        }
    }
    ucs_timer_stop(&gpus->timer);
    ucs_watch_close(gpus->events, &gpus->wakeup);
}

/* Memory is clocked on both edges, a copy both reads and writes it, and nears 90% of its peak. */
static double estimate_bandwidth(void)
{
    static const double unknown = 100e9; /* of a GPU that shares the host's memory */
    int kilohertz = 0;
    int bits = 0;
    CUdevice device;

    if (cuda.cuCtxGetDevice(&device) == CUDA_SUCCESS) {
        cuda.cuDeviceGetAttribute(&kilohertz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, device);
        cuda.cuDeviceGetAttribute(&bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, device);
    }
    return kilohertz > 0 && bits > 0 ? 0.9 * kilohertz * 1e3 * bits / CHAR_BIT : unknown;
}

double uct_gpu_bandwidth(const uct_gpu_t *gpu)
{
    return gpu->bandwidth;
}

/* The streams do not wait for the program's default stream, nor it for them. */
static ucs_status_t set_up(uct_gpu_t *gpu, ucs_reason_t *reason)
{
    CUresult result = cuda.cuMemHostAlloc(&gpu->anchor, 1, 0);
    uct_memory_t anchor = {0};
    int priority = 0;
    int lowest;

    if (result == CUDA_SUCCESS && gpu->gpus->options.has_high_priority) {
        result = cuda.cuCtxGetStreamPriorityRange(&lowest, &priority);
    }
    for (int i = 0; result == CUDA_SUCCESS && i < CUDA_STREAMS; i++) {
        result =
            cuda.cuStreamCreateWithPriority(&gpu->streams[i], CU_STREAM_NON_BLOCKING, priority);
    }
    uct_gpu_query(gpu->anchor, 1, &anchor, reason);
    gpu->anchor_id = anchor.id;
    gpu->bandwidth = estimate_bandwidth();
    return cuda_check(result, "creating streams", reason);
}

static ucs_status_t add(uct_gpus_t *gpus, uct_gpu_t wanted, uct_gpu_t **gpu_p, ucs_reason_t *reason)
{
    uct_gpu_t *gpu = malloc(sizeof(*gpu));
    ucs_status_t status = gpu != NULL
                              ? cuda_check(cuda_enter(wanted.context), "using its context", reason)
                              : ucs_fail_memory(reason);

    if (status != UCS_OK) {
        free(gpu);
        return status;
    }
    *gpu = wanted;
    for (int way = 0; way < UCT_WAYS; way++) {
        ucs_list_init(&gpu->copies[way]);
    }
    ucs_list_init(&gpu->staging[false]);
    ucs_list_init(&gpu->staging[true]);
    ucs_list_init(&gpu->awaiting);
    status = set_up(gpu, reason);
    if (status == UCS_OK) {
        ucs_list_append(gpus->all.next, &gpu->link);
        *gpu_p = gpu;
    } else {
        destroy(gpu, true);
    }
    cuda_leave();
    return status;
}

ucs_status_t uct_gpus_find(uct_gpus_t *gpus, const uct_memory_t *memory, uct_gpu_t **gpu_p,
                           ucs_reason_t *reason)
{
    unsigned long long id;
    CUcontext context;
    ucs_status_t status = gpus->options.may_copy ? cuda_context_of(memory, &context, reason)
                                                 : ucs_fail(reason, UCS_ERR_UNSUPPORTED,
                                                            "UCX_TLS rules out cuda_copy");

    if (status != UCS_OK || (status = cuda_check(cuda.cuCtxGetId(context, &id), "using its context",
                                                 reason)) != UCS_OK) {
        return status;
    }
    ucs_list_for_each_entry (uct_gpu_t, gpu, &gpus->all, link) {
        if (gpu->id == id) {
            *gpu_p = gpu;
            return UCS_OK;
        }
    }
    return add(gpus,
               (uct_gpu_t){.gpus = gpus, .context = context, .id = id, .device = memory->device},
               gpu_p, reason);
}
