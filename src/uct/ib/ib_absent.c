/* In a build without the verbs headers, the RDMA transports only say so. */
#include <uct/ib/ib_settings.h>

static ucs_status_t refuse(const ucs_config_t *config, uct_domain_t **domain, ucs_reason_t *reason)
{
    (void)config;
    (void)domain;
    return ucs_fail(reason, UCS_ERR_NO_DEVICE,
                    "this library was built without RDMA, which needs the headers of rdma-core "
                    "(libibverbs-dev and librdmacm-dev on Debian)");
}

const uct_transport_t uct_rc_transport = {RC_IDENTITY, .domain_open = refuse};
const uct_transport_t uct_dc_transport = {DC_IDENTITY, .domain_open = refuse};
const uct_transport_t uct_ud_transport = {UD_IDENTITY, .domain_open = refuse};
const uct_transport_t uct_rdmacm_transport = {RDMACM_IDENTITY, .domain_open = refuse};
