/* What is told of a context. */
#include <ucp/engine/engine.h>

#include <ucp/api/ucpx.h>
#include <ucp/core/request.h>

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
            (context->gpu.may_copy && uct_gpu_has_driver()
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
        if (moves_gpu_memory[i] && uct_gpu_has_driver()) {
            print_resource(stream, resource++, context->domain_count + i,
                           uct_gpu_transports[i]->name, "cuda");
        }
    }
    fputs("#\n", stream);
}
