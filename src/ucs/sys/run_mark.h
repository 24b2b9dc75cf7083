/*
 * How tagwire-run learns that a program has used Tagwire: it names an empty folder in a variable,
 * and the first context removes that folder. This works from any descendant, whatever descriptors
 * it has closed, and a wrong value can destroy no data.
 */
#ifndef UCS_SYS_RUN_MARK_H
#define UCS_SYS_RUN_MARK_H

#include <stdlib.h>
#include <unistd.h>

#define UCS_RUN_MARK "TAGWIRE_RUN_MARK"

static inline void ucs_run_mark_remove(void)
{
    const char *mark = secure_getenv(UCS_RUN_MARK);

    if (mark != NULL) {
        rmdir(mark);
    }
}

#endif
