/* Creates a context, which opens each transport that the settings allow, and destroys it. */
#include <ucp/engine/engine.h>

#include <stdlib.h>
#include <ucp/api/ucpx.h>
#include <ucp/core/nvtx.h>
#include <ucp/engine/select.h>
#include <ucs/sys/run_mark.h>
#include <ucs/sys/sys.h>
#include <uct/network.h>

/* UCP 1.23 adds no function to 1.22. */
#define NEWEST_KNOWN_MINOR 23
#define LONGEST_REQUEST_AREA UCS_MIB
#define NEEDS_TRUST "it cannot encrypt, so with UCX_SECRET_FILE it needs UCX_TRUSTED_FABRIC=y"

/* The first domain of this transport or of a sibling; NULL if there is none. */
static uct_domain_t *find_sibling(ucp_context_h context, const uct_transport_t *transport)
{
    for (unsigned i = 0; i < context->domain_count; i++) {
        if (context->domains[i]->transport->wire_id == transport->wire_id) {
            return context->domains[i];
        }
    }
    return NULL;
}

static ucs_status_t open_domains(ucp_context_h context)
{
    const char *selection = uct_report_absent_transports(&context->config);
    ucs_reason_t passed_over = {""};
    ucs_reason_t unselected = {""};
    ucs_status_t status = UCS_OK;

    for (size_t i = 0; uct_transports[i] != NULL; i++) {
        const uct_transport_t *transport = uct_transports[i];
        uct_domain_t **domain = &context->domains[context->domain_count];
        ucs_reason_t reason;

        if (transport->only_introduces) {
            continue;
        }
        *domain = find_sibling(context, transport);
        if (uct_transport_allowance(transport, &context->config) == UCT_EXCLUDED) {
            ucs_reason_add(&unselected, "%s is not selected", transport->name);
            continue;
        }
        if (context->security.has_shared_secret &&
            !uct_is_confidential(transport, &context->security)) {
            ucs_diag("%s is unavailable: " NEEDS_TRUST, transport->name);
            ucs_reason_add(&passed_over, "%s is unavailable (" NEEDS_TRUST ")", transport->name);
            continue;
        }
        status = transport->domain_open(&context->config, domain, &reason);
        if (status == UCS_OK) {
            context->domain_count++;
        } else {
            ucs_log(ucs_is_shortage(status) ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DIAG,
                    "%s is unavailable: %s", transport->name, reason.text);
            ucs_reason_add(&passed_over, "%s is unavailable (%s)", transport->name, reason.text);
        }
    }
    if (ucs_is_shortage(status)) {
        return ucs_refuse(status, "cannot create a context without its slowest transport");
    }
    if (context->domain_count == 0) {
        ucs_reason_add(&passed_over, "%s", unselected.text);
        return ucs_refuse(UCS_ERR_NO_DEVICE, "UCX_TLS=%s leaves no transport: %s", selection,
                          passed_over.text);
    }
    return UCS_OK;
}

/* Workers try the transports in the order of their domains. */
static void order_for_job(ucp_context_h context, size_t peers)
{
    for (unsigned i = 1; i < context->domain_count; i++) {
        uct_domain_t *domain = context->domains[i];
        const uct_transport_t *transport = domain->transport;

        if (transport->preferred_from != 0 && peers >= transport->preferred_from &&
            context->domains[i - 1]->transport->wire_id == transport->wire_id) {
            context->domains[i] = context->domains[i - 1];
            context->domains[i - 1] = domain;
        }
    }
}

static ucs_status_t adopt_config(ucp_context_h context, const ucp_config_t *given)
{
    ucp_config_t *read = NULL;
    ucs_status_t status = given != NULL ? UCS_OK : ucp_config_read(NULL, NULL, &read);

    if (status == UCS_OK) {
        status = ucs_config_copy(&context->config, &(given != NULL ? given : read)->values);
    }
    ucp_config_release(read);
    return status == UCS_OK ? ucs_config_apply_to_log(&context->config) : status;
}

static ucs_status_t load_named_driver(const ucs_config_t *config)
{
    const char *folder = uct_gpu_driver_folder(config);
    ucs_reason_t reason;

    return *folder == '\0' || uct_gpu_load(folder, &reason) == UCS_OK
               ? UCS_OK
               : ucs_refuse(UCS_ERR_NO_DEVICE, "UCX_CUDA_PATH=%s: %s", folder, reason.text);
}

static ucs_status_t check_params(const ucp_params_t *params)
{
    if (params == NULL || UCP_PARAM(params, UCP_PARAM_FIELD_FEATURES, features, 0) == 0) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "ucp_init needs at least one feature in "
                                                 "ucp_params_t::features, and its field_mask bit");
    }
    if (params->features & UCP_FEATURE_EXPORTED_MEMH) {
        return ucs_refuse(UCS_ERR_UNSUPPORTED, "UCP_FEATURE_EXPORTED_MEMH is not supported");
    }
    if (UCP_PARAM(params, UCP_PARAM_FIELD_REQUEST_SIZE, request_size, 0) > LONGEST_REQUEST_AREA) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "ucp_params_t::request_size is over %zu bytes",
                          LONGEST_REQUEST_AREA);
    }
    return UCS_OK;
}

ucs_status_t ucp_init_version(unsigned api_major_version, unsigned api_minor_version,
                              const ucp_params_t *params, const ucp_config_t *config,
                              ucp_context_h *context_p)
{
    ucs_status_t status = check_params(params);
    uint64_t range = 0;
    ucp_context_h context;

    ucs_run_mark_remove();
    if (status != UCS_OK) {
        return status;
    }
    context = calloc(1, sizeof(*context));
    if (context == NULL) {
        return ucs_refuse_memory("create a context");
    }
    context->features = params->features;
    context->id = ucs_random();
    context->request_size = UCP_PARAM(params, UCP_PARAM_FIELD_REQUEST_SIZE, request_size, 0);
    context->request_init = UCP_PARAM(params, UCP_PARAM_FIELD_REQUEST_INIT, request_init, NULL);
    context->request_cleanup =
        UCP_PARAM(params, UCP_PARAM_FIELD_REQUEST_CLEANUP, request_cleanup, NULL);
    ucp_set_name(context->name, UCP_PARAM(params, UCP_PARAM_FIELD_NAME, name, NULL), context);
    ucp_regions_init(&context->regions);
    status = adopt_config(context, config);
    if (status == UCS_OK) {
        context->nvtx_groups = ucp_nvtx_groups(&context->config);
        context->shows_paths = ucp_paths_are_shown(&context->config);
        range = ucp_nvtx_start(context, UCP_NVTX_INIT, "ucp_init");
        status = load_named_driver(&context->config);
    }
    if (status == UCS_OK) {
        status = uct_security_read(&context->config, &context->security);
    }
    if (status == UCS_OK) {
        context->gpu = uct_gpu_options_read(&context->config);
        uct_gpu_load_if_needed(&context->gpu);
        uct_report_absent_devices(&context->config);
        status = open_domains(context);
        order_for_job(context,
                      UCP_PARAM(params, UCP_PARAM_FIELD_ESTIMATED_NUM_EPS, estimated_num_eps, 0));
    }
    ucp_nvtx_end(range);
    if (status != UCS_OK) {
        ucp_cleanup(context);
        return status;
    }
    if (api_major_version != UCP_API_MAJOR || api_minor_version > NEWEST_KNOWN_MINOR) {
        ucs_warn("this program was built for UCP %u.%u, and the library implements %s",
                 api_major_version, api_minor_version, ucp_get_version_string());
    }
    ucs_debug("created context %s (Tagwire %s)", context->name, ucpx_get_version_string());
    *context_p = context;
    return UCS_OK;
}

void ucp_cleanup(ucp_context_h context)
{
    ucp_regions_cleanup(&context->regions);
    for (unsigned i = 0; i < context->domain_count; i++) {
        if (context->domains[i]->transport->domain_close != NULL) {
            context->domains[i]->transport->domain_close(context->domains[i]);
        }
    }
    ucs_config_cleanup(&context->config);
    free(context);
}
