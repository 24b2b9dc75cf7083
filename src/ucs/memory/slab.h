/*
 * An allocator whose memory goes back to the system. The heap keeps a flood's pages for as long as
 * one later block lies above them, and a library must not trim its host's heap.
 *
 * A slab is a mapping that is cut into blocks of one size, and is unmapped when all are free.
 */
#ifndef UCS_MEMORY_SLAB_H
#define UCS_MEMORY_SLAB_H

#include <ucs/datastruct/list.h>

/* Zeroed, it is ready for use. */
typedef struct {
    ucs_list_t *with_room; /* for each size, the slabs that have a free block */
    size_t spare_count;    /* slabs that are empty, and are kept because they are a size's last */
} ucs_slabs_t;

/* As malloc. Without `slabs` it takes from the heap, which is quicker for a few blocks. */
void *ucs_slab_alloc(ucs_slabs_t *slabs, size_t size);
void ucs_slab_free(void *block);

/* The size that was asked for, if the block is from the heap, and otherwise 0. */
size_t ucs_slab_heap_size(const void *block);

/* Unmaps the spare slabs. */
void ucs_slabs_trim(ucs_slabs_t *slabs);

/* Every block must have been freed. */
void ucs_slabs_cleanup(ucs_slabs_t *slabs);

/* Short-lived blocks, which are mostly few, but may come by the thousand. Zeroed, it is ready. */
typedef struct {
    ucs_slabs_t slabs;
    size_t count;
} ucs_burst_t;

/* As calloc. Nothing is left to clean up once the last block has been freed. */
void *ucs_burst_alloc(ucs_burst_t *burst, size_t size);
void ucs_burst_free(ucs_burst_t *burst, void *block);

#endif
