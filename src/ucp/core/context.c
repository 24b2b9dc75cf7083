/* The refusals and names that every folder needs. */
#include <ucp/core/context.h>

#include <ucs/sys/sys.h>
#include <unistd.h>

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

ucp_process_name_t ucp_process_name(void)
{
    ucp_process_name_t name = {""};

    snprintf(name.text, sizeof(name.text), "%.20s:%d", ucs_host_name(), getpid());
    return name;
}
