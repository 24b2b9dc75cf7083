/* Active messages, as the rest of the library sees them. */
#ifndef UCP_AM_AM_H
#define UCP_AM_AM_H

#include <ucp/proto/stored.h>

typedef struct ucp_am_handler {
    ucp_am_recv_callback_t callback;
    ucp_am_callback_t old_callback; /* from ucp_worker_set_am_handler; instead of the other */
    void *arg;
    bool keeps_data;
} ucp_am_handler_t;

ucs_status_t ucp_am_set_handler(ucp_worker_h worker, unsigned id, ucp_am_handler_t handler);

void ucp_am_on_message(ucp_ep_h ep, const uct_message_t *message);
void ucp_am_on_envelope(ucp_ep_h ep, const ucp_notice_t *notice);

#endif
