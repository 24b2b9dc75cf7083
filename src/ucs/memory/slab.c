#include <ucs/memory/slab.h>

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define SMALLEST_SLAB UCS_MIB

/* Each doubling has this many sizes, so a block wastes at most 3%. */
enum { STEP_BITS = 5, STEPS = 1 << STEP_BITS, SIZES = 64 * STEPS };

enum { FEW_BLOCKS = 32 };

typedef struct header {
    _Alignas(max_align_t) struct slab *slab; /* NULL for a block from the heap */
    union {
        struct header *next_free;
        size_t heap_size;
    };
} header_t;

typedef struct slab {
    ucs_list_t link; /* in `with_room`, while it has some */
    ucs_slabs_t *owner;
    ucs_list_t *home;
    size_t bytes;
    size_t used;    /* blocks */
    size_t touched; /* bytes of `blocks` that have ever been handed out */
    header_t *first_free;
    _Alignas(max_align_t) char blocks[];
} slab_t;

static slab_t *add_slab(ucs_slabs_t *slabs, ucs_list_t *home, size_t block_size)
{
    size_t bytes = ucs_max(SMALLEST_SLAB, sizeof(slab_t) + block_size);
    slab_t *slab = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (slab == MAP_FAILED) {
        return NULL;
    }
    *slab = (slab_t){.owner = slabs, .home = home, .bytes = bytes};
    ucs_list_append(home, &slab->link);
    slabs->spare_count++;
    return slab;
}

static header_t *take_block(ucs_slabs_t *slabs, size_t size)
{
    unsigned doubling = 63 - __builtin_clzl(size | STEPS * sizeof(header_t));
    size_t block_size = ucs_align_up(size, (size_t)1 << (doubling - STEP_BITS));
    ucs_list_t *home =
        &slabs->with_room[(doubling - STEP_BITS) * STEPS + (block_size >> (doubling - STEP_BITS))];
    slab_t *slab = ucs_list_is_empty(home) ? add_slab(slabs, home, block_size)
                                           : ucs_container_of(home->next, slab_t, link);
    header_t *header;

    if (slab == NULL) {
        return NULL;
    }
    header = slab->first_free;
    if (header != NULL) {
        slab->first_free = header->next_free;
    } else {
        header = (header_t *)(void *)(slab->blocks + slab->touched);
        slab->touched += block_size;
    }
    if (slab->first_free == NULL && sizeof(*slab) + slab->touched + block_size > slab->bytes) {
        ucs_list_remove(&slab->link);
    }
    slabs->spare_count -= slab->used++ == 0;
    header->slab = slab;
    return header;
}

void *ucs_slab_alloc(ucs_slabs_t *slabs, size_t size)
{
    header_t *header;

    if (size > PTRDIFF_MAX / 2) {
        return NULL;
    }
    if (slabs != NULL && slabs->with_room == NULL &&
        (slabs->with_room = calloc(SIZES, sizeof(ucs_list_t))) != NULL) {
        for (size_t i = 0; i < SIZES; i++) {
            ucs_list_init(&slabs->with_room[i]);
        }
    }
    if (slabs != NULL && slabs->with_room != NULL) {
        header = take_block(slabs, sizeof(*header) + size);
    } else if ((header = malloc(sizeof(*header) + size)) != NULL) {
        *header = (header_t){.heap_size = size};
    }
    return header != NULL ? header + 1 : NULL;
}

size_t ucs_slab_heap_size(const void *block)
{
    const header_t *header = (const header_t *)block - 1;

    return header->slab == NULL ? header->heap_size : 0;
}

static void unmap(slab_t *slab)
{
    slab->owner->spare_count--;
    ucs_list_remove(&slab->link);
    munmap(slab, slab->bytes);
}

void ucs_slab_free(void *block)
{
    header_t *header = block != NULL ? (header_t *)block - 1 : NULL;
    slab_t *slab = header != NULL ? header->slab : NULL;

    if (slab == NULL) {
        free(header);
        return;
    }
    header->next_free = slab->first_free;
    slab->first_free = header;
    ucs_list_append_once(slab->home, &slab->link);
    slab->owner->spare_count += --slab->used == 0;
    if (slab->used == 0 && slab->home->next != slab->home->prev) {
        unmap(slab);
    }
}

void ucs_slabs_trim(ucs_slabs_t *slabs)
{
    for (size_t i = 0; slabs->spare_count > 0 && i < SIZES; i++) {
        ucs_list_for_each (link, &slabs->with_room[i]) {
            if (ucs_container_of(link, slab_t, link)->used == 0) {
                unmap(ucs_container_of(link, slab_t, link));
            }
        }
    }
}

void ucs_slabs_cleanup(ucs_slabs_t *slabs)
{
    ucs_slabs_trim(slabs);
    free(slabs->with_room);
}

void *ucs_burst_alloc(ucs_burst_t *burst, size_t size)
{
    void *block = ucs_slab_alloc(burst->count >= FEW_BLOCKS ? &burst->slabs : NULL, size);

    burst->count += block != NULL;
    return block != NULL ? memset(block, 0, size) : NULL;
}

void ucs_burst_free(ucs_burst_t *burst, void *block)
{
    ucs_slab_free(block);
    if (block != NULL && --burst->count == 0) {
        ucs_slabs_cleanup(&burst->slabs);
        burst->slabs = (ucs_slabs_t){0};
    }
}
