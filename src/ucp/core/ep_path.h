/*
 * Which of its lane's paths an endpoint uses for a buffer. The kind of memory is decided here, so
 * that the protocols need not know about GPUs. The endpoint must have a path, as an open one does.
 */
#ifndef UCP_CORE_EP_PATH_H
#define UCP_CORE_EP_PATH_H

#include <ucp/core/message.h>

/* Whether a buffer must be registered before the peer's copy can reach it, as for RDMA. */
static inline bool ucp_conn_needs_registration(const uct_conn_t *conn)
{
    return conn->transport->register_buffer != NULL;
}

/* Whether its copy may be asked to move GPU memory. A device that cannot do so refuses then. */
static inline bool ucp_conn_may_reach_gpu(const uct_conn_t *conn)
{
    return ucp_conn_needs_registration(conn);
}

/* Whether a halt drops the bytes that are on their way, as it must to revoke registrations. */
static inline bool ucp_conn_halt_drops_data(const uct_conn_t *conn)
{
    return ucp_conn_needs_registration(conn);
}

/* A client's request may travel on a lane that carries no data, and so has no paths. */
static inline bool ucp_ep_has_path(ucp_ep_h ep)
{
    return ep->conn != NULL && ep->lane->carries_data;
}

/* For host memory. */
static inline const ucp_path_t *ucp_ep_path(ucp_ep_h ep, bool may_copy)
{
    return &ep->lane->paths[may_copy && ep->conn->no_copy_reason == NULL];
}

/* Whether to try the transport's copy. */
static inline bool ucp_ep_may_copy(ucp_ep_h ep, const ucp_buffer_t *buffer)
{
    return ucp_buffer_is_host_piece(buffer) ||
           (ucp_buffer_is_on_gpu(buffer) && ucp_conn_may_reach_gpu(ep->conn));
}

/* For a send's choice of protocol, and for the length of its pieces. */
static inline const ucp_path_t *ucp_send_path(const ucp_request_t *send, bool may_copy)
{
    return ucp_buffer_is_on_gpu(&send->buffer) ? &send->ep->lane->gpu_path
                                               : ucp_ep_path(send->ep, may_copy);
}

/* For the data of a rendezvous. A receive for a pipeline's fragment starts no pipeline itself. */
static inline const ucp_path_t *ucp_fetch_path(const ucp_request_t *receive,
                                               const ucp_source_t *source)
{
    const ucp_buffer_t *buffer = &receive->buffer;
    ucp_ep_h ep = receive->ep;
    bool has_address = source->address != 0 && source->recalls == ep->receive.recalls;

    if (receive->owner != UCP_OWNER_LIBRARY && ucp_buffer_is_one_piece(buffer) &&
        (source->is_on_gpu || ucp_buffer_is_on_gpu(buffer))) {
        return &ep->lane->gpu_path;
    }
    return ucp_ep_path(ep, has_address && ucp_ep_may_copy(ep, buffer));
}

/* How a rendezvous had best move the first `length` bytes of this request's buffer. */
static inline const ucp_protocol_t *ucp_fetch_protocol(const ucp_path_t *path,
                                                       const ucp_request_t *request, size_t length)
{
    const ucp_protocol_t *protocol = ucp_table_find(&path->fetches, length);
    const ucp_protocol_t *unkept = request->ep->open->transport->keeps_registered != NULL
                                       ? ucp_table_find(&path->unkept_fetches, length)
                                       : protocol;

    return protocol == unkept || ucp_request_stays_registered(request, length) ? protocol : unkept;
}

#endif
