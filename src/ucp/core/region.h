/*
 * A context's mapped regions. Workers look them up for peers with no lock: a slot is never freed,
 * its secret says whether it is live, and unmapping waits for its users.
 */
#ifndef UCP_CORE_REGION_H
#define UCP_CORE_REGION_H

#include <pthread.h>
#include <stdatomic.h>
#include <ucp/api/ucp.h>
#include <ucs/memory/rcache.h>
#include <uct/gpu.h>

enum { UCP_REGIONS_PER_PAGE = 256, UCP_REGION_PAGES = 4096, UCP_RECALLED_REGIONS = 16 };

#define UCP_EVERY_RIGHT (UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_REMOTE_WRITE)

struct ucp_mem {
    _Atomic uint64_t secret; /* 0 while the slot is free */
    _Atomic unsigned users;
    unsigned rights;
    uint32_t slot;
    pid_t owner; /* the process that mapped it */
    uct_region_t region;
    uct_memory_t memory;
    bool is_gpu_allocation; /* ours, to free */
    bool is_exported;       /* from here to `share`: set when its key is first packed */
    bool has_device_atomics;
    const uct_transport_t *granter;
    uct_grant_t *grant;
    uct_remote_keys_t remote_keys;
    bool has_share;
    uct_share_t share;
    _Atomic(const uct_transport_t *) local_granter; /* set when a transfer first names the region */
    uct_grant_t *local_grant;
    ucs_declared_t declared; /* for transfers that give only an address in the region */
    ucp_context_h context;
    ucp_mem_h next_free;
};

typedef struct {
    pthread_mutex_t mutex; /* for mapping and unmapping */
    ucp_mem_h first_free;
    unsigned page_count;
    _Atomic unsigned recalled_count; /* ever */
    ucp_mem_h recalled[UCP_RECALLED_REGIONS];
    _Atomic(ucp_mem_h) pages[UCP_REGION_PAGES];
} ucp_regions_t;

void ucp_regions_init(ucp_regions_t *regions);
void ucp_regions_cleanup(ucp_regions_t *regions);

/* Fills in `region` and `memory`, given the context. After a failure it still needs releasing. */
ucs_status_t ucp_region_obtain_memory(const ucp_mem_map_params_t *params, struct ucp_mem *wanted,
                                      ucs_reason_t *reason);
void ucp_region_release_memory(ucp_mem_h memh);

/* Once: registers the region with the context's RDMA devices, and gets a GPU's share of it. */
void ucp_region_export(ucp_mem_h memh);
/*
 * A grant for the program's own transfers, or NULL. These may hold it past the unmap, so it is not
 * the one that peers have keys to.
 */
uct_grant_t *ucp_region_local_grant(ucp_mem_h memh);
void ucp_region_withdraw(ucp_mem_h memh);

/* What memory that is, if a recent region has it. */
bool ucp_regions_recall(ucp_regions_t *regions, const void *address, size_t length,
                        uct_memory_t *memory);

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
