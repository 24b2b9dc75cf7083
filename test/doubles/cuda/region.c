#include "region.h"

#include "queue.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct region *regions;

struct region *region_with(CUdeviceptr address)
{
    struct region *region = regions;

    while (region != NULL && address - region->base >= region->size) {
        region = region->next;
    }
    return region;
}

struct region *region_at(CUdeviceptr base)
{
    struct region *region = region_with(base);

    return region != NULL && region->base == base ? region : NULL;
}

/* Only the parts of a reservation can touch, since a spare page follows every range. */
bool is_mapped(CUdeviceptr address, size_t size)
{
    const struct region *region = region_with(address);

    while (region != NULL && region->base + region->size - address < size) {
        region = region_at(region->base + region->size);
    }
    return region != NULL;
}

struct region *add_region(struct region region)
{
    static unsigned long long last_buffer_id;
    struct region *added = allocate(sizeof(*added));

    *added = region;
    added->buffer_id = ++last_buffer_id;
    added->block_id = added->buffer_id;
    added->next = regions;
    regions = added;
    tally.live_objects++;
    tally.open_ipc_mappings += region.kind == IPC_MAPPING;
    return added;
}

static bool cpu_has_access(const struct region *region)
{
    return region->kind == MANAGED_MEMORY || region->kind == PINNED_MEMORY;
}

static void *map_bytes(const struct region *region)
{
    if (cpu_has_access(region)) {
        void *base = (void *)region->base;

        return mprotect(base, region->size, PROT_READ | PROT_WRITE) == 0 ? base : MAP_FAILED;
    }
    return mmap(NULL, region->size, PROT_READ | PROT_WRITE, MAP_SHARED, region->fd, 0);
}

struct region *map_region(struct region region)
{
    region.base = take_addresses(region.size, page_size());
    if (region.base != 0) {
        region.bytes = map_bytes(&region);
        if (region.bytes != MAP_FAILED) {
            return add_region(region);
        }
        return_addresses(region.base);
    }
    if (region.fd >= 0) {
        close(region.fd);
    }
    return NULL;
}

void remove_region(struct region *region)
{
    struct region **link = &regions;

    while (*link != region) {
        link = &(*link)->next;
    }
    *link = region->next;
    tally.live_objects--;
    tally.open_ipc_mappings -= region->kind == IPC_MAPPING;
    if (!cpu_has_access(region) && region->kind != VIRTUAL_MEMORY) {
        return_addresses(region->base);
    }
}

/* The driver may wait for asynchronous copies too, but does not promise to. */
void release_region(struct region *region)
{
    wait_for_synchronous_copies(region->bytes, region->size);
    if (is_being_copied(region->bytes, region->size)) {
        refuse("the %zu bytes at %#llx are freed or unmapped before a copy of them is done",
               region->size, region->base);
    }
    if (cpu_has_access(region)) {
        if (!region->is_registered) {
            make_inaccessible(region->bytes, region->size);
            return_addresses(region->base);
        }
    } else if (region->kind == VIRTUAL_MEMORY) {
        make_inaccessible(region->bytes, region->size);
    } else {
        munmap(region->bytes, region->size);
        close(region->fd);
    }
    free(region);
}

void free_region(struct region *region)
{
    remove_region(region);
    release_region(region);
}

static struct region *any_region_of(CUcontext context)
{
    struct region *region = regions;

    while (region != NULL && region->context != context) {
        region = region->next;
    }
    return region;
}

void free_regions_of(CUcontext context)
{
    for (struct region *region; (region = any_region_of(context)) != NULL;) {
        free_region(region);
    }
}

CUresult set_access(struct access *access, const CUmemAccessDesc *changes, size_t count)
{
    if (changes == NULL || count == 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    struct access changed = *access;
    for (size_t i = 0; i < count; i++) {
        if (!is_device_location(&changes[i].location)) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        changed.of[changes[i].location.id] = changes[i].flags;
    }
    *access = changed;
    return CUDA_SUCCESS;
}
