/* A remote key: what an origin knows of a peer's region. */
#ifndef UCP_CORE_RKEY_H
#define UCP_CORE_RKEY_H

#include <ucp/core/ep.h>

struct ucp_rkey {
    uint64_t address;
    size_t length;
    unsigned rights;
    uint32_t slot;
    uint64_t secret;
    char *mapping;                    /* the region's first byte in this process, or NULL */
    const _Atomic uint64_t *stamp;    /* with a mapping: equals the secret while the region lasts */
    const uct_transport_t *transport; /* that unpacked `key`, or NULL */
    uct_key_t key;
    uct_remote_keys_t remote_keys;
    bool has_device_atomics; /* then no CPU may apply one */
    bool is_on_gpu;
    uct_share_t *share;              /* or NULL */
    ucp_mem_h own;                   /* the region, if it is this context's */
    struct ucp_waiting_key *waiting; /* if it was unpacked before its endpoint had opened */
};

/* The first half of unpacking. `sections` points into `packed`. A failure is logged. */
ucs_status_t ucp_rkey_read(ucp_context_h context, const void *packed, ucp_rkey_h *rkey_p,
                           uct_bytes_t *sections);

/* The second half, for another context's region. It ends only once the endpoint has opened. */
void ucp_rkey_bind(ucp_ep_h ep, ucp_rkey_h rkey, uct_bytes_t sections);

/* Finishes unpacking the keys that have waited for the endpoint to open, or to end. */
void ucp_rkeys_settle(ucp_ep_h ep);

/* Around a check and a direct access: another thread's ucp_mem_unmap waits for what lies between.
 */
UCS_INLINE void ucp_rkey_pin(ucp_rkey_h rkey)
{
    if (rkey != NULL && rkey->own != NULL) {
        rkey->own->users++;
    }
}

UCS_INLINE void ucp_rkey_unpin(ucp_rkey_h rkey)
{
    if (rkey != NULL && rkey->own != NULL) {
        rkey->own->users--;
    }
}

/* Whether a key that has a mapping still has its region. */
UCS_INLINE bool ucp_rkey_is_live(ucp_rkey_h rkey)
{
    return *rkey->stamp == rkey->secret;
}

ucs_status_t ucp_rkey_refuse(ucp_rkey_h rkey, uint64_t address, size_t length, unsigned rights);

/* Checks an access against the key. A refusal is logged. */
UCS_INLINE ucs_status_t ucp_rkey_check(ucp_rkey_h rkey, uint64_t address, size_t length,
                                       unsigned rights)
{
    if (ucs_unlikely(rkey == NULL)) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "a one-sided access needs a remote key");
    }
    if (ucs_likely(ucp_range_contains(rkey->address, rkey->length, address, length) &&
                   (rkey->rights & rights) == rights &&
                   (rkey->mapping == NULL || ucp_rkey_is_live(rkey)))) {
        return UCS_OK;
    }
    return ucp_rkey_refuse(rkey, address, length, rights);
}

static inline ucp_access_t ucp_rkey_access(ucp_rkey_h rkey, uint64_t address)
{
    return (ucp_access_t){.slot = rkey->slot, .secret = rkey->secret, .address = address};
}

#endif
