/* Reserved addresses, and the memory that is mapped into them. */
#include "memory_handle.h"

#include <stdlib.h>
#include <sys/mman.h>

static struct reservation *reservations;

static bool has_mapping_in(CUdeviceptr base, size_t size)
{
    for (const struct region *region = regions; region != NULL; region = region->next) {
        if (region->base < base + size && base < region->base + region->size) {
            return true;
        }
    }
    return false;
}

/* Whether the range is made of whole mappings, with no gap. */
static bool is_whole_mappings(CUdeviceptr base, size_t size)
{
    const struct region *first = region_at(base);

    if (first == NULL || first->kind != VIRTUAL_MEMORY || size == 0 || !is_mapped(base, size)) {
        return false;
    }
    const struct region *last = region_with(base + size - 1);
    return last->base + last->size == base + size;
}

static struct reservation *reservation_with(CUdeviceptr base, size_t size)
{
    for (struct reservation *each = reservations; each != NULL; each = each->next) {
        if (base - each->base < each->size && size <= each->base + each->size - base) {
            return each;
        }
    }
    return NULL;
}

/* The address is a hint, which the double does not take. */
CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (size == 0 || (size | addr) % page_size() != 0 || (alignment & (alignment - 1)) != 0 ||
        flags != 0) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    char *bytes = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes == MAP_FAILED) {
        return leave(CUDA_ERROR_OUT_OF_MEMORY);
    }
    CUdeviceptr base = take_addresses(size, alignment > GRANULARITY ? alignment : GRANULARITY);
    if (base == 0) {
        munmap(bytes, size);
        return leave(CUDA_ERROR_OUT_OF_MEMORY);
    }
    struct reservation *reservation = allocate(sizeof(*reservation));
    *reservation = (struct reservation){base, size, bytes, reservations, 0};
    reservations = reservation;
    tally.live_objects++;
    *ptr = base;
    return leave(CUDA_SUCCESS);
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    struct reservation **link = &reservations;

    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    while (*link != NULL && (*link)->base != ptr) {
        link = &(*link)->next;
    }
    struct reservation *reservation = *link;
    if (reservation == NULL || reservation->size != size || has_mapping_in(ptr, size)) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    *link = reservation->next;
    tally.live_objects--;
    munmap(reservation->bytes, size);
    return_addresses(ptr);
    free(reservation);
    return leave(CUDA_SUCCESS);
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    struct memory_handle *memory = held_memory(handle);
    struct reservation *reservation = reservation_with(ptr, size);
    if (reservation == NULL || size == 0 || (ptr | size) % GRANULARITY != 0 ||
        size > memory->label.size || flags != 0 || has_mapping_in(ptr, size)) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    if (offset != 0) {
        return leave(CUDA_ERROR_NOT_SUPPORTED);
    }
    char *bytes = mmap(reservation->bytes + (ptr - reservation->base), size, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_FIXED, memory->fd, 0);
    if (bytes == MAP_FAILED) {
        return leave(CUDA_ERROR_OUT_OF_MEMORY);
    }
    struct region *region = add_region(
        (struct region){VIRTUAL_MEMORY, ptr, size, bytes, memory->fd, memory->label.device,
                        .handle_types = memory->handle_types, .is_imported = memory->is_imported,
                        .mapping = {.reservation = reservation, .handle = memory}});
    if (reservation->buffer_id == 0) {
        reservation->buffer_id = region->buffer_id;
    }
    region->buffer_id = reservation->buffer_id;
    region->access = &region->mapping.access;
    memory->mappings++;
    return leave(CUDA_SUCCESS);
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (!is_whole_mappings(ptr, size)) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    for (CUdeviceptr next = ptr; next < ptr + size;) {
        struct region *region = region_at(next);
        struct memory_handle *memory = region->mapping.handle;

        next += region->size;
        free_region(region);
        memory->mappings--;
        destroy_memory_if_unused(memory);
    }
    wait_for_device();
    return leave(CUDA_SUCCESS);
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    CUresult result = is_whole_mappings(ptr, size) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    for (CUdeviceptr next = ptr; result == CUDA_SUCCESS && next < ptr + size;) {
        struct region *region = region_at(next);

        result = set_access(region->access, desc, count);
        next += region->size;
    }
    return leave(result);
}
