/*
 * Tagged messages (UCP_FEATURE_TAG). A receive matches a message when their tags agree in every
 * bit of the mask. Messages from one endpoint match in the order sent; receives, in the order
 * posted.
 */
#ifndef UCP_API_UCP_TAG_H
#define UCP_API_UCP_TAG_H

#include <ucp/api/ucp_request.h>

BEGIN_C_DECLS

/* Completes when the buffer may be reused. A long message may wait for its receive. */
ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param);

/* Completes only after a receive has matched the message. */
ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                       const ucp_request_param_t *param);

/* Receives from any peer. A longer message fills the buffer: UCS_ERR_MESSAGE_TRUNCATED. */
ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t tag_mask, const ucp_request_param_t *param);

/* ucp_request_check_status for a receive, which also fills `info` once it is done. */
ucs_status_t ucp_tag_recv_request_test(void *request, ucp_tag_recv_info_t *info);

/*
 * Looks for a message that has arrived, without making progress; NULL if there is none. With
 * `remove` it matches nothing else, and must be passed to ucp_tag_msg_recv_nbx.
 */
ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask,
                                   int remove, ucp_tag_recv_info_t *info);

ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void *buffer, size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t *param);

END_C_DECLS

#endif
