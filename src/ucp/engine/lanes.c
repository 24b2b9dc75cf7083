/* A worker's lanes: one for each transport that it has open. */
#include <ucp/engine/engine.h>

#include <ucp/engine/select.h>
#include <ucp/proto/receive.h>
#include <ucp/proto/rendezvous.h>
#include <ucp/proto/send.h>
#include <ucp/rma/rma.h>
#include <ucs/sys/process.h>
#include <ucs/sys/sys.h>

static void on_offer(uct_iface_t *iface, uct_listener_t *listener, uct_conn_t *conn,
                     uct_bytes_t offer)
{
    if (listener != NULL) {
        ucp_listener_on_offer(listener, conn, offer);
    } else {
        ucp_pairing_on_offer(iface->params.owner, conn, offer);
    }
}

static const uct_upcalls_t upcalls = {on_offer,
                                      ucp_on_message,
                                      ucp_target_hold_place,
                                      ucp_target_release_place,
                                      ucp_target_hold_region,
                                      ucp_target_release_region,
                                      ucp_on_received,
                                      ucp_on_writable,
                                      ucp_on_failure,
                                      ucp_on_run,
                                      ucp_rendezvous_find_source};

/* The first lane of that transport or of a sibling, or NULL. */
static ucp_lane_t *find_sibling(ucp_worker_h worker, const uct_transport_t *transport)
{
    for (unsigned i = 0; i < worker->lane_count; i++) {
        if (worker->lanes[i].iface->transport->wire_id == transport->wire_id) {
            return &worker->lanes[i];
        }
    }
    return NULL;
}

static ucs_status_t open_lane(ucp_worker_h worker, const uct_transport_t *transport,
                              uct_domain_t *domain, ucs_reason_t *reason)
{
    ucp_context_h context = worker->context;
    ucp_lane_t *lane = &worker->lanes[worker->lane_count];
    const ucp_lane_t *sibling = find_sibling(worker, transport);
    uct_iface_params_t params = {.config = &context->config,
                                 .security = &context->security,
                                 .events = &worker->events,
                                 .upcalls = &upcalls,
                                 .owner = worker,
                                 .sibling = sibling != NULL ? sibling->iface : NULL,
                                 .may_sleep = context->features & UCP_FEATURE_WAKEUP,
                                 .may_copy = !ucs_runs_under_memcheck() &&
                                             uct_transport_allowance(transport, &context->config) ==
                                                 UCT_ALLOWED};
    ucs_status_t status = transport->open(domain, &params, &lane->iface, reason);

    if (status == UCS_OK) {
        lane->carries_data = domain != NULL;
        worker->lane_count++;
    }
    if (status == UCS_OK && domain != NULL) {
        ucp_path_init(&lane->paths[false], lane->iface, false);
        ucp_path_init(&lane->paths[true], lane->iface, transport->copy != NULL);
        ucp_path_init_for_gpu(&lane->gpu_path, lane->iface);
    }
    return status;
}

/* A slower transport can stand in for a faster one, but not the other way round. */
ucs_status_t ucp_worker_open_lanes(ucp_worker_h worker)
{
    ucp_context_h context = worker->context;
    unsigned slowest = context->domains[context->domain_count - 1]->transport->wire_id;
    unsigned failed = 0;

    for (unsigned i = 0; i < context->domain_count; i++) {
        const uct_transport_t *transport = context->domains[i]->transport;
        ucs_reason_t reason;
        ucs_status_t status = open_lane(worker, transport, context->domains[i], &reason);

        if (status != UCS_OK && transport->wire_id == slowest) {
            return ucs_refuse(status, "cannot open %s: %s", transport->name, reason.text);
        }
        if (status != UCS_OK) {
            ucs_log(transport->wire_id != failed ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DIAG,
                    "going without %s: %s", transport->name, reason.text);
            failed = transport->wire_id;
        }
    }
    return UCS_OK;
}

void ucp_worker_close_lanes(ucp_worker_h worker)
{
    for (unsigned i = 0; i < worker->lane_count; i++) {
        worker->lanes[i].iface->transport->close(worker->lanes[i].iface);
    }
}

ucs_status_t ucp_worker_listener_lanes(ucp_worker_h worker, bool encrypts,
                                       ucp_lane_t *lanes[UCT_MAX_TRANSPORTS + 1])
{
    const uct_transport_t *transports[UCT_MAX_TRANSPORTS + 1];
    const char *setting = uct_listener_transports(&worker->context->config, transports);
    ucs_reason_t passed_over = {""};
    ucs_status_t status = UCS_OK;
    size_t count = 0;

    for (size_t i = 0; transports[i] != NULL; i++) {
        ucs_reason_t reason;

        if (transports[i]->cannot_encrypt &&
            (encrypts || worker->context->security.has_shared_secret)) {
            ucs_reason_add(&passed_over, "%s: it cannot encrypt", transports[i]->name);
            continue;
        }
        status = ucp_worker_find_lane(worker, transports[i]) != NULL
                     ? UCS_OK
                     : open_lane(worker, transports[i], NULL, &reason);
        if (status == UCS_OK) {
            lanes[count++] = ucp_worker_find_lane(worker, transports[i]);
        } else {
            ucs_reason_add(&passed_over, "%s: %s", transports[i]->name, reason.text);
        }
    }
    lanes[count] = NULL;
    if (ucs_is_shortage(status)) {
        return ucs_refuse(status, "cannot listen or connect: %s", passed_over.text);
    }
    if (count > 0) {
        return UCS_OK;
    }
    ucs_reason_add(&passed_over, "add tcp");
    return ucs_refuse(UCS_ERR_UNSUPPORTED,
                      "UCX_SOCKADDR_TLS_PRIORITY=%s leaves nothing to listen or connect with: %s",
                      setting, passed_over.text);
}
