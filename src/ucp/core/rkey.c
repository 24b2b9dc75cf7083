/* Remote keys: a header that messages need, then a section for each transport that can do more. */
#include <ucp/core/rkey.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/core/section.h>

enum { KEY_MAGIC = 0x4b54 /* "TK" */, LONGEST_KEY = 255 };

typedef struct {
    uint16_t magic;
    uint8_t version;
    uint8_t size;
    uint32_t checksum; /* of all that follows it */
    uint32_t slot;
    uint16_t rights;
    uint8_t has_device_atomics;
    uint8_t is_on_gpu;
    uint64_t context_id;
    uint64_t secret;
    uint64_t address;
    uint64_t length;
} header_t;

enum { SUMMED_FROM = offsetof(header_t, slot) };

static_assert(sizeof(header_t) == 48, "the header is part of the key format");

/*
 * A transport's section can be unpacked only on an open connection. The key and the endpoint share
 * this until then, since either may end first, and the key on any thread.
 */
typedef struct ucp_waiting_key {
    ucs_list_t link; /* in the endpoint's `rma.keys` */
    pthread_mutex_t mutex;
    ucp_rkey_h rkey; /* NULL once one of the two has let go */
    size_t length;
    char sections[];
} waiting_key_t;

ucs_status_t ucp_memh_pack(ucp_mem_h memh, const ucp_memh_pack_params_t *params, void **buffer_p,
                           size_t *buffer_size_p)
{
    ucp_context_h context = memh->context;
    bool is_on_gpu = memh->memory.type != UCS_MEMORY_TYPE_HOST;
    size_t size = sizeof(header_t);
    header_t *header;

    if (UCP_PARAM(params, UCP_MEMH_PACK_PARAM_FIELD_FLAGS, flags, 0) & UCP_MEMH_PACK_FLAG_EXPORT) {
        return ucs_refuse(UCS_ERR_UNSUPPORTED, "UCP_MEMH_PACK_FLAG_EXPORT is not supported");
    }
    header = malloc(LONGEST_KEY);
    if (header == NULL) {
        return ucs_refuse_memory("pack a key");
    }
    for (unsigned i = 0; i < context->domain_count; i++) {
        const uct_transport_t *transport = context->domains[i]->transport;
        char key[UCT_MAX_KEY];

        if (transport->key_pack != NULL && !is_on_gpu) {
            size += ucp_section_write((char *)header + size, transport,
                                      (uct_bytes_t){key, transport->key_pack(&memh->region, key)});
        }
    }
    ucp_region_export(memh);
    if (memh->has_share) {
        size += ucp_section_write((char *)header + size, uct_gpu_transports[UCT_GPU_IPC],
                                  (uct_bytes_t){&memh->share, sizeof(memh->share)});
    }
    if (memh->remote_keys.devices != 0) {
        size += ucp_section_write((char *)header + size, memh->granter,
                                  (uct_bytes_t){&memh->remote_keys, sizeof(memh->remote_keys)});
    }
    *header = (header_t){.magic = KEY_MAGIC,
                         .version = UCP_WIRE_VERSION,
                         .size = (uint8_t)size,
                         .slot = memh->slot,
                         .rights = (uint16_t)memh->rights,
                         .has_device_atomics = memh->has_device_atomics,
                         .is_on_gpu = is_on_gpu,
                         .context_id = context->id,
                         .secret = memh->secret,
                         .address = (uintptr_t)memh->region.address,
                         .length = memh->region.length};
    header->checksum = ucp_checksum((char *)header + SUMMED_FROM, size - SUMMED_FROM);
    *buffer_p = header;
    *buffer_size_p = size;
    return UCS_OK;
}

void ucp_memh_buffer_release(void *buffer, const ucp_memh_buffer_release_params_t *params)
{
    (void)params;
    free(buffer);
}

static bool read_header(const char *packed, header_t *header)
{
    if (packed == NULL) {
        return false;
    }
    memcpy(header, packed, SUMMED_FROM);
    if (header->magic != KEY_MAGIC || header->version != UCP_WIRE_VERSION ||
        header->size < sizeof(*header) ||
        header->checksum != ucp_checksum(packed + SUMMED_FROM, header->size - SUMMED_FROM)) {
        return false;
    }
    memcpy(header, packed, sizeof(*header));
    return true;
}

static void unpack_section(ucp_ep_h ep, ucp_rkey_h rkey, uct_bytes_t sections)
{
    const uct_transport_t *transport = ep->open != NULL ? ep->open->transport : NULL;
    uct_bytes_t section =
        transport != NULL ? ucp_section_find(sections, transport) : (uct_bytes_t){0};

    if (section.data == NULL || transport->key_unpack == NULL ||
        transport->key_unpack(ep->open, section, rkey->length, &rkey->key) != UCS_OK) {
        return;
    }
    rkey->transport = transport;
    /* A mapping begins a page, and a word that is aligned there must be so here. */
    if (rkey->key.mapping != NULL && rkey->address % sizeof(uint64_t) == 0) {
        rkey->stamp = (const _Atomic uint64_t *)rkey->key.mapping +
                      rkey->key.mapping_size / sizeof(uint64_t) - 1;
        rkey->mapping = rkey->key.mapping;
    }
}

/* Without memory for the wait, the key works by messages. */
void ucp_rkey_bind(ucp_ep_h ep, ucp_rkey_h rkey, uct_bytes_t sections)
{
    waiting_key_t *waiting;

    if (ep->state >= UCP_EP_OPEN) {
        unpack_section(ep, rkey, sections);
        return;
    }
    waiting = malloc(sizeof(*waiting) + sections.length);
    if (waiting != NULL) {
        *waiting = (waiting_key_t){.mutex = PTHREAD_MUTEX_INITIALIZER, rkey, sections.length};
        memcpy(waiting->sections, sections.data, sections.length);
        ucs_list_append(&ep->rma.keys, &waiting->link);
        rkey->waiting = waiting;
    }
}

/* With an endpoint, it first finishes a key that still exists. The second to let go frees. */
static void let_go(waiting_key_t *waiting, ucp_ep_h ep)
{
    ucp_rkey_h rkey;

    pthread_mutex_lock(&waiting->mutex);
    rkey = waiting->rkey;
    waiting->rkey = NULL;
    if (rkey != NULL && ep != NULL) {
        unpack_section(ep, rkey, (uct_bytes_t){waiting->sections, waiting->length});
    }
    pthread_mutex_unlock(&waiting->mutex);
    if (rkey == NULL) {
        free(waiting);
    }
}

void ucp_rkeys_settle(ucp_ep_h ep)
{
    for (ucs_list_t *link; (link = ucs_list_pop(&ep->rma.keys)) != NULL;) {
        let_go(ucs_container_of(link, waiting_key_t, link), ep);
    }
}

/* RDMA's keys need no connection, and serve whichever of rc, ud and dc the endpoint comes to use.
 */
static void unpack_remote_keys(ucp_context_h context, ucp_rkey_h rkey, uct_bytes_t sections)
{
    for (unsigned i = 0; i < context->domain_count; i++) {
        const uct_transport_t *transport = context->domains[i]->transport;
        uct_bytes_t section = ucp_section_find(sections, transport);

        if (transport->grant != NULL && section.length == sizeof(rkey->remote_keys)) {
            memcpy(&rkey->remote_keys, section.data, section.length);
        }
    }
}

ucs_status_t ucp_rkey_read(ucp_context_h context, const void *packed, ucp_rkey_h *rkey_p,
                           uct_bytes_t *sections)
{
    uct_bytes_t share;
    header_t header;
    ucp_rkey_h rkey;
    ucp_mem_h own;

    if (!read_header(packed, &header)) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "that is not a key from this version of Tagwire, or it is damaged");
    }
    rkey = malloc(sizeof(*rkey));
    if (rkey == NULL) {
        return ucs_refuse_memory("unpack a key");
    }
    *rkey = (struct ucp_rkey){header.address,
                              header.length,
                              header.rights,
                              header.slot,
                              .secret = header.secret,
                              .has_device_atomics = header.has_device_atomics,
                              .is_on_gpu = header.is_on_gpu};
    *sections = (uct_bytes_t){(const char *)packed + sizeof(header), header.size - sizeof(header)};
    unpack_remote_keys(context, rkey, *sections);
    share = ucp_section_find(*sections, uct_gpu_transports[UCT_GPU_IPC]);
    if (share.length == sizeof(*rkey->share) && (rkey->share = malloc(share.length)) != NULL) {
        memcpy(rkey->share, share.data, share.length);
    }
    own =
        header.context_id == context->id ? ucp_regions_slot(&context->regions, header.slot) : NULL;
    /* Even a key that names this context has come from a peer, so the region has the last word. */
    if (own != NULL && header.secret != 0 && own->secret == header.secret &&
        own->memory.type == UCS_MEMORY_TYPE_HOST &&
        ucp_range_contains((uintptr_t)own->region.address, own->region.length, header.address,
                           header.length)) {
        rkey->rights &= own->rights;
        rkey->mapping = (char *)(uintptr_t)header.address;
        rkey->stamp = &own->secret;
        rkey->own = own;
    }
    *rkey_p = rkey;
    return UCS_OK;
}

void ucp_rkey_destroy(ucp_rkey_h rkey)
{
    if (rkey == NULL) {
        return;
    }
    if (rkey->waiting != NULL) {
        let_go(rkey->waiting, NULL);
    }
    if (rkey->transport != NULL) {
        rkey->transport->key_release(&rkey->key);
    }
    free(rkey->share);
    free(rkey);
}

ucs_status_t ucp_rkey_refuse(ucp_rkey_h rkey, uint64_t address, size_t length, unsigned rights)
{
    if (!ucp_range_contains(rkey->address, rkey->length, address, length)) {
        return ucs_refuse(UCS_ERR_INVALID_ADDR,
                          "%zu bytes at 0x%" PRIx64 " are outside the key's %zu at 0x%" PRIx64,
                          length, address, rkey->length, rkey->address);
    }
    return ucs_refuse(UCS_ERR_REJECTED, "the region at 0x%" PRIx64 " %s", rkey->address,
                      (rkey->rights & rights) == rights ? "has been unmapped"
                      : (rights & ~rkey->rights & UCP_MEM_MAP_PROT_REMOTE_WRITE)
                          ? "was mapped without UCP_MEM_MAP_PROT_REMOTE_WRITE"
                          : "was mapped without UCP_MEM_MAP_PROT_REMOTE_READ");
}

ucs_status_t ucp_rkey_ptr(ucp_rkey_h rkey, uint64_t raddr, void **addr_p)
{
    if (rkey->mapping == NULL) {
        return UCS_ERR_UNREACHABLE;
    }
    if (!ucp_range_contains(rkey->address, rkey->length, raddr, 1)) {
        return UCS_ERR_INVALID_ADDR;
    }
    *addr_p = rkey->mapping + (raddr - rkey->address);
    return UCS_OK;
}

ucs_status_t ucp_rkey_compare(ucp_worker_h worker, ucp_rkey_h rkey1, ucp_rkey_h rkey2,
                              const ucp_rkey_compare_params_t *params, int *result)
{
    (void)worker;
    (void)params;
    if (rkey1 == NULL || rkey2 == NULL || result == NULL) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "ucp_rkey_compare needs two keys and a result");
    }
    *result = (rkey1->secret > rkey2->secret) - (rkey1->secret < rkey2->secret);
    return UCS_OK;
}
