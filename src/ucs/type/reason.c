/* Building the text of a failure. */
#include <ucs/type/reason.h>

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void ucs_reason_set(ucs_reason_t *reason, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reason->text, sizeof(reason->text), format, arguments);
    va_end(arguments);
}

void ucs_reason_add(ucs_reason_t *reason, const char *format, ...)
{
    size_t used = strlen(reason->text);
    va_list arguments;

    if (used > 0 && used + sizeof("; ") < sizeof(reason->text)) {
        used = (size_t)(stpcpy(reason->text + used, "; ") - reason->text);
    }
    va_start(arguments, format);
    vsnprintf(reason->text + used, sizeof(reason->text) - used, format, arguments);
    va_end(arguments);
}

ucs_status_t ucs_fail_errno(ucs_reason_t *reason, const char *action)
{
    int error = errno;

    switch (error) {
    case EMFILE:
    case ETOOMANYREFS:
        return ucs_fail(reason, UCS_ERR_EXCEEDS_LIMIT, "%s: too many open files; raise ulimit -n",
                        action);
    case ENFILE:
        return ucs_fail(reason, UCS_ERR_EXCEEDS_LIMIT,
                        "%s: too many open files on this host; raise fs.file-max", action);
    case EFBIG:
        return ucs_fail(reason, UCS_ERR_EXCEEDS_LIMIT, "%s: the file is too large; raise ulimit -f",
                        action);
    case ENOMEM:
    case ENOBUFS:
        return ucs_fail(reason, UCS_ERR_NO_MEMORY, "%s: " UCS_OUT_OF_MEMORY, action);
    case ENOSPC: /* from epoll_ctl; files have ucs_file_fail */
        return ucs_fail(reason, UCS_ERR_EXCEEDS_LIMIT,
                        "%s: too many watched descriptors; raise fs.epoll.max_user_watches",
                        action);
    default:
        return ucs_fail(reason, UCS_ERR_IO_ERROR, "%s: %s", action, strerror(error));
    }
}
