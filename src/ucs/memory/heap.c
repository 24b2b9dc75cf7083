/*
 * No call says whether memory is malloc's, so this looks for the headers that glibc puts before it.
 * With another allocator, or another layout, only the memory below the break is recognized.
 */
#include <ucs/memory/heap.h>

#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

/* A thread's heap is reserved whole, at a multiple of its size. */
#define THREAD_HEAP_BYTES (64 * UCS_MIB)

/* After a search in vain, the next waits this many times as long as that one took. */
enum { SEARCH_PAUSE = 20 };

/* A search reads other allocators' pages in batches, and gives up after some milliseconds. */
enum { BATCH_PAGES = 256, BATCH_COST = 16, SEARCH_BUDGET = 4096 };

enum { RECENT_BLOCKS = 256 };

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

/* Only hints: a block may have been freed, so its header is read again. */
static struct {
    _Atomic uintptr_t start;
    _Atomic uintptr_t end;
} recent[RECENT_BLOCKS];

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
static ucs_range_t block_of(uintptr_t at, block_header_t header)
{
    ucs_range_t block = {at - header.offset, at + header.size - BLOCK_IS_MAPPED_APART};

    return (header.size & BLOCK_FLAGS) == BLOCK_IS_MAPPED_APART && block.start <= at &&
                   at < block.end && (block.start | block.end) % ucs_page_size() == 0
               ? block
               : nothing;
}

static ucs_range_t block_with_header_at(uintptr_t at)
{
    block_header_t header;

    return peek(at, &header, sizeof(header)) ? block_of(at, header) : nothing;
}

static void remember(ucs_range_t block)
{
    static _Atomic unsigned count;
    size_t at = 0;

    while (at < RECENT_BLOCKS && recent[at].start != block.start) {
        at++;
    }
    at = at < RECENT_BLOCKS ? at : count++ % RECENT_BLOCKS;
    recent[at].start = block.start;
    recent[at].end = block.end;
}

static ucs_range_t recall_block(ucs_range_t pages)
{
    for (size_t i = 0; i < RECENT_BLOCKS; i++) {
        ucs_range_t block = {recent[i].start, recent[i].end};

        if (ucs_range_holds(block, pages)) {
            block = block_with_header_at(block.start);
            if (ucs_range_holds(block, pages)) {
                return block;
            }
            recent[i].end = 0;
        }
    }
    return nothing;
}

/* The first block that starts on one of these pages. Reading an absent page would bring it in. */
static ucs_range_t first_block_in(uintptr_t start, size_t count, long *budget)
{
    unsigned char is_resident[BATCH_PAGES];
    block_header_t headers[BATCH_PAGES];
    struct iovec places[BATCH_PAGES];
    size_t used = 0;
    ssize_t got;

    if (mincore((void *)start, count * ucs_page_size(), is_resident) != 0) {
        return nothing;
    }
    for (size_t i = 0; i < count; i++) {
        if (is_resident[i] & 1) {
            places[used++] =
                (struct iovec){(void *)(start + i * ucs_page_size()), sizeof(*headers)};
        }
    }
    *budget -= (long)used;
    got = process_vm_readv(getpid(), &(struct iovec){headers, used * sizeof(*headers)}, 1, places,
                           used, 0);
    for (size_t i = 0; i < used && (ssize_t)((i + 1) * sizeof(*headers)) <= got; i++) {
        ucs_range_t block = block_of((uintptr_t)places[i].iov_base, headers[i]);

        if (block.end != 0 && headers[i].offset == 0) {
            return block;
        }
    }
    return nothing;
}

/* Among thousands of pages, some data may look like a header. So this asks for a second sign. */
static bool is_confirmed(ucs_range_t block, ucs_range_t mappings)
{
    bool is = block.end == mappings.end || block_with_header_at(block.end).start == block.end;

    /* An aligned block has a further header, just before its data. */
    for (size_t gap = 2 * sizeof(block_header_t); !is && gap <= ucs_page_size(); gap *= 2) {
        ucs_range_t aligned = block_with_header_at(block.start + gap - sizeof(block_header_t));

        is = aligned.start == block.start && aligned.end == block.end;
    }
    return is;
}

/* The kernel merges a block with its neighbors: other blocks, or such as Python's own arenas. */
static ucs_range_t walk_to(ucs_range_t pages)
{
    ucs_range_t mappings = ucs_mappings_around(pages);
    /* madvise may have split off the first page. */
    ucs_range_t block = block_with_header_at(mappings.start - ucs_page_size());
    uintptr_t at = ucs_max(mappings.start, block.end);

    for (long budget = SEARCH_BUDGET; at != 0 && at <= pages.start && budget > 0;
         budget -= BATCH_COST) {
        size_t count = ucs_min((pages.start - at) / ucs_page_size() + 1, BATCH_PAGES);

        block = block_with_header_at(at);
        if (block.end == 0) {
            block = first_block_in(at, count, &budget);
            if (block.end > pages.start && !is_confirmed(block, mappings)) {
                return nothing;
            }
        }
        at = block.end != 0 ? block.end : at + count * ucs_page_size();
    }
    return block;
}

static ucs_range_t search_blocks(ucs_range_t pages)
{
    static _Atomic double paused_until;
    double start = ucs_now();
    ucs_range_t block;

    if (start < paused_until) {
        return nothing;
    }
    block = walk_to(pages);
    if (!ucs_range_holds(block, pages)) {
        paused_until = start + (1 + SEARCH_PAUSE) * (ucs_now() - start);
    }
    return block;
}

static ucs_range_t above_the_break(uintptr_t address, ucs_range_t pages)
{
    ucs_range_t found = recall_block(pages);

    if (ucs_range_holds(found, pages)) {
        return found;
    }
    found = block_with_header_at(address - sizeof(block_header_t));
    if (!ucs_range_holds(found, pages)) {
        found = thread_heap_around(address);
        if (ucs_range_holds(found, pages)) {
            return found;
        }
        found = search_blocks(pages);
    }
    if (!ucs_range_holds(found, pages)) {
        return nothing;
    }
    remember(found);
    return found;
}

ucs_range_t ucs_heap_around(const void *address, ucs_range_t pages)
{
    return ucs_range_holds(below_the_break(), pages) ? ucs_mappings_around(pages)
                                                     : above_the_break((uintptr_t)address, pages);
}

bool ucs_is_in_heap(const void *address, ucs_range_t pages)
{
    return ucs_range_holds(below_the_break(), pages) ||
           above_the_break((uintptr_t)address, pages).end != 0;
}
