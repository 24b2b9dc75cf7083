/* The calls that need no context. */
#include <ucp/api/ucpx.h>

#include <ucs/debug/log.h>

#define TEXT_OF(number) #number
#define VERSION_TEXT(major, minor) TEXT_OF(major) "." TEXT_OF(minor) ".0"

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
