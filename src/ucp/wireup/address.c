#include <ucp/wireup/address.h>

#include <stdlib.h>
#include <string.h>
#include <ucp/core/wire.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

enum { ADDRESS_MAGIC = 0x5754 /* "TW" */ };

typedef struct {
    uint16_t magic;
    uint16_t version;
    uint16_t length;
    uint16_t inverted_length; /* so that a damaged length is not followed */
    uint32_t checksum;        /* of all that follows it */
    uint32_t is_generous;
    uint64_t worker_id;
    ucp_process_name_t name;
} header_t;

enum { PREAMBLE = offsetof(header_t, checksum), SUMMED_FROM = offsetof(header_t, is_generous) };

static_assert(sizeof(header_t) == 56, "the header is part of the address format");

static bool is_in_scope(const uct_transport_t *transport, ucp_address_scope_t scope)
{
    if (scope == UCP_ADDRESS_LOCAL) {
        return transport->is_local && !transport->is_loopback;
    }
    return scope == UCP_ADDRESS_WHOLE || !transport->is_local;
}

ucp_address_t *ucp_address_create(ucp_worker_h worker, ucp_address_scope_t scope)
{
    header_t *header =
        malloc(sizeof(*header) + UCT_MAX_TRANSPORTS * (UCP_SECTION_HEADER + UCT_MAX_ADDRESS));
    size_t length = sizeof(*header);

    if (header == NULL) {
        ucs_error("cannot give a worker's address: " UCS_OUT_OF_MEMORY);
        return NULL;
    }
    for (unsigned i = 0; i < worker->lane_count; i++) {
        const uct_iface_t *iface = worker->lanes[i].iface;

        if (worker->lanes[i].carries_data && iface->params.sibling == NULL &&
            is_in_scope(iface->transport, scope)) {
            length += ucp_section_write((char *)header + length, iface->transport,
                                        (uct_bytes_t){iface->address, iface->address_length});
        }
    }
    *header = (header_t){ADDRESS_MAGIC,
                         UCP_WIRE_VERSION,
                         (uint16_t)length,
                         (uint16_t)~length,
                         0,
                         ucp_budget_is_generous(&worker->budget),
                         worker->id,
                         ucp_process_name()};
    header->checksum = ucp_checksum((char *)header + SUMMED_FROM, length - SUMMED_FROM);
    return (ucp_address_t *)header;
}

size_t ucp_address_length(const ucp_address_t *address)
{
    header_t header;

    memcpy(&header, address, PREAMBLE);
    return header.length;
}

ucs_status_t ucp_address_read(const void *address, size_t room, ucp_address_view_t *view,
                              ucs_reason_t *reason)
{
    header_t header = {0};

    if (address != NULL && room >= sizeof(header)) {
        memcpy(&header, address, PREAMBLE);
    }
    if (header.magic != ADDRESS_MAGIC) {
        return ucs_fail(reason, UCS_ERR_INVALID_ADDR,
                        "that is not the address of a Tagwire worker; both ends must run Tagwire");
    }
    if (header.version != UCP_WIRE_VERSION) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE,
                        "the peer has version %u of the wire format, and this library %d",
                        header.version, UCP_WIRE_VERSION);
    }
    if ((header.length ^ header.inverted_length) == UINT16_MAX && header.length <= room &&
        header.length >= sizeof(header)) {
        memcpy(&header, address, sizeof(header));
        if (header.checksum ==
            ucp_checksum((const char *)address + SUMMED_FROM, header.length - SUMMED_FROM)) {
            *view = (ucp_address_view_t){
                header.worker_id,
                header.name,
                {(const char *)address + sizeof(header), header.length - sizeof(header)},
                header.is_generous};
            view->name.text[sizeof(view->name.text) - 1] = '\0';
            return UCS_OK;
        }
    }
    return ucs_fail(reason, UCS_ERR_INVALID_ADDR,
                    "the worker address is damaged or cut short; pass all of its bytes unchanged");
}

void ucp_worker_release_address(ucp_worker_h worker, ucp_address_t *address)
{
    (void)worker;
    free(address);
}

ucs_status_t ucp_worker_address_query(ucp_address_t *address, ucp_worker_address_attr_t *attr)
{
    ucp_address_view_t view;
    ucs_reason_t reason;
    ucs_status_t status = ucp_address_read(address, UCP_MAX_ADDRESS, &view, &reason);

    if (status != UCS_OK) {
        return ucs_refuse(status, "ucp_worker_address_query: %s", reason.text);
    }
    if (attr->field_mask & UCP_WORKER_ADDRESS_ATTR_FIELD_UID) {
        attr->worker_uid = view.worker_id;
    }
    return UCS_OK;
}
