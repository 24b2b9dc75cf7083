/* The older calls for one-sided access. */
#include <ucp/compat/compat.h>

ucs_status_t ucp_rkey_pack(ucp_context_h context, ucp_mem_h memh, void **rkey_buffer_p,
                           size_t *size_p)
{
    (void)context;
    return ucp_memh_pack(memh, &(ucp_memh_pack_params_t){0}, rkey_buffer_p, size_p);
}

void ucp_rkey_buffer_release(void *rkey_buffer)
{
    ucp_memh_buffer_release(rkey_buffer, NULL);
}

static ucs_status_t let_run(ucs_status_ptr_t result)
{
    if (UCS_PTR_IS_PTR(result)) {
        ucp_request_free(result);
    }
    return UCS_PTR_STATUS(result);
}

ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_send_param(ucp_dt_make_contig(1), cb);

    return ucp_put_nbx(ep, buffer, length, remote_addr, rkey, &param);
}

ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey)
{
    return let_run(ucp_put_nb(ep, buffer, length, remote_addr, rkey, NULL));
}

ucs_status_t ucp_put(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey)
{
    ucp_request_param_t param = ucp_compat_waiting_param(ucp_ep_worker(ep), ucp_dt_make_contig(1));

    return ucp_compat_wait(ucp_ep_worker(ep),
                           ucp_put_nbx(ep, buffer, length, remote_addr, rkey, &param));
}

ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_send_param(ucp_dt_make_contig(1), cb);

    return ucp_get_nbx(ep, buffer, length, remote_addr, rkey, &param);
}

ucs_status_t ucp_get_nbi(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey)
{
    return let_run(ucp_get_nb(ep, buffer, length, remote_addr, rkey, NULL));
}

ucs_status_t ucp_get(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey)
{
    ucp_request_param_t param = ucp_compat_waiting_param(ucp_ep_worker(ep), ucp_dt_make_contig(1));

    return ucp_compat_wait(ucp_ep_worker(ep),
                           ucp_get_nbx(ep, buffer, length, remote_addr, rkey, &param));
}

static ucs_status_ptr_t apply(ucp_ep_h ep, ucp_atomic_op_t opcode, uint64_t value, void *result,
                              size_t width, uint64_t remote_addr, ucp_rkey_h rkey,
                              ucp_request_param_t param)
{
    uint32_t narrow = (uint32_t)value;

    param.datatype = ucp_dt_make_contig(width);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param.reply_buffer = result;
    return ucp_atomic_op_nbx(ep, opcode, width == sizeof(narrow) ? (void *)&narrow : (void *)&value,
                             1, remote_addr, rkey, &param);
}

ucs_status_t ucp_atomic_post(ucp_ep_h ep, ucp_atomic_post_op_t opcode, uint64_t value,
                             size_t op_size, uint64_t remote_addr, ucp_rkey_h rkey)
{
    static const ucp_atomic_op_t ops[] = {UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND, UCP_ATOMIC_OP_OR,
                                          UCP_ATOMIC_OP_XOR, UCP_ATOMIC_OP_LAST};
    ucs_status_t status =
        let_run(apply(ep, ops[ucs_min(opcode, UCP_ATOMIC_POST_OP_LAST)], value, NULL, op_size,
                      remote_addr, rkey, ucp_compat_send_param(0, NULL)));

    return status == UCS_INPROGRESS ? UCS_OK : status;
}

/* The fetching operations have the numbers of ucp_atomic_op_t. */
ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t opcode, uint64_t value,
                                     void *result, size_t op_size, uint64_t remote_addr,
                                     ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    return apply(ep, (ucp_atomic_op_t)opcode, value, result, op_size, remote_addr, rkey,
                 ucp_compat_send_param(0, cb));
}

static ucs_status_t fetch(ucp_ep_h ep, ucp_atomic_op_t opcode, uint64_t value, void *result,
                          size_t width, uint64_t remote_addr, ucp_rkey_h rkey)
{
    return ucp_compat_wait(ucp_ep_worker(ep),
                           apply(ep, opcode, value, result, width, remote_addr, rkey,
                                 ucp_compat_waiting_param(ucp_ep_worker(ep), 0)));
}

ucs_status_t ucp_atomic_add32(ucp_ep_h ep, uint32_t add, uint64_t remote_addr, ucp_rkey_h rkey)
{
    return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, add, sizeof(add), remote_addr, rkey);
}

ucs_status_t ucp_atomic_fadd32(ucp_ep_h ep, uint32_t add, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint32_t *result)
{
    return fetch(ep, UCP_ATOMIC_OP_ADD, add, result, sizeof(*result), remote_addr, rkey);
}

ucs_status_t ucp_atomic_swap32(ucp_ep_h ep, uint32_t swap, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint32_t *result)
{
    return fetch(ep, UCP_ATOMIC_OP_SWAP, swap, result, sizeof(*result), remote_addr, rkey);
}

ucs_status_t ucp_atomic_cswap32(ucp_ep_h ep, uint32_t compare, uint32_t swap, uint64_t remote_addr,
                                ucp_rkey_h rkey, uint32_t *result)
{
    *result = swap;
    return fetch(ep, UCP_ATOMIC_OP_CSWAP, compare, result, sizeof(*result), remote_addr, rkey);
}

ucs_status_t ucp_atomic_add64(ucp_ep_h ep, uint64_t add, uint64_t remote_addr, ucp_rkey_h rkey)
{
    return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, add, sizeof(add), remote_addr, rkey);
}

ucs_status_t ucp_atomic_fadd64(ucp_ep_h ep, uint64_t add, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint64_t *result)
{
    return fetch(ep, UCP_ATOMIC_OP_ADD, add, result, sizeof(*result), remote_addr, rkey);
}

ucs_status_t ucp_atomic_swap64(ucp_ep_h ep, uint64_t swap, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint64_t *result)
{
    return fetch(ep, UCP_ATOMIC_OP_SWAP, swap, result, sizeof(*result), remote_addr, rkey);
}

ucs_status_t ucp_atomic_cswap64(ucp_ep_h ep, uint64_t compare, uint64_t swap, uint64_t remote_addr,
                                ucp_rkey_h rkey, uint64_t *result)
{
    *result = swap;
    return fetch(ep, UCP_ATOMIC_OP_CSWAP, compare, result, sizeof(*result), remote_addr, rkey);
}
