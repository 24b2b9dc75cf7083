/*
 * A context's mapped regions. Workers look them up for peers with no lock: a slot is never freed,
 * its secret says whether it is live, and unmapping waits for its users.
 */
#ifndef UCP_RMA_REGION_H
#define UCP_RMA_REGION_H

#include <pthread.h>
#include <stdatomic.h>
#include <ucp/api/ucp.h>
#include <uct/uct.h>

enum { UCP_REGIONS_PER_PAGE = 256, UCP_REGION_PAGES = 4096 };

struct ucp_mem {
    _Atomic uint64_t secret; /* 0 while the slot is free */
    _Atomic unsigned users;
    unsigned rights;
    uint32_t slot;
    uct_region_t region;
    bool is_granted; /* these five: set when its key is first packed */
    bool has_device_atomics;
    const uct_transport_t *granter;
    uct_grant_t *grant;
    uct_pass_t pass;
    ucp_context_h context;
    ucp_mem_h next_free;
};

typedef struct {
    pthread_mutex_t mutex; /* for mapping and unmapping */
    pid_t owner;
    ucp_mem_h first_free;
    unsigned page_count;
    _Atomic(ucp_mem_h) pages[UCP_REGION_PAGES];
} ucp_regions_t;

void ucp_regions_init(ucp_regions_t *regions);
void ucp_regions_cleanup(ucp_regions_t *regions);

/* Registers the region with the context's RDMA devices, if it has any, once. */
void ucp_region_grant(ucp_mem_h memh);

/* NULL if there has never been such a slot. */
static inline ucp_mem_h ucp_regions_slot(ucp_regions_t *regions, uint32_t slot)
{
    ucp_mem_h page = slot / UCP_REGIONS_PER_PAGE < UCP_REGION_PAGES
                         ? atomic_load(&regions->pages[slot / UCP_REGIONS_PER_PAGE])
                         : NULL;

    return page != NULL ? &page[slot % UCP_REGIONS_PER_PAGE] : NULL;
}

static inline bool ucp_range_contains(uint64_t start, size_t size, uint64_t address, size_t length)
{
    return address >= start && length <= size && address - start <= size - length;
}

#endif
