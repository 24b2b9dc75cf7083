/* What the older calls share. They use the public API, and pass their callback as user data. */
#ifndef UCP_COMPAT_COMPAT_H
#define UCP_COMPAT_COMPAT_H

#include <ucp/core/ep.h>

ucp_request_param_t ucp_compat_send_param(ucp_datatype_t datatype, ucp_send_callback_t callback);

/* For a call that waits. In a callback no wait can end, so there it must finish at once. */
ucp_request_param_t ucp_compat_waiting_param(ucp_worker_h worker, ucp_datatype_t datatype);

/* Makes progress until the operation is done, and frees its request. */
ucs_status_t ucp_compat_wait(ucp_worker_h worker, ucs_status_ptr_t result);

#endif
