/* Byte streams, as the rest of the library sees them. */
#ifndef UCP_STREAM_STREAM_H
#define UCP_STREAM_STREAM_H

#include <ucp/core/ep.h>

void ucp_stream_on_message(ucp_ep_h ep, const uct_message_t *message);

/* Lists the endpoint for ucp_stream_worker_poll, if the caller holds it and it has bytes. */
void ucp_stream_list_if_readable(ucp_ep_h ep);

/* No more bytes will come. Those that have arrived stay readable. */
void ucp_stream_fail_receives(ucp_ep_h ep, ucs_status_t status);
void ucp_stream_hand_over(ucp_ep_h from, ucp_ep_h to);
void ucp_stream_discard(ucp_ep_h ep);

#endif
