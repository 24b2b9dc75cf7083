/* The caller's memory, registered for one transfer, or granted for as long as it is mapped. */
#include <uct/ib/ib_port.h>

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

struct uct_grant {
    pid_t owner;
    struct ibv_mr *regions[UCT_MAX_DEVICES];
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
    pthread_mutex_init(&port->gpu_mutex, NULL);
    ucs_list_init(&port->gpu_entries);
    return ucs_rcache_init(&port->cache, config, reason);
}

static void report_refusal(ib_port_t *port, size_t length)
{
    ucs_reason_t reason;

    ib_fail_errno(&reason, port->name, "registering it");
    ucs_log(atomic_exchange(&port->has_warned_of_pinning, true) ? UCS_LOG_LEVEL_DIAG
                                                                : UCS_LOG_LEVEL_WARN,
            "a buffer of %zu bytes takes a slower way: %s", length, reason.text);
}

struct ibv_mr *ib_registration_add(uct_registration_t *registration, ib_port_t *port,
                                   const void *address, size_t length, unsigned access,
                                   bool is_on_gpu)
{
    ucs_rcache_entry_t **entry = &registration->entries[port->index];

    if (is_on_gpu) {
        return ib_gpu_get(port, address, length, &registration->gpu_entries[port->index]);
    }
    if (*entry == NULL &&
        (*entry = ucs_rcache_get(&port->cache, address, length, access)) == NULL) {
        report_refusal(port, length);
        return NULL;
    }
    return (*entry)->handle;
}

void ib_registration_release(uct_registration_t *registration, bool may_keep)
{
    for (unsigned i = 0; i < UCT_MAX_DEVICES; i++) {
        if (registration->entries[i] != NULL) {
            ucs_rcache_put(registration->entries[i], may_keep);
        }
        if (registration->gpu_entries[i] != NULL) {
            ib_gpu_put(registration->gpu_entries[i], may_keep);
        }
    }
    free(registration);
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
        (all->options.relaxed_ordering == UCS_CHOICE_YES ? IBV_ACCESS_RELAXED_ORDERING : 0);

    for (unsigned i = 0; grant != NULL && i < all->count; i++) {
        ib_port_t *port = &all->ports[i];

        grant->owner = all->owner;
        if (rights & UCT_IS_ON_GPU) {
            grant->regions[i] = ib_gpu_register(port, region->address, region->length, access);
        } else if ((grant->regions[i] = ib_register(port, (uintptr_t)region->address,
                                                    region->length, access)) == NULL) {
            report_refusal(port, region->length);
        }
        if (grant->regions[i] != NULL) {
            remote_keys->devices |= 1U << i;
            remote_keys->keys[i] = grant->regions[i]->rkey;
        }
    }
    return grant;
}

void ib_revoke(uct_grant_t *grant)
{
    for (unsigned i = 0; i < UCT_MAX_DEVICES; i++) {
        if (grant->regions[i] != NULL && grant->owner == getpid()) {
            verbs.ibv_dereg_mr(grant->regions[i]);
        }
    }
    free(grant);
}
