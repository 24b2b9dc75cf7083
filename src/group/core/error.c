#include <group/core/error.h>

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <ucs/debug/log.h>

enum { MOST_RANKS = 1024 };

/* The C library allocates this for a thread of a loaded library only when it is first used. */
static _Thread_local struct {
    tw_error_t error;
    ucs_reason_t reason;
    int ranks[MOST_RANKS];
} last;

const tw_error_t *tw_last_error(void)
{
    last.error.text = last.reason.text;
    last.error.ranks = last.ranks;
    return &last.error;
}

ucs_status_t tw_report(const tw_group_options_t *options, const tw_error_t *error)
{
    last.error.status = error->status;
    last.error.rank_count = error->rank_count < MOST_RANKS ? error->rank_count : MOST_RANKS;
    for (int i = 0; i < last.error.rank_count; i++) {
        last.ranks[i] = error->ranks[i];
    }
    ucs_reason_set(&last.reason, "%s", error->text);
    if (options == NULL || !options->is_quiet) {
        ucs_error("%s", error->text);
    }
    return error->status;
}

ucs_status_t tw_refuse(const tw_group_options_t *options, ucs_status_t status, const char *format,
                       ...)
{
    ucs_reason_t reason;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reason.text, sizeof(reason.text), format, arguments);
    va_end(arguments);
    return tw_report(options, &(tw_error_t){.status = status, .text = reason.text});
}
