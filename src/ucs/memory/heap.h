/*
 * Tells the memory of the C library's allocator, and the program's static data, from what the
 * program has mapped for itself. Only the second kind can be the subject of its mremap.
 */
#ifndef UCS_MEMORY_HEAP_H
#define UCS_MEMORY_HEAP_H

#include <ucs/memory/page_watch.h>

/*
 * The mapping, as the allocator made it, that holds a buffer with these pages. Empty if the memory
 * is not known to be of the first kind. A later call may still find that it is.
 */
ucs_range_t ucs_heap_around(const void *address, ucs_range_t pages);

/* Whether there is such a mapping, which is quicker to tell. */
bool ucs_is_in_heap(const void *address, ucs_range_t pages);

#endif
