/* A put of a scatter-gather list: one plain put for each element, under one request. */
#include <ucp/rma/rma.h>

#include <ucp/core/request.h>

#define PARAM_FIELDS \
    (UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE)
#define LOCAL_FIELDS (UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS)
#define REMOTE_FIELDS (UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS | UCP_DT_REMOTE_SGL_FIELD_RKEYS)

static ucs_status_t check_lists(const ucp_dt_local_sgl_t *local, size_t count,
                                const ucp_request_param_t *param)
{
    const ucp_dt_remote_sgl_t *remote = param->remote;

    if ((param->op_attr_mask & PARAM_FIELDS) != PARAM_FIELDS ||
        param->datatype != ucp_dt_make_sgl() || param->remote_datatype != ucp_dt_make_sgl()) {
        return ucs_refuse(UCS_ERR_UNSUPPORTED, "remote datatypes are not supported, except for a "
                                               "scatter-gather list on both sides of a put");
    }
    if (local == NULL || remote == NULL || (local->field_mask & LOCAL_FIELDS) != LOCAL_FIELDS ||
        (remote->field_mask & REMOTE_FIELDS) != REMOTE_FIELDS) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "scatter-gather lists need buffers, lengths, remote_addrs and rkeys");
    }
    if (local->field_mask & (UCP_DT_LOCAL_SGL_FIELD_COUNTS | UCP_DT_LOCAL_SGL_FIELD_STRIDES)) {
        return ucs_refuse(UCS_ERR_UNSUPPORTED, "strided scatter-gather lists are not supported");
    }
    if (ucp_param_has(param, UCP_OP_ATTR_FIELD_REMOTE_COUNT) && param->remote_count != count) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "the scatter-gather lists have %zu local and %zu remote elements", count,
                          param->remote_count);
    }
    return UCS_OK;
}

static ucs_status_t check_element(const ucp_dt_local_sgl_t *local,
                                  const ucp_dt_remote_sgl_t *remote, size_t i)
{
    size_t length = local->lengths[i];

    if ((remote->field_mask & UCP_DT_REMOTE_SGL_FIELD_LENGTHS) && remote->lengths[i] != length) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "scatter-gather element %zu has %zu local and %zu remote bytes", i,
                          length, remote->lengths[i]);
    }
    return length == 0 ? UCS_OK
                       : ucp_rkey_check(remote->rkeys[i], remote->remote_addrs[i], length,
                                        UCP_MEM_MAP_PROT_REMOTE_WRITE);
}

static void put_elements(ucp_ep_h ep, const ucp_dt_local_sgl_t *local, size_t count,
                         const ucp_request_param_t *param, ucp_request_t *whole)
{
    const ucp_dt_remote_sgl_t *remote = param->remote;
    ucp_request_param_t each = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        (param->op_attr_mask &
                         (UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)),
        .cb.send = ucp_request_end_part,
        .user_data = whole,
        .memory_type = ucp_param_memory_type(param)};

    for (size_t i = 0; i < count && whole->result == UCS_OK; i++) {
        ucs_status_ptr_t part = ucp_put_nbx(ep, local->buffers[i], local->lengths[i],
                                            remote->remote_addrs[i], remote->rkeys[i], &each);

        if (UCS_PTR_IS_PTR(part)) {
            whole->parts++;
            ucp_request_release(part);
        } else if (part != NULL) {
            whole->result = UCS_PTR_STATUS(part);
        }
    }
}

ucs_status_ptr_t ucp_sgl_put(ucp_ep_h ep, const ucp_dt_local_sgl_t *local, size_t count,
                             const ucp_request_param_t *param)
{
    ucs_status_t status = check_lists(local, count, param);
    ucp_request_t *whole;

    /* A wrong list is refused before any of it is written. */
    for (size_t i = 0; status == UCS_OK && i < count; i++) {
        status = check_element(local, param->remote, i);
    }
    if (status != UCS_OK) {
        return ucp_request_refuse(ep->worker, param, status);
    }
    whole = ucp_request_start(ep->worker, param, UCP_REQUEST_SEND);
    if (whole == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    whole->parts = 1;
    put_elements(ep, local, count, param, whole);
    ucp_request_end_part(NULL, UCS_OK, whole);
    return ucp_request_return(whole, param);
}
