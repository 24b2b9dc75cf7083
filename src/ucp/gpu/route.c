#include <ucp/gpu/route.h>

#include <math.h>
#include <ucp/core/section.h>
#include <ucp/proto/rendezvous.h>

/* Typical figures, not measured ones. */
#define BUS_BANDWIDTH 20e9       /* between a GPU and the host, or an RDMA device */
#define MAPPING_TIME 1.3e-3      /* to map a peer's GPU memory, and to undo that */
#define REGISTRATION_TIME 200e-6 /* the same, for an RDMA device */

static double shared_time(const ucp_path_t *path, const uct_gpu_t *gpu, size_t length)
{
    return path->gpu_copy_time + (double)length / uct_gpu_bandwidth(gpu);
}

static double wire_time(const ucp_path_t *path, size_t length)
{
    const uct_costs_t *costs = &path->costs;
    double wire = costs->get_bandwidth > costs->bandwidth ? costs->get_bandwidth : costs->bandwidth;

    return costs->latency + costs->copy_overhead +
           (double)length / (wire < BUS_BANDWIDTH ? wire : BUS_BANDWIDTH);
}

/* Each fragment is a copy at the receiver, and the sender's first overlaps nothing. */
static double gpu_staged_time(const ucp_path_t *path, const uct_gpu_t *gpu, size_t length)
{
    size_t fragment = ucs_clamp(length, 1, path->staging_size[true]);

    return (1 + (double)length / (double)fragment) * shared_time(path, gpu, fragment);
}

/* The sender's first copy and the receiver's last overlap nothing. */
double ucp_host_staged_time(const ucp_path_t *path, size_t length)
{
    size_t fragment = ucs_min(length, path->staging_size[false]);

    return wire_time(path, length) + 2 * (path->gpu_copy_time + (double)fragment / BUS_BANDWIDTH);
}

static const char *const names[UCP_ROUTES] = {
    [UCP_ROUTE_PIECES] = "piece by piece",
    [UCP_ROUTE_SHARED] = "shared by cuda_ipc",
    [UCP_ROUTE_DIRECT] = "direct by GPUDirect RDMA",
    [UCP_ROUTE_GPU_STAGED] = "staged through device memory",
    [UCP_ROUTE_HOST_STAGED] = "staged through host memory",
};

static double estimate(const ucp_routing_t *routing, ucp_route_t route, double set_ups)
{
    const ucp_path_t *path = &routing->request->ep->lane->gpu_path;
    const uct_gpu_t *gpu = routing->request->buffer.gpu;

    switch (route) {
    case UCP_ROUTE_SHARED:
        return shared_time(path, gpu, routing->length) + set_ups * MAPPING_TIME;
    case UCP_ROUTE_DIRECT:
        return wire_time(path, routing->length) + set_ups * REGISTRATION_TIME;
    case UCP_ROUTE_GPU_STAGED:
        return gpu_staged_time(path, gpu, routing->length) + set_ups * MAPPING_TIME;
    case UCP_ROUTE_HOST_STAGED:
        return ucp_host_staged_time(path, routing->length);
    default:
        return ucp_path_stream_time(path, routing->length);
    }
}

void ucp_routing_init(ucp_routing_t *routing, ucp_request_t *request)
{
    routing->request = request;
    routing->length = request->total - request->offset;
    routing->why.text[0] = '\0';
    /* If this fails the memory counts as private, and its copy gives the error. */
    uct_gpu_query((const char *)request->buffer.data + request->offset, routing->length,
                  &routing->memory, &routing->why);
    for (ucp_route_t route = 0; route < UCP_ROUTES; route++) {
        ucp_routing_withdraw(routing, route);
    }
    ucp_routing_offer(routing, UCP_ROUTE_HOST_STAGED, 0);
}

void ucp_routing_offer(ucp_routing_t *routing, ucp_route_t route, size_t set_ups)
{
    routing->times[route] = estimate(routing, route, (double)set_ups);
}

void ucp_routing_offer_direct(ucp_routing_t *routing, unsigned peer_rights)
{
    const ucp_request_t *request = routing->request;
    bool is_kept = request->worker->gpus.options.keeps_registrations &&
                   uct_sharing_lasts(routing->memory.sharing) &&
                   !(peer_rights != 0 && request->ep->open->iface->costs.keys_gpu_anew);

    routing->peer_rights = peer_rights;
    if (ucp_conn_may_reach_gpu(request->ep->open)) {
        ucp_routing_offer(routing, UCP_ROUTE_DIRECT,
                          !is_kept && !(request->flags & UCP_REQUEST_REGISTERED));
    }
}

void ucp_routing_withdraw(ucp_routing_t *routing, ucp_route_t route)
{
    routing->times[route] = INFINITY;
}

static ucp_route_t best_of(const double *times)
{
    ucp_route_t best = 0;

    for (ucp_route_t route = 1; route < UCP_ROUTES; route++) {
        best = ucp_clearly_beats(times[route], times[best]) ? route : best;
    }
    return best;
}

/* Registering the buffer proves the direct route, and its copies will find that registration. */
ucp_route_t ucp_routing_choose(ucp_routing_t *routing)
{
    if (best_of(routing->times) == UCP_ROUTE_DIRECT &&
        !ucp_request_register(routing->request, routing->request->total, routing->peer_rights)) {
        ucs_reason_add(&routing->why, "the RDMA device cannot reach it (UCX_IB_GPU_DIRECT_RDMA)");
        ucp_routing_withdraw(routing, UCP_ROUTE_DIRECT);
    }
    return best_of(routing->times);
}

static ucs_log_level_t report_level(ucp_ep_h ep)
{
    return ep->worker->context->shows_paths ? UCS_LOG_LEVEL_PRINT : UCS_LOG_LEVEL_DIAG;
}

/* A receiver chooses only for the fragments that its sender does not share. */
static bool report(ucp_ep_h ep, bool is_receive, const char *route, const char *why)
{
    uint32_t sum = ucp_checksum(route, strlen(route)) ^ ucp_checksum(why, strlen(why));

    if (sum == ep->gpu.last_route[is_receive]) {
        return false;
    }
    ep->gpu.last_route[is_receive] = sum;
    ucs_log(report_level(ep), "# GPU memory with %s: %s%s%s%s", ep->peer,
            is_receive ? "what is not shared arrives " : "", route, *why != '\0' ? "; " : "", why);
    return true;
}

void ucp_ep_report_route(ucp_ep_h ep, const char *route, const char *why)
{
    report(ep, false, route, why);
}

void ucp_routing_report(const ucp_routing_t *routing, ucp_route_t route)
{
    ucp_ep_h ep = routing->request->ep;

    if (!report(ep, routing->request->kind != UCP_REQUEST_SEND, names[route], routing->why.text)) {
        return;
    }
    for (ucp_route_t each = 0; each < UCP_ROUTES; each++) {
        if (routing->times[each] < INFINITY) {
            ucs_log(report_level(ep), "#   estimate for %zu bytes, %s: %.0f us", routing->length,
                    names[each], routing->times[each] * 1e6);
        }
    }
}
