/*
 * No call says whether memory is malloc's, so this looks for the headers that glibc puts before it.
 * With another allocator, or another layout, only the memory below the break is recognized.
 */
#include <ucs/memory/heap.h>

#include <sys/auxv.h>
#include <sys/uio.h>
#include <unistd.h>

/* A thread's heap is reserved whole, at a multiple of its size. */
#define THREAD_HEAP_BYTES (64 * UCS_MIB)

/* After a search in vain, the next waits this many times as long as that one took. */
enum { SEARCH_PAUSE = 20 };

enum { BLOCK_FLAGS = 7, BLOCK_IS_MAPPED_APART = 2 };

typedef struct {
    size_t offset; /* of this header, in the block's mapping */
    size_t size;   /* from this header on, with flags in the lowest bits */
} block_header_t;

typedef struct {
    uintptr_t arena;    /* a thread's first heap holds it, behind this header */
    uintptr_t previous; /* the arena's last heap before this one */
    size_t used;
    size_t writable;
} heap_header_t;

static const ucs_range_t nothing;

/* The address may be unmapped, even while this runs. */
static bool peek(uintptr_t address, void *to, size_t size)
{
    return process_vm_readv(getpid(), &(struct iovec){to, size}, 1,
                            &(struct iovec){(void *)address, size}, 1, 0) == (ssize_t)size;
}

/* The break lies above the program's own image, with its static data and first heap between. */
static ucs_range_t below_the_break(void)
{
    return (ucs_range_t){getauxval(AT_PHDR), ucs_align_up((uintptr_t)sbrk(0), ucs_page_size())};
}

static ucs_range_t thread_heap_around(uintptr_t address)
{
    uintptr_t start = address - address % THREAD_HEAP_BYTES;
    heap_header_t header;
    bool is_heap = peek(start, &header, sizeof(header)) && address - start < header.used &&
                   header.used <= header.writable && header.writable <= THREAD_HEAP_BYTES &&
                   header.previous % THREAD_HEAP_BYTES == 0 &&
                   (header.previous != 0 ? header.arena % THREAD_HEAP_BYTES
                                         : header.arena - start) < ucs_page_size();

    return is_heap ? (ucs_range_t){start, start + THREAD_HEAP_BYTES} : nothing;
}

/* A large block has a mapping of its own, which realloc moves as a whole. */
static ucs_range_t block_with_header_at(uintptr_t at)
{
    block_header_t header;
    ucs_range_t block;

    if (!peek(at, &header, sizeof(header)) ||
        (header.size & BLOCK_FLAGS) != BLOCK_IS_MAPPED_APART) {
        return nothing;
    }
    block = (ucs_range_t){at - header.offset, at + header.size - BLOCK_IS_MAPPED_APART};
    return block.start <= at && at < block.end && (block.start | block.end) % ucs_page_size() == 0
               ? block
               : nothing;
}

/* For a buffer inside a block. The kernel merges neighboring blocks into one mapping. */
static ucs_range_t search_blocks(ucs_range_t pages)
{
    static _Atomic double paused_until;
    double start = ucs_now();
    ucs_range_t block;
    uintptr_t first;

    if (start < paused_until) {
        return nothing;
    }
    first = ucs_mappings_around(pages).start;
    block = block_with_header_at(first);
    if (block.end == 0) {
        block = block_with_header_at(first - ucs_page_size()); /* madvise may have split that off */
    }
    while (block.end != 0 && block.end <= pages.start) {
        block = block_with_header_at(block.end);
    }
    if (ucs_range_holds(block, pages)) {
        return block;
    }
    paused_until = start + (1 + SEARCH_PAUSE) * (ucs_now() - start);
    return nothing;
}

ucs_range_t ucs_heap_around(const void *address, ucs_range_t pages)
{
    ucs_range_t found;

    if (ucs_range_holds(below_the_break(), pages)) {
        return ucs_mappings_around(pages);
    }
    found = block_with_header_at((uintptr_t)address - sizeof(block_header_t));
    if (!ucs_range_holds(found, pages)) {
        found = thread_heap_around((uintptr_t)address);
    }
    return ucs_range_holds(found, pages) ? found : search_blocks(pages);
}
