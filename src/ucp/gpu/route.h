/* The routes that GPU memory can take. They are chosen as protocols are, by estimated time. */
#ifndef UCP_GPU_ROUTE_H
#define UCP_GPU_ROUTE_H

#include <ucp/core/ep_path.h>

/* Simplest first. */
typedef enum {
    UCP_ROUTE_PIECES,      /* as messages, with each copy waited for */
    UCP_ROUTE_SHARED,      /* one end maps the other's memory, and its GPU copies */
    UCP_ROUTE_DIRECT,      /* the transport's device reads or writes GPU memory itself */
    UCP_ROUTE_GPU_STAGED,  /* through fragments of GPU memory, which are shared */
    UCP_ROUTE_HOST_STAGED, /* through fragments of pinned host memory */
    UCP_ROUTES
} ucp_route_t;

/* The choice of a route for the bytes of a request that have not moved yet. */
typedef struct {
    ucp_request_t *request;
    size_t length;
    uct_memory_t memory;
    double times[UCP_ROUTES]; /* INFINITY where a route is not on offer */
    unsigned peer_rights;     /* on the direct route */
    ucs_reason_t why;         /* why the other routes are not on offer */
} ucp_routing_t;

/* Offers host staging, which every path has. */
void ucp_routing_init(ucp_routing_t *routing, ucp_request_t *request);
/* `set_ups`: how often memory would be mapped or registered for this transfer alone. */
void ucp_routing_offer(ucp_routing_t *routing, ucp_route_t route, size_t set_ups);
/* `peer_rights` are 0 if the device here makes the copies. */
void ucp_routing_offer_direct(ucp_routing_t *routing, unsigned peer_rights);
void ucp_routing_withdraw(ucp_routing_t *routing, ucp_route_t route);
/* Returns the fastest route on offer. With UCP_ROUTE_DIRECT, the request has registered its buffer.
 */
ucp_route_t ucp_routing_choose(ucp_routing_t *routing);
void ucp_routing_report(const ucp_routing_t *routing, ucp_route_t route);

/* Logs how GPU memory goes, and why not by a better route, when that is news. */
void ucp_ep_report_route(ucp_ep_h ep, const char *route, const char *why);

/* One-way seconds, without a handshake. */
double ucp_host_staged_time(const ucp_path_t *path, size_t length);

#endif
