/* The older calls on requests, workers and endpoints. */
#include <ucp/compat/compat.h>

static void call_send_callback(void *request, ucs_status_t status, void *callback)
{
    ((ucp_send_callback_t)callback)(request, status);
}

ucp_request_param_t ucp_compat_send_param(ucp_datatype_t datatype, ucp_send_callback_t callback)
{
    return (ucp_request_param_t){.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_FLAGS |
                                     UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.send = callback != NULL ? call_send_callback : NULL,
                                 .datatype = datatype,
                                 .user_data = (void *)callback};
}

static bool is_in_callback(ucp_worker_h worker)
{
    bool is_dispatching;

    ucs_lock(&worker->lock);
    is_dispatching = worker->is_dispatching;
    ucs_unlock(&worker->lock);
    return is_dispatching;
}

ucp_request_param_t ucp_compat_waiting_param(ucp_worker_h worker, ucp_datatype_t datatype)
{
    ucp_request_param_t param = ucp_compat_send_param(datatype, NULL);

    param.op_attr_mask |= is_in_callback(worker) ? UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL : 0;
    return param;
}

ucs_status_t ucp_compat_wait(ucp_worker_h worker, ucs_status_ptr_t result)
{
    ucs_status_t status = UCS_PTR_STATUS(result);

    if (status != UCS_INPROGRESS && status != UCS_ERR_NO_RESOURCE) {
        return status;
    }
    if (status == UCS_ERR_NO_RESOURCE || is_in_callback(worker)) {
        if (status == UCS_INPROGRESS) {
            ucp_request_free(result);
        }
        return ucs_refuse(UCS_ERR_BUSY,
                          "a call cannot wait inside a callback; use its _nbx form there");
    }
    while ((status = ucp_request_check_status(result)) == UCS_INPROGRESS) {
        ucp_worker_progress(worker);
    }
    ucp_request_free(result);
    return status;
}

int ucp_request_is_completed(void *request)
{
    return ucp_request_check_status(request) != UCS_INPROGRESS;
}

ucs_status_t ucp_request_test(void *request, ucp_tag_recv_info_t *info)
{
    return ucp_tag_recv_request_test(request, info);
}

ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t **address_p,
                                    size_t *address_length_p)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucs_status_t status = ucp_worker_query(worker, &attr);

    *address_p = attr.address;
    *address_length_p = attr.address_length;
    return status;
}

ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker, unsigned flags, ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_send_param(0, cb);

    (void)flags;
    return ucp_worker_flush_nbx(worker, &param);
}

ucs_status_t ucp_worker_flush(ucp_worker_h worker)
{
    return ucp_compat_wait(worker, ucp_worker_flush_nb(worker, 0, NULL));
}

ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned flags, ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_send_param(0, cb);

    (void)flags;
    return ucp_ep_flush_nbx(ep, &param);
}

ucs_status_t ucp_ep_flush(ucp_ep_h ep)
{
    return ucp_compat_wait(ucp_ep_worker(ep), ucp_ep_flush_nb(ep, 0, NULL));
}

ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned mode)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags =
                                     mode == UCP_EP_CLOSE_MODE_FORCE ? UCP_EP_CLOSE_FLAG_FORCE : 0};

    return ucp_ep_close_nbx(ep, &param);
}

ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep)
{
    return ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FLUSH);
}

void ucp_ep_destroy(ucp_ep_h ep)
{
    ucp_worker_h worker = ucp_ep_worker(ep);
    ucs_status_ptr_t result = ucp_disconnect_nb(ep);

    if (UCS_PTR_IS_PTR(result) && is_in_callback(worker)) {
        ucp_request_free(result);
    } else {
        ucp_compat_wait(worker, result);
    }
}
