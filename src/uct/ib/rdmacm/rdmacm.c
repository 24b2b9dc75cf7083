/* rdmacm as a transport: its library, and an interface that borrows the hub of rc, dc or ud. */
#include <uct/ib/rdmacm/rdmacm.h>

#include <stdlib.h>

#define SYMBOL(name) UCS_LIBRARY_SYMBOL(rdmacm, name)

rdmacm_calls_t rdmacm;

static ucs_status_t load(ucs_reason_t *reason)
{
    static const ucs_symbol_t symbols[] = {RDMACM(SYMBOL){0}};
    static ucs_library_t library = {"librdmacm.so.1", .symbols = symbols};

    return ucs_library_load(&library, reason);
}

static ucs_status_t cm_domain_open(const ucs_config_t *config, uct_domain_t **domain,
                                   ucs_reason_t *reason)
{
    ucs_status_t status = uct_ud_transport.domain_open(config, domain, reason);

    if (status == UCS_OK && (status = load(reason)) != UCS_OK) {
        ib_domain_close(*domain);
        *domain = NULL;
    }
    return status;
}

static ucs_status_t cm_open(uct_domain_t *domain, const uct_iface_params_t *params,
                            uct_iface_t **iface_p, ucs_reason_t *reason)
{
    rdmacm_iface_t *iface;

    (void)domain;
    if (params->sibling == NULL) {
        return ucs_fail(reason, UCS_ERR_UNSUPPORTED, "it needs rc, dc or ud in use");
    }
    if (load(reason) != UCS_OK) {
        return UCS_ERR_UNSUPPORTED;
    }
    iface = malloc(sizeof(*iface));
    if (iface == NULL) {
        return ucs_fail_memory(reason);
    }
    *iface = (rdmacm_iface_t){{&uct_rdmacm_transport, .params = *params},
                              ib_iface_of(params->sibling)->hub};
    *iface_p = &iface->base;
    return UCS_OK;
}

static void cm_close(uct_iface_t *iface)
{
    free(ucs_container_of(iface, rdmacm_iface_t, base));
}

static bool cm_arm(uct_iface_t *iface)
{
    (void)iface;
    return true;
}

const uct_transport_t uct_rdmacm_transport = {
    RDMACM_IDENTITY,
    .domain_open = cm_domain_open,
    .domain_close = ib_domain_close,
    .open = cm_open,
    .close = cm_close,
    .arm = cm_arm,
    .disconnect = rdmacm_disconnect,
    .listen = rdmacm_listen,
    .unlisten = rdmacm_unlisten,
    .dial = rdmacm_dial,
    .reject = rdmacm_reject,
    .sockaddrs = rdmacm_sockaddrs,
};
