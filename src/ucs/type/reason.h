/* Reasons: the text of a failure, on its way to whoever reports it. */
#ifndef UCS_TYPE_REASON_H
#define UCS_TYPE_REASON_H

#include <ucs/type/base.h>
#include <ucs/type/status.h>

typedef struct {
    char text[1536]; /* enough to list every IPv6 address of a peer */
} ucs_reason_t;

void ucs_reason_set(ucs_reason_t *reason, const char *format, ...) UCS_PRINTF(2);

/* Adds a clause, after "; " if there is one already. */
void ucs_reason_add(ucs_reason_t *reason, const char *format, ...) UCS_PRINTF(2);

/* Sets the reason, and has the value `status`. */
#define ucs_fail(reason, status, ...) (ucs_reason_set(reason, __VA_ARGS__), (status))

/* The same for a system call that has just failed. Names the limit behind errno, if any. */
ucs_status_t ucs_fail_errno(ucs_reason_t *reason, const char *action);

/* The reason wherever an allocation has failed. */
#define UCS_OUT_OF_MEMORY "this process is out of memory; check ulimit -v and vm.max_map_count"

#define ucs_fail_memory(reason) ucs_fail(reason, UCS_ERR_NO_MEMORY, UCS_OUT_OF_MEMORY)

/* Whether this process has met a limit, which only its own log can name. */
static inline bool ucs_is_shortage(ucs_status_t status)
{
    return status == UCS_ERR_NO_MEMORY || status == UCS_ERR_EXCEEDS_LIMIT;
}

#endif
