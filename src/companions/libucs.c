/* libucs.so.0: with ucs_status_string, all that clients take from that library. */
#include <ucs/debug/log.h>
#include <ucs/debug/log_def.h>

void ucs_log_dispatch(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                      ucs_log_component_config_t *component, const char *format, ...)
{
    va_list arguments;

    (void)file;
    (void)line;
    (void)function;
    if (component == NULL || level <= component->log_level || level == UCS_LOG_LEVEL_PRINT) {
        va_start(arguments, format);
        ucs_log_write(level, format, arguments);
        va_end(arguments);
    }
}
