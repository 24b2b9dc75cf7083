/*
 * One-sided access. Memory that is mapped here is used with plain loads and stores; other memory by
 * the transport's copy, or else by messages that the target serves in its progress.
 */
#ifndef UCP_RMA_RMA_H
#define UCP_RMA_RMA_H

#include <ucp/core/rkey.h>

/* Whether nothing is under way that a later access could overtake. */
static inline bool ucp_rma_is_quiet(ucp_ep_h ep)
{
    return ep->rma.unfinished == 0 && ep->rma.written == ep->rma.flushed &&
           ucs_list_is_empty(&ep->send.queues[UCP_QUEUE_SENDS]) &&
           ucs_list_is_empty(&ep->send.queues[UCP_QUEUE_CONTROL]);
}

/* Where a checked access can be made with loads and stores now, or NULL. */
UCS_INLINE char *ucp_rma_direct(ucp_ep_h ep, ucp_rkey_h rkey, uint64_t address)
{
    if (ucs_unlikely(ep->rma.is_fenced)) {
        ep->rma.is_fenced = !ucp_rma_is_quiet(ep);
    }
    return rkey->mapping != NULL && !ep->rma.is_fenced ? rkey->mapping + (address - rkey->address)
                                                       : NULL;
}

/* Tells the next fence that this endpoint has something under way. */
static inline void ucp_rma_note_activity(ucp_ep_h ep)
{
    ucs_list_append_once(&ep->worker->rma_eps, &ep->rma.link);
}

/* Makes fences and flushes wait for the request to complete. */
static inline void ucp_rma_hold_fence(ucp_request_t *request)
{
    request->ep->rma.unfinished += !(request->flags & UCP_REQUEST_HOLDS_FENCE);
    request->flags |= UCP_REQUEST_HOLDS_FENCE;
}

/* atomic.c */
/* Returns the value that the atomic would leave in a word that holds `old`. */
uint64_t ucp_atomic_combine(uint64_t old, const ucp_atomic_t *atomic);
/* Returns the word's old value. */
uint64_t ucp_atomic_apply(void *word, const ucp_atomic_t *atomic);
void ucp_atomic_store_result(ucp_request_t *request, uint64_t value);
/* Sends an atomic that fetches nothing. If it goes as a message, it waits in `queue`. */
void ucp_atomic_send(ucp_ep_h ep, ucp_queue_t queue, ucp_rkey_h rkey, const ucp_atomic_t *atomic);
ucs_status_t ucp_atomic_check(ucp_rkey_h rkey, const ucp_atomic_t *atomic, unsigned rights);

/* device_atomic.c */
/* Has the RDMA device apply `rma.atomic`. The caller has set `copy.remote_keys`. */
ucs_status_t ucp_device_atomic_step(ucp_request_t *request);
void ucp_device_atomic_send(ucp_ep_h ep, ucp_rkey_h rkey, const ucp_atomic_t *atomic);

/* transfer.c */
/* The first step of a put or get. The caller has set `rma` and `copy.is_put`. */
ucs_status_t ucp_transfer_start(ucp_request_t *request);
/* Ends a put or get. `has_landed` is false if its bytes are still in messages on their way. */
void ucp_transfer_finish(ucp_request_t *request, bool has_landed);
/* Sends the signal of a put that has one and has not failed, without ending the request. */
void ucp_transfer_signal(ucp_request_t *request, bool has_landed);

/* sgl.c */
/* A put that has a remote datatype. The caller has entered the endpoint. */
ucs_status_ptr_t ucp_sgl_put(ucp_ep_h ep, const ucp_dt_local_sgl_t *local, size_t count,
                             const ucp_request_param_t *param);

/* gpu_transfer.c */
/*
 * True, with the step's result, if the buffer is GPU memory and takes a route of its own. Otherwise
 * it goes as host memory does, and `may_copy` says whether by the transport's copy.
 */
bool ucp_gpu_transfer_start(ucp_request_t *request, bool may_overtake, bool *may_copy,
                            ucs_status_t *status);

/* target.c */
/* Returns where the transport puts the bytes that are still to come. */
void *ucp_target_on_put(ucp_ep_h ep, const uct_message_t *message);
/* The transport asks before each write, since a region may be unmapped or a buffer moved. */
void *ucp_target_hold_place(uct_conn_t *conn, void *place);
void ucp_target_release_place(uct_conn_t *conn);
void *ucp_target_hold_region(uct_conn_t *conn, uint32_t slot, uint64_t stamp, uint64_t address,
                             size_t length);
void ucp_target_release_region(void *region);
void ucp_target_on_get(ucp_ep_h ep, const uct_message_t *message);
void ucp_target_on_atomic(ucp_ep_h ep, const uct_message_t *message);
void ucp_target_on_flush(ucp_ep_h ep, const uct_message_t *message);

/* flush.c */
/* One step: asks the peer to confirm the writes that have gone as messages. */
ucs_status_t ucp_flush_ask(ucp_request_t *request);
/* Has a graceful close wait until puts and atomics have taken effect. */
void ucp_flush_for_close(ucp_ep_h ep);

#endif
