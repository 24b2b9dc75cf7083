/* What the group layer needs of this one: its settings in the registry, and a few extensions. */
#include <ucp/engine/engine.h>

#include <string.h>
#include <ucp/api/ucpx.h>
#include <ucp/core/memory.h>
#include <ucp/diag/operations.h>

static const ucs_setting_t group_timeout = {
    .name = "GROUP_TIMEOUT",
    .default_text = "10m",
    .syntax = &ucs_syntax_time_limit,
    .help = "How long a group's call may wait without headway. It then fails on every rank, and "
            "names the ranks that have not arrived.",
};

static const ucs_setting_t group_spin = {
    .name = "GROUP_SPIN",
    .default_text = "1ms",
    .syntax = &ucs_syntax_time,
    .help = "How long a group's call spins without headway before it sleeps.",
};

static const ucs_setting_t group_check_nan = {
    .name = "GROUP_CHECK_NAN",
    .default_text = "n",
    .syntax = &ucs_syntax_switch,
    .help = "A NaN in the input of a collective is an error, which names the rank and the call.",
};

static const ucs_setting_t group_algorithm = {
    .name = "GROUP_ALGORITHM",
    .default_text = "auto",
    .syntax = &ucs_syntax_text,
    .help = "An algorithm for collectives to take wherever it can do the call, by the name that "
            "UCX_PROTO_INFO shows. Rank 0's value holds for every rank.",
};

static const ucs_setting_t group_dump_on_fault = {
    .name = "GROUP_DUMP_ON_FAULT",
    .default_text = "n",
    .syntax = &ucs_syntax_switch,
    .help = "When a group breaks, each rank writes a dump to UCX_DUMP_FILE before its calls fail. "
            "Further faults within 10 seconds do not replace that dump.",
};

ucs_setting_group_t ucp_group_settings = {&group_timeout,   &group_spin,          &group_check_nan,
                                          &group_algorithm, &group_dump_on_fault, NULL};

const char *ucpx_config_get(const ucp_config_t *config, const char *name)
{
    for (size_t i = 0; i < config->values.count; i++) {
        if (strcmp(config->values.entries[i].setting->name, name) == 0) {
            return config->values.entries[i].text;
        }
    }
    return NULL;
}

/* A ucp_config_t is its one member. */
const ucp_config_t *ucpx_context_config(ucp_context_h context)
{
    return ucs_container_of(&context->config, ucp_config_t, values);
}

size_t ucpx_request_moved(void *request)
{
    const ucp_request_t *own = ucp_request_of(request);
    size_t moved;

    ucp_worker_enter(own->worker);
    moved = own->status == UCS_INPROGRESS ? ucp_operation_moved(own) : 0;
    ucp_worker_leave(own->worker);
    return moved;
}

int ucpx_ep_was_refused(ucp_ep_h ep)
{
    bool was_refused;

    ep = ucp_ep_enter(ep);
    was_refused = ep->wireup.was_refused;
    ucp_worker_leave(ep->worker);
    return was_refused;
}

int ucpx_worker_has_transport(ucp_worker_h worker, const char *name)
{
    for (unsigned i = 0; i < worker->lane_count; i++) {
        if (worker->lanes[i].carries_data &&
            strcmp(worker->lanes[i].iface->transport->name, name) == 0) {
            return 1;
        }
    }
    return 0;
}

static UCS_NOINLINE bool turns_out_host(ucp_worker_h worker, const void *address, size_t length)
{
    bool is_host;

    ucp_worker_enter(worker);
    is_host = ucp_memory_turns_out_host(worker, address, length, UCS_MEMORY_TYPE_UNKNOWN);
    ucp_worker_leave(worker);
    return is_host;
}

int ucpx_worker_is_host_memory(ucp_worker_h worker, const void *address, size_t length)
{
    return ucp_is_surely_host(worker, UCS_MEMORY_TYPE_UNKNOWN) ||
           turns_out_host(worker, address, length);
}

ucs_status_t ucpx_worker_copy(ucp_worker_h worker, void *to, const void *from, size_t length)
{
    ucs_status_t status = UCS_OK;
    uct_gpu_t *gpu = NULL;

    if (!ucp_is_surely_host(worker, UCS_MEMORY_TYPE_UNKNOWN)) {
        ucp_worker_enter(worker);
        status = ucp_memory_find_gpu(worker, to, length, UCS_MEMORY_TYPE_UNKNOWN, &gpu);
        if (status == UCS_OK && gpu == NULL) {
            status = ucp_memory_find_gpu(worker, from, length, UCS_MEMORY_TYPE_UNKNOWN, &gpu);
        }
        if (gpu != NULL) {
            status = uct_gpu_copy_any_now(gpu, to, from, length);
        }
        ucp_worker_leave(worker);
    }
    if (status == UCS_OK && gpu == NULL && length != 0) {
        memmove(to, from, length);
    }
    return status;
}
