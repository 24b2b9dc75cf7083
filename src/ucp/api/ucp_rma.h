/*
 * One-sided access (UCP_FEATURE_RMA, AMO32 and AMO64). Operations take effect in any order until a
 * fence or a flush. An access outside the key's range is UCS_ERR_INVALID_ADDR; one beyond its
 * rights, or to a region that has been unmapped, is UCS_ERR_REJECTED.
 */
#ifndef UCP_API_UCP_RMA_H
#define UCP_API_UCP_RMA_H

#include <ucp/api/ucp_request.h>

BEGIN_C_DECLS

/* Completes when the buffer may be reused. A flush tells when the peer can see the data. */
ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param);

ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param);

typedef enum {
    UCP_ATOMIC_OP_ADD,
    UCP_ATOMIC_OP_SWAP,
    UCP_ATOMIC_OP_CSWAP, /* stores what the reply buffer holds, if the word equals the operand */
    UCP_ATOMIC_OP_AND,
    UCP_ATOMIC_OP_OR,
    UCP_ATOMIC_OP_XOR,
    UCP_ATOMIC_OP_LAST
} ucp_atomic_op_t;

/*
 * Applies the operand in `buffer` to an aligned remote word. `count` is 1, and the datatype is
 * contiguous with a size of 4 or 8. A reply buffer receives the old value; without one the
 * operand is copied, and the call is done at once.
 */
ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void *buffer,
                                   size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                                   const ucp_request_param_t *param);

END_C_DECLS

#endif
