/* Creating, describing and destroying a worker. */
#include <ucp/engine/engine.h>

#include <poll.h>
#include <stdlib.h>
#include <ucp/api/ucpx.h>
#include <ucp/core/limits.h>
#include <ucp/core/nvtx.h>
#include <ucp/core/recorder.h>
#include <ucp/core/unserved.h>
#include <ucp/diag/dump.h>
#include <ucp/diag/tag_names.h>
#include <ucp/diag/watchdog.h>
#include <ucp/proto/credit.h>
#include <ucp/proto/storage.h>
#include <ucp/tag/match.h>
#include <ucp/tag/tag.h>
#include <ucp/wireup/address.h>
#include <ucs/sys/sys.h>

enum { DESCRIPTION_ROOM = 256, DRAIN_POLL_MILLISECONDS = 1 };

#define LARGEST_AM_ALIGNMENT UCS_MIB

static const char *const thread_mode_names[] = {"single", "serialized", "multi"};

static ucs_status_t set_up(ucp_worker_h worker, const ucp_worker_params_t *params)
{
    ucs_reason_t reason;
    ucs_status_t status = ucs_events_init(&worker->events, &reason);

    if (status != UCS_OK) {
        return ucs_refuse(status, "cannot create a worker: %s", reason.text);
    }
    if ((unsigned)worker->thread_mode >= UCS_THREAD_MODE_LAST) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "%d is not a thread mode", worker->thread_mode);
    }
    if (__builtin_popcountl(worker->am_alignment) != 1 ||
        worker->am_alignment > LARGEST_AM_ALIGNMENT) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "am_alignment %zu is not a power of two up to %zu",
                          worker->am_alignment, LARGEST_AM_ALIGNMENT);
    }
    if (ucp_match_init(&worker->tags) != UCS_OK || ucs_hash_init(&worker->pairings) != UCS_OK ||
        ucs_hash_init(&worker->peers) != UCS_OK || ucs_hash_init(&worker->held_eps) != UCS_OK) {
        return ucs_refuse_memory("create a worker");
    }
    status = ucp_worker_wakeup_init(worker, params);
    if (status == UCS_OK) {
        status = ucp_recorder_init(worker);
    }
    if (status == UCS_OK) {
        status = ucp_worker_open_lanes(worker);
    }
    if (status != UCS_OK) {
        return status;
    }
    ucp_dump_server_listen(worker);
    return ucp_monitor_add(worker);
}

static void release(ucp_worker_h worker)
{
    ucp_monitor_remove(worker);
    uct_acceptor_close(&worker->diag.dump_server);
    ucp_recorder_cleanup(worker);
    ucp_tag_names_cleanup(worker);
    ucp_unserved_cleanup(worker);
    ucp_worker_close_lanes(worker);
    uct_holds_cleanup(&worker->orders.holds);
    uct_gpus_cleanup(&worker->gpus);
    ucp_request_pool_cleanup(worker);
    ucp_ep_free_spares(worker);
    ucp_storage_cleanup(worker);
    ucp_budget_cleanup(&worker->budget);
    ucp_pairing_cleanup(worker);
    ucs_hash_cleanup(&worker->held_eps);
    ucp_match_cleanup(&worker->tags);
    ucs_id_table_cleanup(&worker->request_ids);
    ucs_watch_close(&worker->events, &worker->signal);
    ucs_events_cleanup(&worker->events);
    free(worker->am_handlers);
    free(worker);
}

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params,
                               ucp_worker_h *worker_p)
{
    ucp_worker_h worker = calloc(1, sizeof(*worker));
    ucs_status_t status;
    uint64_t range;

    if (worker == NULL) {
        return ucs_refuse_memory("create a worker");
    }
    ucs_list_t *lists[] = {&worker->due_eps,       &worker->due_callbacks, &worker->tags.masked,
                           &worker->tags.arrivals, &worker->kept,          &worker->kept_active,
                           &worker->readable_eps,  &worker->rma_eps,       &worker->starved_eps,
                           &worker->eps,           &worker->spare_eps,     &worker->spent_eps,
                           &worker->listeners};

    for (size_t i = 0; i < UCS_ARRAY_LENGTH(lists); i++) {
        ucs_list_init(lists[i]);
    }
    worker->context = context;
    worker->id = ucs_random();
    worker->signal.fd = -1;
    ucp_request_pool_init(worker);
    ucp_credit_init_worker(worker);
    ucp_limits_init(worker);
    ucp_storage_init(worker);
    worker->client_id = UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_CLIENT_ID, client_id, 0);
    worker->is_quiet =
        UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_FLAGS, flags, 0) & UCPX_WORKER_FLAG_QUIET;
    worker->warned_of_truncation = worker->is_quiet;
    worker->am_alignment =
        ucs_max(1, UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT, am_alignment, 1));
    worker->thread_mode =
        UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_THREAD_MODE, thread_mode, UCS_THREAD_MODE_SINGLE);
    ucs_lock_init(&worker->lock, worker->thread_mode == UCS_THREAD_MODE_MULTI);
    ucp_set_name(worker->name,
                 UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_NAME, name, ucp_process_name().text),
                 worker);
    uct_gpus_init(&worker->gpus, &context->config, &worker->events);
    ucp_orders_init(worker);
    uct_acceptor_init(&worker->diag.dump_server, &worker->events, -1, NULL);
    range = ucp_nvtx_start(context, UCP_NVTX_INIT, __func__);
    status = set_up(worker, params);
    ucp_nvtx_end(range);
    if (status != UCS_OK) {
        release(worker);
        return status;
    }
    worker->posts_plainly =
        !worker->lock.enabled && !worker->diag.is_detailed && (context->features & UCP_FEATURE_TAG);
    ucs_debug("created worker %s", worker->name);
    *worker_p = worker;
    return UCS_OK;
}

void ucp_worker_destroy(ucp_worker_h worker)
{
    struct pollfd events = {worker->events.fd, POLLIN, 0};

    ucp_monitor_remove(worker);
    ucp_takeover_stop(worker);
    if (!ucs_events_inherited(&worker->events)) {
        ucp_worker_run_due_callbacks(worker);
    }
    worker->is_closing = true;
    worker->is_armed = false;
    worker->am_handler_count = 0;
    ucp_listeners_destroy(worker);
    ucp_orders_cancel(worker);
    ucp_tag_cancel_receives(worker);
    ucp_eps_close(worker);
    while (worker->ep_count > 0) {
        ucp_worker_look_soon(worker);
        if (ucp_worker_progress(worker) == 0) {
            poll(&events, 1, DRAIN_POLL_MILLISECONDS);
        }
    }
    ucp_tag_drop_unmatched(worker);
    ucp_stored_free_all(&worker->kept);
    ucp_stored_free_all(&worker->kept_active);
    ucs_debug("destroyed worker %s", worker->name);
    release(worker);
}

ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t *attr)
{
    uint32_t flags = UCP_PARAM(attr, UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS, address_flags, 0);
    ucs_status_t status = UCS_OK;

    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_THREAD_MODE) {
        attr->thread_mode = worker->thread_mode;
    }
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER) {
        attr->max_am_header = UCP_MAX_AM_HEADER;
    }
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_NAME) {
        ucp_set_name(attr->name, worker->name, NULL);
    }
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING) {
        attr->max_debug_string = DESCRIPTION_ROOM;
    }
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_ADDRESS) {
        ucp_worker_enter(worker);
        attr->address = ucp_address_create(worker, (flags & UCP_WORKER_ADDRESS_FLAG_NET_ONLY)
                                                       ? UCP_ADDRESS_NETWORK
                                                       : UCP_ADDRESS_WHOLE);
        ucp_worker_leave(worker);
        status = attr->address != NULL ? UCS_OK : UCS_ERR_NO_MEMORY;
        attr->address_length = status == UCS_OK ? ucp_address_length(attr->address) : 0;
    }
    return status;
}

void ucp_worker_print_info(ucp_worker_h worker, FILE *stream)
{
    ucp_address_t *address;

    ucp_worker_enter(worker);
    address = ucp_address_create(worker, UCP_ADDRESS_WHOLE);
    fprintf(stream, "#\n# UCP worker %s\n#\n", worker->name);
    fprintf(stream, "#      address: %zu bytes\n", address ? ucp_address_length(address) : 0);
    fprintf(stream, "#      threads: %s\n", thread_mode_names[worker->thread_mode]);
    fprintf(stream, "#    endpoints: %zu\n", worker->ep_count);
    fprintf(stream, "#   unexpected: %zu bytes\n", worker->held);
    fputs("#   transports:", stream);
    for (unsigned i = 0; i < worker->lane_count; i++) {
        fprintf(stream, " %s", worker->lanes[i].iface->transport->name);
    }
    fputs("\n#\n", stream);
    free(address);
    ucp_worker_leave(worker);
}
