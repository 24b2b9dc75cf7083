/* Without cuda.h the driver is never found, so nothing reaches the calls that need it. */
#include <uct/gpu_work.h>

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

ucs_status_t uct_gpu_load(const char *folder, ucs_reason_t *reason)
{
    return ucs_fail(reason, UCS_ERR_NO_DEVICE, "this library was built without cuda.h");
}

void uct_gpus_init(uct_gpus_t *gpus, const ucs_config_t *config, ucs_events_t *events)
{
    *gpus = (uct_gpus_t){.options = uct_gpu_options_read(config)};
}

/* clang-format off */
void uct_gpu_load_if_needed(const uct_gpu_options_t *options) {}
bool uct_gpu_has_driver(void) { return false; }
bool uct_gpu_find_current(char *bus_id, size_t room) { return false; }
void uct_gpus_cleanup(uct_gpus_t *gpus) {}
void uct_gpus_forget(uct_gpus_t *gpus, const uct_process_t *owner) {}
void uct_holds_init(uct_holds_t *holds, ucs_events_t *events, void (*on_reached)(void *, ucs_status_t)) {}
void uct_holds_cleanup(uct_holds_t *holds) {}
void uct_ticket_revoke(const uct_ticket_t *ticket) {}
bool uct_ticket_is_in_use(const uct_ticket_t *ticket) { return false; }

#define UNREACHED { __builtin_trap(); }
ucs_status_t uct_gpu_query(const void *address, size_t length, uct_memory_t *memory,
                           ucs_reason_t *reason) UNREACHED
ucs_status_t uct_gpu_allocate(ucs_memory_type_t type, size_t size, void **address,
                              ucs_reason_t *reason) UNREACHED
void uct_gpu_free(void *address) UNREACHED
int uct_gpu_export_pages(const uct_memory_t *memory, uintptr_t start, size_t size) UNREACHED
size_t uct_gpu_count_shares(const uct_memory_t *memory, const void *address, size_t length) UNREACHED
size_t uct_gpu_capacity(const uct_memory_t *memory) UNREACHED
ucs_status_t uct_gpus_find(uct_gpus_t *gpus, const uct_memory_t *memory, uct_gpu_t **gpu_p,
                           ucs_reason_t *reason) UNREACHED
ucs_status_t uct_gpu_synchronize_memops(const uct_memory_t *memory, ucs_reason_t *reason) UNREACHED
double uct_gpu_bandwidth(const uct_gpu_t *gpu) UNREACHED
void uct_gpu_await_unmapping(uct_gpu_t *gpu, uct_gpu_copy_t *copy) UNREACHED
ucs_status_t uct_ticket_issue(uct_ticket_t *ticket, ucs_reason_t *reason) UNREACHED
unsigned uct_gpus_progress(uct_gpus_t *gpus) UNREACHED
bool uct_gpus_arm(uct_gpus_t *gpus) UNREACHED
ucs_status_t uct_gpu_copy_now(uct_gpu_t *gpu, void *to, const void *from, size_t length) UNREACHED
ucs_status_t uct_gpu_copy_any_now(uct_gpu_t *gpu, void *to, const void *from, size_t length) UNREACHED
ucs_status_t uct_gpu_start_copy(uct_gpu_t *gpu, uct_gpu_copy_t *copy, uct_way_t way, void *to,
                          const void *from, size_t length) UNREACHED
uct_staging_t *uct_staging_take(uct_gpu_t *gpu, bool is_on_gpu) UNREACHED
const char *uct_gpu_obstacle(const uct_memory_t *memory, const uct_process_t *self,
                             const uct_process_t *peer) UNREACHED
ucs_status_t uct_gpu_share(const uct_process_t *self, const uct_process_t *peer, const void *address,
                           size_t *length, uct_share_t *share, ucs_reason_t *reason) UNREACHED
ucs_status_t uct_gpu_borrow(uct_gpu_t *gpu, const uct_share_t *share, uint64_t address, size_t length,
                            void **here, uct_mapping_t **mapping_p, ucs_reason_t *reason) UNREACHED
void uct_mapping_return(uct_mapping_t *mapping) UNREACHED
ucs_status_t uct_holds_prepare(uct_holds_t *holds, ucs_reason_t *reason) UNREACHED
ucs_status_t uct_hold_take(uct_holds_t *holds, const uct_hold_params_t *params, uct_hold_t **hold,
                           ucs_reason_t *reason) UNREACHED
void uct_holds_watch(uct_holds_t *holds) UNREACHED
void uct_hold_release(uct_hold_t *hold) UNREACHED
ucs_status_t uct_gpu_queue_open(uct_gpu_t *gpu, const char *ptx, size_t bytes, uct_gpu_queue_t **queue_p,
                                void **memory, ucs_reason_t *reason) UNREACHED
void uct_gpu_queue_close(uct_gpu_queue_t *queue) UNREACHED
uct_gpu_t *uct_gpu_queue_gpu(const uct_gpu_queue_t *queue) UNREACHED
ucs_status_t uct_gpu_queue_map(uct_gpu_queue_t *queue, const uct_share_t *share, void **here,
                               ucs_reason_t *reason) UNREACHED
ucs_status_t uct_gpu_queue_copy(uct_gpu_queue_t *queue, void *to, const void *from, size_t length) UNREACHED
ucs_status_t uct_gpu_queue_launch(uct_gpu_queue_t *queue, void *argument, size_t threads) UNREACHED
ucs_status_t uct_gpu_queue_test(uct_gpu_queue_t *queue) UNREACHED
    /* clang-format on */
    /* NOLINTEND(misc-unused-parameters) */
