/* The UCP operations of a request, and the request's end. Most failures break the group. */
#ifndef GROUP_ENGINE_TRANSFER_H
#define GROUP_ENGINE_TRANSFER_H

#include <group/core/recorder.h>
#include <group/engine/fault.h>

/* Makes room for one more transfer, and returns the endpoint to its peer; NULL after a failure. */
ucp_ep_h tw_transfer_prepare(tw_request_t *request, int peer);

/* Takes what a UCP call has returned, after tw_transfer_prepare. False after a failure. */
bool tw_transfer_add(tw_request_t *request, tw_transfer_t transfer);

/* Both of those, for a tagged message. The type travels as its mark. */
bool tw_transfer_send(tw_request_t *request, const void *from, size_t length, int peer,
                      bool is_host);
bool tw_transfer_receive(tw_request_t *request, void *to, size_t length, int peer, bool is_host);

/* Drops those that have ended. UCS_OK once none is left, UCS_INPROGRESS, or an error. */
ucs_status_t tw_transfers_poll(tw_request_t *request);

/* The rare parts of tw_request_end. */
void tw_request_tidy(tw_request_t *request);

UCS_INLINE void tw_request_end(tw_request_t *request, ucs_status_t status)
{
    tw_record_end(request);
    ucs_list_unlink(&request->link);
    atomic_store_explicit(&request->status, status, memory_order_release);
    if (ucs_unlikely(
            request->transfer_room != TW_INLINE_TRANSFERS || request->is_handed_over ||
            (request->kind == TW_REQUEST_COLLECTIVE && request->call.output_offsets != NULL))) {
        tw_request_tidy(request);
    }
}

/* Ends a request that has failed, once its buffers are free. Call again if it is still pending. */
void tw_request_abandon(tw_request_t *request);

#endif
