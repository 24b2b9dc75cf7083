/* Tag matching, as the rest of the library sees it. */
#ifndef UCP_TAG_TAG_H
#define UCP_TAG_TAG_H

#include <ucp/proto/stored.h>

void ucp_tag_on_message(ucp_ep_h ep, const uct_message_t *message);
unsigned ucp_tag_on_run(ucp_ep_h ep, const uct_message_t *first, unsigned count, size_t stride);
void ucp_tag_on_envelope(ucp_ep_h ep, const ucp_notice_t *notice);
void ucp_tag_on_cancel(ucp_ep_h ep, const uct_message_t *message);

/* For an ordered receive, when its stream has got to it or has failed. */
void ucp_tag_resume_receive(ucp_request_t *receive, ucs_status_t status);

void ucp_tag_cancel_receive(ucp_request_t *receive);
void ucp_tag_cancel_receives(ucp_worker_h worker);

/* No more messages will come on the endpoint. Those that have arrived stay readable. */
void ucp_tag_fail_receives_from(ucp_ep_h ep, ucs_status_t status);

/* Frees the endpoint's messages that nothing has matched. */
void ucp_tag_discard_from(ucp_ep_h ep);

/* At the worker's end, moves them to `kept`. One warning sums them up. */
void ucp_tag_drop_unmatched(ucp_worker_h worker);

#endif
