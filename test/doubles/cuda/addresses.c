#include "addresses.h"

#include <sys/mman.h>
#include <unistd.h>

struct range {
    CUdeviceptr base;
    size_t size;
    bool is_taken;
    struct range *next;
};

static const int reserve_only = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
static struct range *ranges;

size_t page_size(void)
{
    return getpagesize();
}

size_t whole_pages(size_t size)
{
    return (size + page_size() - 1) / page_size() * page_size();
}

CUdeviceptr take_addresses(size_t size, size_t alignment)
{
    if (size > PTRDIFF_MAX) {
        return 0;
    }
    size = whole_pages(size);
    for (struct range *range = ranges; range != NULL; range = range->next) {
        if (!range->is_taken && range->size == size && range->base % alignment == 0) {
            range->is_taken = true;
            return range->base;
        }
    }
    /* The room for alignment leaves at least a page after the end. */
    void *start = mmap(NULL, size + alignment, PROT_NONE, reserve_only, -1, 0);
    if (start == MAP_FAILED) {
        return 0;
    }
    struct range *range = allocate(sizeof(*range));
    *range =
        (struct range){((uintptr_t)start + alignment - 1) & ~(alignment - 1), size, true, ranges};
    ranges = range;
    return range->base;
}

void return_addresses(CUdeviceptr base)
{
    struct range **link = &ranges;

    while ((*link)->base != base) {
        link = &(*link)->next;
    }
    struct range *range = *link;
    *link = range->next;
    range->is_taken = false;
    range->next = ranges;
    ranges = range;
}

void make_inaccessible(void *start, size_t size)
{
    if (mmap(start, size, PROT_NONE, reserve_only | MAP_FIXED, -1, 0) == MAP_FAILED) {
        refuse("cannot drop %zu bytes at %p", size, start);
    }
}

bool is_driver_address(CUdeviceptr address)
{
    for (const struct range *range = ranges; range != NULL; range = range->next) {
        if (address - range->base < range->size + page_size()) {
            return true;
        }
    }
    return false;
}
