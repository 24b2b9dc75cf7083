#include <ucp/proto/copy.h>

void ucp_copy_start(ucp_request_t *request, uct_copy_t copy)
{
    uct_conn_t *conn = request->ep->open;

    request->flags |= UCP_REQUEST_SENDING | UCP_REQUEST_COPYING;
    request->copy = copy;
    request->copy.local = request->buffer.data;
    request->copy.length = request->total;
    request->copy.is_on_gpu = ucp_buffer_is_on_gpu(&request->buffer);
    conn->transport->copy(conn, &request->copy);
}

/*
 * A copy can learn of the peer's end before its last messages have been read, so it is left to
 * the transport to report that end.
 */
ucp_request_t *ucp_copy_end(uct_copy_t *copy, ucs_status_t status)
{
    ucp_request_t *request = ucs_container_of(copy, ucp_request_t, copy);

    request->flags &= ~(UCP_REQUEST_SENDING | UCP_REQUEST_COPYING);
    return status == UCS_OK || (status == UCS_ERR_UNSUPPORTED && request->ep->open != NULL)
               ? request
               : NULL;
}
