/* The process-wide log. */
#ifndef UCS_DEBUG_LOG_H
#define UCS_DEBUG_LOG_H

#include <stdarg.h>
#include <ucs/config/types.h>
#include <ucs/sys/compiler.h>
#include <ucs/type/reason.h>

/* Writes one line, if the level is enabled. Leaves errno alone. */
void ucs_log(ucs_log_level_t level, const char *format, ...) UCS_PRINTF(2);
void ucs_log_write(ucs_log_level_t level, const char *format, va_list arguments);

#define ucs_error(...) ucs_log(UCS_LOG_LEVEL_ERROR, __VA_ARGS__)
#define ucs_warn(...) ucs_log(UCS_LOG_LEVEL_WARN, __VA_ARGS__)
#define ucs_diag(...) ucs_log(UCS_LOG_LEVEL_DIAG, __VA_ARGS__)
#define ucs_info(...) ucs_log(UCS_LOG_LEVEL_INFO, __VA_ARGS__)
#define ucs_debug(...) ucs_log(UCS_LOG_LEVEL_DEBUG, __VA_ARGS__)
#define ucs_trace(...) ucs_log(UCS_LOG_LEVEL_TRACE, __VA_ARGS__)

/* Logs an error, and has the value `status`. */
#define ucs_refuse(status, ...) (ucs_error(__VA_ARGS__), (status))
#define ucs_refuse_memory(action) \
    ucs_refuse(UCS_ERR_NO_MEMORY, "cannot %s: " UCS_OUT_OF_MEMORY, action)

/* Indexed by level, and ended by NULL. */
extern const char *const ucs_log_level_names[];

void ucs_log_set_level(ucs_log_level_t level);

/* Takes the lines that would go to stderr, without their prefix. NULL restores that. */
typedef void (*ucs_log_handler_t)(ucs_log_level_t level, const char *text);
void ucs_log_set_handler(ucs_log_handler_t new_handler);

/* Makes this thread's lines skip the handler, which a program that is stuck would never serve. */
void ucs_log_bypass_handler(void);

/* "stderr", "stdout", or a file to append to, with %h for the host and %p for the process id. */
ucs_status_t ucs_log_set_file(const char *pattern);

#endif
