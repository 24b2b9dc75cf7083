/* What devices need to reach a region: its registrations for RDMA, and a GPU's IPC handle. */
#include <ucp/core/region.h>

#include <ucp/core/context.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

/* Devices have no 32-bit atomics, and theirs are not atomic against a CPU's. */
static bool can_leave_atomics_to_devices(ucp_mem_h memh)
{
    ucp_context_h context = memh->context;
    bool can = memh->rights == UCP_EVERY_RIGHT && memh->memory.type == UCS_MEMORY_TYPE_HOST &&
               (context->features & (UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64)) == UCP_FEATURE_AMO64;

    for (unsigned i = 0; i < context->domain_count; i++) {
        can &= context->domains[i]->has_atomics;
    }
    return can;
}

/* The RDMA transports are siblings, so the first of their domains serves them all. */
static uct_domain_t *granting_domain(ucp_mem_h memh)
{
    ucp_context_h context = memh->context;

    for (unsigned i = 0; i < context->domain_count && memh->region.length > 0; i++) {
        if (context->domains[i]->transport->grant != NULL) {
            return context->domains[i];
        }
    }
    return NULL;
}

static unsigned place_of(ucp_mem_h memh)
{
    return memh->memory.type != UCS_MEMORY_TYPE_HOST ? UCT_IS_ON_GPU : 0;
}

static void grant(ucp_mem_h memh, uct_domain_t *domain)
{
    bool has_atomics = can_leave_atomics_to_devices(memh);
    unsigned rights = (memh->rights & UCP_MEM_MAP_PROT_REMOTE_READ ? UCT_MAY_READ : 0) |
                      (memh->rights & UCP_MEM_MAP_PROT_REMOTE_WRITE ? UCT_MAY_WRITE : 0) |
                      (has_atomics ? UCT_MAY_UPDATE : 0) | place_of(memh);

    memh->granter = domain->transport;
    memh->grant = domain->transport->grant(domain, &memh->region, rights, &memh->remote_keys);
    memh->has_device_atomics = has_atomics && memh->remote_keys.devices != 0;
}

static void share(ucp_mem_h memh)
{
    uct_process_t self = uct_this_process();
    size_t length = memh->region.length;
    ucs_reason_t reason = {"it is made of several segments"};

    memh->has_share = uct_gpu_share(&self, NULL, memh->region.address, &length, &memh->share,
                                    &reason) == UCS_OK &&
                      length == memh->region.length &&
                      uct_ticket_issue(&memh->share.ticket, &reason) == UCS_OK;
    if (!memh->has_share) {
        ucs_close(&memh->share.fd);
        ucs_diag("peers cannot map the GPU region at %p: %s", memh->region.address, reason.text);
    }
}

static void export(ucp_mem_h memh)
{
    uct_domain_t *domain = granting_domain(memh);

    memh->is_exported = true;
    memh->has_device_atomics = false;
    memh->granter = NULL;
    memh->grant = NULL;
    memh->remote_keys = (uct_remote_keys_t){0};
    memh->has_share = false;
    if (domain != NULL) {
        grant(memh, domain);
    }
    if (memh->memory.type != UCS_MEMORY_TYPE_HOST && memh->context->gpu.may_share) {
        share(memh);
    }
}

void ucp_region_export(ucp_mem_h memh)
{
    pthread_mutex_lock(&memh->context->regions.mutex);
    if (!memh->is_exported) {
        export(memh);
    }
    pthread_mutex_unlock(&memh->context->regions.mutex);
}

uct_grant_t *ucp_region_local_grant(ucp_mem_h memh)
{
    uct_domain_t *domain;

    if (memh->local_granter != NULL) {
        return memh->local_grant;
    }
    pthread_mutex_lock(&memh->context->regions.mutex);
    if (memh->local_granter == NULL && (domain = granting_domain(memh)) != NULL) {
        memh->local_grant = domain->transport->grant(domain, &memh->region, place_of(memh),
                                                     &(uct_remote_keys_t){0});
        memh->local_granter = domain->transport;
    }
    pthread_mutex_unlock(&memh->context->regions.mutex);
    return memh->local_grant;
}

static void take_back(const uct_ticket_t *ticket)
{
    enum { POLL_MICROSECONDS = 100 };
    double waiting_since = 0;

    uct_ticket_revoke(ticket);
    while (uct_ticket_is_in_use(ticket)) {
        if (ucs_wait_has_just_stalled(&waiting_since)) {
            ucs_warn("ucp_mem_unmap is waiting for a peer's GPU to finish a put or get");
        }
        usleep(POLL_MICROSECONDS);
    }
}

void ucp_region_withdraw(ucp_mem_h memh)
{
    if (memh->local_grant != NULL) {
        memh->local_granter->revoke(memh->local_grant);
    }
    if (memh->is_exported && memh->grant != NULL) {
        memh->granter->revoke(memh->grant);
    }
    if (memh->is_exported && memh->has_share) {
        /* A forked child's parent still has the region. */
        if (memh->owner == getpid()) {
            take_back(&memh->share.ticket);
        }
        ucs_close(&memh->share.fd);
    }
}
