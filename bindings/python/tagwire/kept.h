/*
 * The library unmaps a window when it, or its group, is destroyed. That cannot wait until Python
 * has dropped every array on the memory. So the extension is linked with --wrap=munmap, and a
 * thread that destroys windows keeps their mappings, to unmap them later.
 */
#ifndef TAGWIRE_KEPT_H
#define TAGWIRE_KEPT_H

#include <stddef.h>
#include <stdint.h>

typedef struct kept {
    struct kept *next;
    void *inside; /* any address in the mapping */
    void *start;  /* NULL until the library has let go of it */
    size_t length;
} kept_t;

static _Thread_local kept_t *to_keep;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
int __real_munmap(void *start, size_t length);

__attribute__((visibility("hidden"))) int __wrap_munmap(void *start, size_t length)
{
    for (kept_t *kept = to_keep; kept != NULL; kept = kept->next) {
        if ((uintptr_t)kept->inside - (uintptr_t)start < length) {
            kept->start = start;
            kept->length = length;
            return 0;
        }
    }
    return __real_munmap(start, length);
}
/* NOLINTEND(bugprone-reserved-identifier) */

#endif
