#include <ucp/core/context.h>

#include <stdlib.h>
#include <ucp/api/ucpx.h>
#include <ucp/core/request.h>
#include <ucp/diag/nvtx.h>
#include <ucs/sys/sys.h>

#define UNSUPPORTED_FEATURES (UCP_FEATURE_EXPORTED_MEMH | UCP_FEATURE_DEVICE)
#define LONGEST_REQUEST_AREA UCS_MIB

#define TEXT_OF(number) #number
#define VERSION_TEXT(major, minor) TEXT_OF(major) "." TEXT_OF(minor) ".0"

ucs_status_t ucp_context_refuse(uint64_t feature, const char *call)
{
    static const char *const names[] = {"TAG", "RMA", "AMO32", "AMO64", "WAKEUP", "STREAM", "AM"};

    return ucs_refuse(UCS_ERR_INVALID_PARAM, "%s needs UCP_FEATURE_%s in ucp_params_t::features",
                      call, names[__builtin_ctzll(feature)]);
}

void ucp_set_name(char name[UCP_ENTITY_NAME_MAX], const char *given, const void *object)
{
    if (given != NULL) {
        snprintf(name, UCP_ENTITY_NAME_MAX, "%s", given);
    } else {
        snprintf(name, UCP_ENTITY_NAME_MAX, "%p", object);
    }
}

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
    if (params->features & UNSUPPORTED_FEATURES) {
        return ucs_refuse(UCS_ERR_UNSUPPORTED,
                          "UCP_FEATURE_EXPORTED_MEMH and UCP_FEATURE_DEVICE are not supported");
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
        range = ucp_nvtx_start(context, UCP_NVTX_INIT, "ucp_init");
        status = load_named_driver(&context->config);
    }
    if (status == UCS_OK) {
        context->gpu = uct_gpu_options_read(&context->config);
        status = open_domains(context);
    }
    ucp_nvtx_end(range);
    if (status != UCS_OK) {
        ucp_cleanup(context);
        return status;
    }
    if (api_major_version != UCP_API_MAJOR || api_minor_version > UCP_API_MINOR) {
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

ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t *attr)
{
    if (attr->field_mask & UCP_ATTR_FIELD_REQUEST_SIZE) {
        attr->request_size = sizeof(ucp_request_t);
    }
    if (attr->field_mask & UCP_ATTR_FIELD_THREAD_MODE) {
        attr->thread_mode = UCS_THREAD_MODE_MULTI;
    }
    if (attr->field_mask & UCP_ATTR_FIELD_MEMORY_TYPES) {
        attr->memory_types =
            UCS_BIT(UCS_MEMORY_TYPE_HOST) |
            (context->gpu.may_copy && uct_gpu_may_be_used()
                 ? UCS_BIT(UCS_MEMORY_TYPE_CUDA) | UCS_BIT(UCS_MEMORY_TYPE_CUDA_MANAGED)
                 : 0);
    }
    if (attr->field_mask & UCP_ATTR_FIELD_NAME) {
        ucp_set_name(attr->name, context->name, NULL);
    }
    if (attr->field_mask & UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE) {
        attr->device_counter_size = 0;
    }
    return UCS_OK;
}

/* Open MPI and ucxx parse these lines. */
static void print_resource(FILE *stream, unsigned resource, unsigned domain, const char *transport,
                           const char *device)
{
    fprintf(stream, "#      resource %-2u :  md %-2u dev %-2u flags -- %s/%s\n", resource, domain,
            resource, transport, device);
}

void ucp_context_print_info(ucp_context_h context, FILE *stream)
{
    const bool moves_gpu_memory[] = {context->gpu.may_copy, context->gpu.may_share};
    unsigned resource = 0;

    fprintf(stream, "#\n# UCP context %s (Tagwire %s)\n#\n", context->name,
            ucpx_get_version_string());
    for (unsigned i = 0; i < context->domain_count; i++) {
        const uct_domain_t *domain = context->domains[i];

        for (size_t j = 0; domain->devices[j] != NULL; j++) {
            print_resource(stream, resource++, i, domain->transport->name, domain->devices[j]);
        }
    }
    for (unsigned i = 0; i < UCS_ARRAY_LENGTH(moves_gpu_memory); i++) {
        if (moves_gpu_memory[i] && uct_gpu_may_be_used()) {
            print_resource(stream, resource++, context->domain_count + i,
                           uct_gpu_transports[i]->name, "cuda");
        }
    }
    fputs("#\n", stream);
}

ucs_status_t ucp_lib_query(ucp_lib_attr_t *attr)
{
    if (attr->field_mask & UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL) {
        attr->max_thread_level = UCS_THREAD_MODE_MULTI;
    }
    return UCS_OK;
}

void ucp_get_version(unsigned *major_version, unsigned *minor_version, unsigned *release_number)
{
    *major_version = UCP_API_MAJOR;
    *minor_version = UCP_API_MINOR;
    *release_number = 0;
}

const char *ucp_get_version_string(void)
{
    return VERSION_TEXT(UCP_API_MAJOR, UCP_API_MINOR);
}

const char *ucpx_get_version_string(void)
{
    return PACKAGE_VERSION;
}

void ucpx_set_log_handler(void (*handler)(ucs_log_level_t level, const char *text))
{
    ucs_log_set_handler(handler);
}
