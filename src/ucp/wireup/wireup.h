/* How an endpoint comes to have a connection. */
#ifndef UCP_WIREUP_WIREUP_H
#define UCP_WIREUP_WIREUP_H

#include <ucp/core/ep_path.h>
#include <ucp/wireup/address.h>

/* Stand in for a worker's id in the pairing of endpoints that have no address-based partner. */
enum { UCP_PEER_LISTENER = 0, UCP_PEER_LOOPBACK = 1 };

/* What a connecting endpoint tells the worker that it connects to. */
typedef struct {
    uint32_t version;
    uint32_t is_generous;  /* its worker's budget allows the wide first credit */
    ucp_pairing_t pairing; /* of the endpoint there that it is to pair with */
    ucp_process_name_t name;
} ucp_offer_t;

/* What an endpoint needs until it is open. */
typedef struct ucp_dial {
    bool (*try_next)(ucp_ep_h ep); /* starts the next attempt; false if nothing is left to try */
    unsigned next;                 /* the lane that it tries */
    ucs_status_t status;           /* of the attempts that have failed */
    ucs_reason_t tried;            /* why each did */
    ucp_pairing_t partner;         /* what the peer calls this endpoint's partner */

    /* At a server. */
    uct_conn_t *request_conn;  /* the client's request came on it; kept until another opens */
    bool may_use_request_conn; /* the client lets it carry data */

    /* At a client. */
    bool is_client;
    unsigned flags;
    ucs_sockaddr_t local;
    ucp_lane_t *lanes[UCT_MAX_TRANSPORTS + 1];

    /* See liveness.c. */
    ucp_ep_h probe;
    unsigned probes_answered;
    bool is_peer_gone;
    double next_look;

    ucp_address_view_t peer;
    char sections[];
} ucp_dial_t;

/* pairing.c */
ucp_ep_h ucp_pairing_find(ucp_worker_h worker, ucp_pairing_t pairing);
void ucp_pairing_add(ucp_ep_h ep, ucp_pairing_t pairing);
void ucp_pairing_remove(ucp_ep_h ep);
void ucp_pairing_cleanup(ucp_worker_h worker);
/* How many endpoints the caller has created to that worker. NULL if out of memory. */
uint64_t *ucp_pairing_counter(ucp_worker_h worker, uint64_t peer_id);
/* A number that the two paired endpoints share. */
uint64_t ucp_pairing_connection(ucp_worker_h worker, ucp_pairing_t pairing);
/* The origin of the messages that arrive on the endpoint with this pairing. */
uint64_t ucp_pairing_origin(ucp_pairing_t pairing);
void ucp_pairing_on_offer(ucp_worker_h worker, uct_conn_t *conn, uct_bytes_t offer);
/* Considers again an offer that was put aside, now that the endpoint has opened or failed. */
void ucp_pairing_retry_standby(ucp_ep_h ep);

/* connect.c */
/* Starts to connect, if the endpoint is idle. A failure is reported by progress. */
void ucp_ep_connect(ucp_ep_h ep);
/* Tries the next transport, after a connection has failed before it opened. */
void ucp_ep_reconnect(ucp_ep_h ep);
/* Makes `conn` the endpoint's connection, in place of one that has not opened. */
void ucp_ep_attach(ucp_ep_h ep, uct_conn_t *conn);
/* Accepts a connection that a peer has offered as the endpoint's. `iface` then serves it. */
void ucp_ep_accept(ucp_ep_h ep, uct_conn_t *offered, uct_iface_t *iface);
void ucp_ep_open(ucp_ep_h ep);
/* Notes why an attempt failed, for the message that follows if all do. */
void ucp_ep_note_failed_attempt(ucp_ep_h ep, ucs_status_t status, const char *reason);
/* As ucp_ep_new, for an idle endpoint that will try each lane to `peer` in turn. */
ucp_ep_h ucp_ep_new_dialing(ucp_worker_h worker, const char *name, const ucp_address_view_t *peer,
                            ucp_pairing_t partner);
/* A client's request that is still held gets `verdict`; with UCS_OK it is only closed. */
void ucp_ep_end_dial(ucp_ep_h ep, ucs_status_t verdict);
/* The transport's upcall. A connection that has not opened makes way for the next transport. */
void ucp_on_failure(uct_conn_t *conn, ucs_status_t status, const char *reason);
/* Whether the lane may reach the peer. */
ucs_status_t ucp_lane_probe(const ucp_lane_t *lane, const ucp_address_view_t *peer,
                            ucs_reason_t *reason);

/* liveness.c */
/* Gives up a silent connection once the peer is gone, or is awake and has never answered on it. */
void ucp_ep_watch_silence(ucp_ep_h ep);
void ucp_ep_end_probe(ucp_ep_h ep);
/* Whether so many peers are connecting that some may go unanswered. It then rejects probes. */
bool ucp_worker_is_swamped(ucp_worker_h worker);

/* client.c */
/* Makes an endpoint to a listener, which it tries to reach by each of `lanes` in turn. */
ucs_status_t ucp_client_create(ucp_worker_h worker, ucp_lane_t *lanes[UCT_MAX_TRANSPORTS + 1],
                               const ucp_ep_params_t *params, ucp_ep_h *ep_p);

/* report.c */
void ucp_ep_print_path(ucp_ep_h ep, FILE *stream);
/* Logs the path, as UCX_LOG_LEVEL and UCX_PROTO_INFO ask. */
void ucp_ep_report_path(ucp_ep_h ep);

#endif
