/*
 * A worker's address: a header, then a section for each transport. It travels without its length,
 * so the header holds that, and a checksum for the damage that job launchers and users do.
 */
#ifndef UCP_WIREUP_ADDRESS_H
#define UCP_WIREUP_ADDRESS_H

#include <ucp/core/section.h>
#include <ucp/core/worker.h>

enum { UCP_MAX_ADDRESS = 1024 };

typedef enum { UCP_ADDRESS_WHOLE, UCP_ADDRESS_NETWORK, UCP_ADDRESS_LOCAL } ucp_address_scope_t;

/* Points into the address that it was read from. */
typedef struct {
    uint64_t worker_id;
    ucp_process_name_t name;
    uct_bytes_t sections;
    bool is_generous; /* its worker's budget allows the wide first credit */
} ucp_address_view_t;

/* To be freed. NULL if out of memory. */
ucp_address_t *ucp_address_create(ucp_worker_h worker, ucp_address_scope_t scope);

/* Of an address that is known to be sound. */
size_t ucp_address_length(const ucp_address_t *address);

/* Checks an address of at most `room` bytes. */
ucs_status_t ucp_address_read(const void *address, size_t room, ucp_address_view_t *view,
                              ucs_reason_t *reason);

#endif
