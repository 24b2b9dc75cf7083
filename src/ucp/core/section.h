/* What addresses and keys are made of: a section for each transport, under a checksum. */
#ifndef UCP_CORE_SECTION_H
#define UCP_CORE_SECTION_H

#include <uct/uct.h>

enum { UCP_SECTION_HEADER = 3 };

/* Writes the transport's wire id, a length and the bytes, and returns how long all that is. */
size_t ucp_section_write(void *to, const uct_transport_t *transport, uct_bytes_t bytes);

/* Its data is NULL if there is none for this transport. */
uct_bytes_t ucp_section_find(uct_bytes_t sections, const uct_transport_t *transport);

/* FNV-1a. */
uint32_t ucp_checksum(const void *bytes, size_t length);

#endif
