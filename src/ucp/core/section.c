#include <ucp/core/section.h>

#include <assert.h>
#include <string.h>

typedef struct UCS_S_PACKED {
    uint8_t wire_id;
    uint16_t length;
} section_t;

static_assert(sizeof(section_t) == UCP_SECTION_HEADER, "it is part of the formats");

uint32_t ucp_checksum(const void *bytes, size_t length)
{
    uint32_t sum = 2166136261U;

    for (size_t i = 0; i < length; i++) {
        sum = (sum ^ ((const uint8_t *)bytes)[i]) * 16777619U;
    }
    return sum;
}

size_t ucp_section_write(void *to, const uct_transport_t *transport, uct_bytes_t bytes)
{
    section_t section = {transport->wire_id, (uint16_t)bytes.length};

    memcpy(to, &section, sizeof(section));
    memcpy((char *)to + sizeof(section), bytes.data, bytes.length);
    return sizeof(section) + bytes.length;
}

uct_bytes_t ucp_section_find(uct_bytes_t sections, const uct_transport_t *transport)
{
    section_t section;

    for (size_t at = 0; at + sizeof(section) <= sections.length; at += section.length) {
        memcpy(&section, (const char *)sections.data + at, sizeof(section));
        at += sizeof(section);
        if (section.wire_id == transport->wire_id && section.length <= sections.length - at) {
            return (uct_bytes_t){(const char *)sections.data + at, section.length};
        }
    }
    return (uct_bytes_t){NULL, 0};
}
