/* The life of a stored message: one that the library keeps until the caller asks for it. */
#ifndef UCP_PROTO_STORED_H
#define UCP_PROTO_STORED_H

#include <ucp/core/message.h>

/* Adds a message with an empty body to `list`. Out of memory fails the endpoint, and gives NULL. */
ucp_stored_t *ucp_stored_new(ucp_ep_h ep, ucp_service_t service, ucs_list_t *list, size_t size);

/*
 * The same for a message with an envelope. The endpoint's next MORE messages fill the body, and
 * then `on_arrival` runs with the message as its user data.
 */
ucp_stored_t *ucp_stored_expect(ucp_ep_h ep, ucs_list_t *list, const ucp_notice_t *notice,
                                ucp_send_nbx_callback_t on_arrival);

/* Has an announced message fetched when the budget allows. Its body must have room for that. */
void ucp_stored_defer(ucp_stored_t *stored);

/* Fetches the service's oldest deferred message, which lets its send complete. */
void ucp_stored_fetch_deferred(ucp_ep_h ep, ucp_service_t service);

/* The callback of a request that fills a message, which is its user data. */
void ucp_stored_on_body(void *request, ucs_status_t status, void *user_data);

void ucp_stored_free(ucp_stored_t *stored);
/* Frees a message or, if its body is still arriving, has it freed once that ends. */
void ucp_stored_discard(ucp_stored_t *stored);
void ucp_stored_free_all(ucs_list_t *list);

/* Starts to move an arrived message's data into a receive's buffer. */
void ucp_stored_receive(ucp_stored_t *stored, ucp_request_t *receive);

#endif
