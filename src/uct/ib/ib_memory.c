/*
 * The caller's memory, registered for one transfer, or granted for as long as it is mapped.
 * Cached registrations give peers no rights. A peer gets the key of a window
 * instead or, where there can be none, of a registration that ends with the transfer.
 */
#include <uct/ib/ib_port.h>

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

struct uct_grant {
    pid_t owner;
    _Atomic unsigned references; /* its region's, and one for each registration that uses it */
    struct ibv_mr *regions[UCT_MAX_DEVICES];
    unsigned access[UCT_MAX_DEVICES];
};

struct ibv_mr *ib_register(ib_port_t *port, uintptr_t start, size_t length, unsigned access)
{
    struct ibv_mr *region = verbs.ibv_reg_mr_iova2(port->pd, (void *)start, length, start, access);

    if (region != NULL || errno != ENOMEM) {
        return region;
    }
    for (unsigned i = 0; i < port->all->count; i++) {
        ucs_rcache_purge(&port->all->ports[i].cache);
    }
    return verbs.ibv_reg_mr_iova2(port->pd, (void *)start, length, start, access);
}

/* A page that is pinned only for reading might be swapped for a copy by the next write to it. */
static void *pin(ucs_rcache_t *cache, ucs_range_t pages, unsigned rights)
{
    ib_port_t *port = ucs_container_of(cache, ib_port_t, cache);
    size_t length = pages.end - pages.start;
    struct ibv_mr *region;

    rights |= ib_ordering_of(port);
    region = ib_register(port, pages.start, length, rights | IBV_ACCESS_LOCAL_WRITE);
    return region != NULL || errno != EFAULT || (rights & IBV_ACCESS_LOCAL_WRITE)
               ? region
               : ib_register(port, pages.start, length, rights);
}

static void unpin(void *region)
{
    verbs.ibv_dereg_mr(region);
}

ucs_status_t ib_cache_init(ib_port_t *port, const ucs_config_t *config, ucs_reason_t *reason)
{
    port->cache.pin = pin;
    port->cache.unpin = unpin;
    port->cache.write_rights = IBV_ACCESS_LOCAL_WRITE;
    ib_gpu_init(port);
    return ucs_rcache_init(&port->cache, config, reason);
}

static void report_refusal(ib_port_t *port, size_t length)
{
    bool lacks_support = errno == EOPNOTSUPP;
    ucs_reason_t reason;

    ib_fail_errno(&reason, port->name, "registering it");
    ucs_log(atomic_exchange(&port->has_warned_of_pinning, true) ? UCS_LOG_LEVEL_DIAG
                                                                : UCS_LOG_LEVEL_WARN,
            "a buffer of %zu bytes takes a slower way: %s%s", length, reason.text,
            lacks_support ? "; does the device need UCX_IB_PCI_RELAXED_ORDERING=y?" : "");
}

/* With these rights, one registration serves a buffer's sends and its receives. */
static unsigned every_local_right(const ib_port_t *port)
{
    return IBV_ACCESS_LOCAL_WRITE | (port->windows.are_usable ? IBV_ACCESS_MW_BIND : 0);
}

uct_registration_t *ib_registration_create(uct_grant_t *grant)
{
    uct_registration_t *registration = calloc(1, sizeof(*registration));

    if (registration != NULL && grant != NULL) {
        registration->grant = grant;
        grant->references++;
    }
    return registration;
}

static struct ibv_mr *find_region(uct_registration_t *registration, ib_port_t *port,
                                  const void *address, size_t length, unsigned access,
                                  bool is_on_gpu)
{
    const uct_grant_t *grant = registration->grant;
    ucs_rcache_entry_t **entry = &registration->entries[port->index];

    if (grant != NULL && grant->regions[port->index] != NULL &&
        (grant->access[port->index] & access) == access) {
        return grant->regions[port->index];
    }
    if (is_on_gpu) {
        return ib_gpu_get(port, address, length, access, &registration->gpu_entries[port->index]);
    }
    if (*entry == NULL) {
        access |= access & IBV_ACCESS_LOCAL_WRITE ? every_local_right(port) : 0;
        *entry = ucs_rcache_get(&port->cache, address, length, access);
    }
    return *entry != NULL ? (*entry)->handle : NULL;
}

struct ibv_mr *ib_registration_add(uct_registration_t *registration, ib_port_t *port,
                                   const void *address, size_t length, unsigned access,
                                   bool is_on_gpu)
{
    struct ibv_mr *region = find_region(registration, port, address, length, access, is_on_gpu);

    if (region == NULL && !is_on_gpu) {
        report_refusal(port, length);
    }
    return region;
}

/* Verbs allows no window on a dma-buf, nor on memory that cannot be written. */
bool ib_registration_expose(uct_registration_t *registration, ib_port_t *port, const void *address,
                            size_t length, unsigned access, bool is_on_gpu, uint32_t *key)
{
    struct ibv_mw_bind_info part = {NULL, (uintptr_t)address, length,
                                    access & ~IBV_ACCESS_LOCAL_WRITE};
    ib_window_t **window = &registration->windows[port->index];
    struct ibv_mr *region;

    if (!is_on_gpu && port->windows.are_usable) {
        part.mr = find_region(registration, port, address, length, every_local_right(port), false);
    }
    if (part.mr != NULL && (*window = ib_window_open(port, part)) != NULL) {
        *key = (*window)->handle->rkey;
        return true;
    }
    if (!port->all->options.revokes_keys) {
        region = ib_registration_add(registration, port, address, length, access, is_on_gpu);
    } else if (is_on_gpu) {
        region = registration->uncached[port->index] =
            ib_gpu_register(port, address, length, access | ib_ordering_of(port));
    } else {
        region = pin(&port->cache, (ucs_range_t){part.addr, part.addr + length}, access);
        registration->uncached[port->index] = region;
        if (region == NULL) {
            report_refusal(port, length);
        }
    }
    *key = region != NULL ? region->rkey : 0;
    return region != NULL;
}

void ib_registration_release(uct_registration_t *registration, bool may_keep)
{
    for (unsigned i = 0; i < UCT_MAX_DEVICES; i++) {
        if (registration->windows[i] != NULL) {
            ib_window_close(registration->windows[i]);
        }
        if (registration->uncached[i] != NULL) {
            unpin(registration->uncached[i]);
        }
        if (registration->entries[i] != NULL) {
            ucs_rcache_put(registration->entries[i], may_keep);
        }
        if (registration->gpu_entries[i] != NULL) {
            ib_gpu_put(registration->gpu_entries[i], may_keep);
        }
    }
    if (registration->grant != NULL) {
        ib_revoke(registration->grant);
    }
    free(registration);
}

/* Memory that cannot be written takes no local rights. */
static struct ibv_mr *grant_host_memory(ib_port_t *port, const uct_region_t *region,
                                        unsigned *access)
{
    uintptr_t start = (uintptr_t)region->address;
    struct ibv_mr *granted =
        ib_register(port, start, region->length, *access | every_local_right(port));

    if (granted != NULL) {
        *access |= every_local_right(port);
    } else if (errno != EFAULT ||
               (granted = ib_register(port, start, region->length, *access)) == NULL) {
        report_refusal(port, region->length);
    }
    return granted;
}

uct_grant_t *ib_grant(uct_domain_t *domain, const uct_region_t *region, unsigned rights,
                      uct_remote_keys_t *remote_keys)
{
    ib_ports_t *all = ib_ports_of(domain);
    uct_grant_t *grant = calloc(1, sizeof(*grant));
    unsigned access =
        (rights & UCT_MAY_READ ? IBV_ACCESS_REMOTE_READ : 0) |
        (rights & UCT_MAY_WRITE ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0) |
        (rights & UCT_MAY_UPDATE ? IBV_ACCESS_REMOTE_ATOMIC : 0) |
        (rights == UCT_IS_ON_GPU ? IBV_ACCESS_LOCAL_WRITE : 0) |
        (all->options.relaxed_ordering == UCS_CHOICE_YES ? IBV_ACCESS_RELAXED_ORDERING : 0);

    for (unsigned i = 0; grant != NULL && i < all->count; i++) {
        ib_port_t *port = &all->ports[i];

        grant->owner = all->owner;
        grant->references = 1;
        grant->access[i] = access | (access & IB_PEER_ACCESS ? 0 : ib_ordering_of(port));
        grant->regions[i] =
            rights & UCT_IS_ON_GPU
                ? ib_gpu_register(port, region->address, region->length, grant->access[i])
                : grant_host_memory(port, region, &grant->access[i]);
        if (grant->regions[i] != NULL) {
            remote_keys->devices |= 1U << i;
            remote_keys->keys[i] = grant->regions[i]->rkey;
        }
    }
    return grant;
}

void ib_revoke(uct_grant_t *grant)
{
    if (--grant->references > 0) {
        return;
    }
    for (unsigned i = 0; i < UCT_MAX_DEVICES; i++) {
        if (grant->regions[i] != NULL && grant->owner == getpid()) {
            verbs.ibv_dereg_mr(grant->regions[i]);
        }
    }
    free(grant);
}
