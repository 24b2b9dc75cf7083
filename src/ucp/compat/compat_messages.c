/* The older calls for tags, streams and active messages. */
#include <ucp/am/am.h>
#include <ucp/compat/compat.h>

static void call_tag_callback(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                              void *callback)
{
    ((ucp_tag_recv_callback_t)callback)(request, status, (ucp_tag_recv_info_t *)info);
}

static void call_stream_callback(void *request, ucs_status_t status, size_t length, void *callback)
{
    ((ucp_stream_recv_callback_t)callback)(request, status, length);
}

static ucp_request_param_t receive_param(ucp_datatype_t datatype, ucp_tag_recv_callback_t callback)
{
    ucp_request_param_t param = ucp_compat_send_param(datatype, NULL);

    param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    param.cb.recv = callback != NULL ? call_tag_callback : NULL;
    param.user_data = (void *)callback;
    return param;
}

static ucp_request_param_t own_request_param(ucp_datatype_t datatype, void *request)
{
    return (ucp_request_param_t){.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REQUEST,
                                 .request = request,
                                 .datatype = datatype};
}

ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_send_param(datatype, cb);

    return ucp_tag_send_nbx(ep, buffer, count, tag, &param);
}

ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, void *req)
{
    ucp_request_param_t param = own_request_param(datatype, req);
    ucs_status_ptr_t result;

    param.op_attr_mask |= UCP_OP_ATTR_FLAG_FAST_CMPL;
    result = ucp_tag_send_nbx(ep, buffer, count, tag, &param);
    return UCS_PTR_STATUS(result);
}

ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                      ucp_datatype_t datatype, ucp_tag_t tag,
                                      ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_send_param(datatype, cb);

    return ucp_tag_send_sync_nbx(ep, buffer, count, tag, &param);
}

ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask,
                                 ucp_tag_recv_callback_t cb)
{
    ucp_request_param_t param = receive_param(datatype, cb);

    return ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask, &param);
}

/* The outcome is in the request, a truncation too. */
ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask, void *req)
{
    ucp_request_param_t param = own_request_param(datatype, req);
    ucs_status_ptr_t result;

    param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    result = ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask, &param);
    return UCS_PTR_IS_ERR(result) ? UCS_PTR_RAW_STATUS(result) : UCS_OK;
}

ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                     ucp_datatype_t datatype, ucp_tag_message_h message,
                                     ucp_tag_recv_callback_t cb)
{
    ucp_request_param_t param = receive_param(datatype, cb);

    return ucp_tag_msg_recv_nbx(worker, buffer, count, message, &param);
}

ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags)
{
    ucp_request_param_t param = ucp_compat_send_param(datatype, cb);

    (void)flags;
    return ucp_stream_send_nbx(ep, buffer, count, &param);
}

ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_stream_recv_callback_t cb,
                                    size_t *length, unsigned flags)
{
    ucp_request_param_t param = ucp_compat_send_param(datatype, NULL);

    param.flags = flags;
    param.cb.recv_stream = cb != NULL ? call_stream_callback : NULL;
    param.user_data = (void *)cb;
    return ucp_stream_recv_nbx(ep, buffer, count, length, &param);
}

ucs_status_t ucp_worker_set_am_handler(ucp_worker_h worker, uint16_t id, ucp_am_callback_t cb,
                                       void *arg, uint32_t flags)
{
    return ucp_am_set_handler(
        worker, id, (ucp_am_handler_t){NULL, cb, arg, flags & UCP_AM_FLAG_PERSISTENT_DATA});
}

ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, uint16_t id, const void *buffer, size_t count,
                                ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags)
{
    ucp_request_param_t param = ucp_compat_send_param(datatype, cb);

    param.flags = (flags & UCP_AM_SEND_FLAG_REPLY) | UCP_AM_SEND_FLAG_EAGER;
    return ucp_am_send_nbx(ep, id, NULL, 0, buffer, count, &param);
}
