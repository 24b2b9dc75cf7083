/* The memory that the driver knows: allocations, imports, and the mapped parts of reservations. */
#ifndef CUDA_DOUBLE_REGION_H
#define CUDA_DOUBLE_REGION_H

#include "addresses.h"
#include "backing.h"
#include "context.h"

enum region_kind {
    DEVICE_MEMORY,
    MANAGED_MEMORY,
    PINNED_MEMORY,
    POOL_MEMORY,
    VIRTUAL_MEMORY,
    IPC_MAPPING
};

/* What each device may do. */
struct access {
    CUmemAccess_flags of[DEVICE_COUNT];
};

struct reservation {
    CUdeviceptr base;
    size_t size;
    char *bytes; /* a range of the same size, in which the double maps the same parts */
    struct reservation *next;
    unsigned long long buffer_id; /* no new one is promised for what is mapped into it later */
};

struct ipc_handle {
    struct backing_name backing;
    CUdeviceptr base; /* in the exporter */
    size_t size;
    CUdevice device;
};

struct region {
    enum region_kind kind;
    CUdeviceptr base;
    size_t size;
    char *bytes; /* where the double itself reads and writes it */
    int fd;      /* -1 if the CPU has access at base */
    CUdevice device;
    CUcontext context; /* none for pool and virtual memory */
    unsigned long long buffer_id;
    unsigned long long block_id; /* of the physical memory */
    CUmemAllocationHandleType handle_types;
    bool is_imported;
    bool is_registered; /* pinned memory that is the program's own */
    bool syncs_memops;
    struct access *access; /* of pool and virtual memory */
    CUmemoryPool pool;
    struct {
        struct reservation *reservation;
        struct memory_handle *handle;
        struct access access;
    } mapping;
    struct {
        struct ipc_handle handle;
        unsigned opens;
    } ipc;
    struct region *next;
};

extern struct region *regions;

/* Null if no region has the address, or starts at it. */
struct region *region_with(CUdeviceptr address);
struct region *region_at(CUdeviceptr base);

/* Whether regions cover the range: one, or several of one reservation. */
bool is_mapped(CUdeviceptr address, size_t size);

/* Gives the region a buffer id, and makes it known. */
struct region *add_region(struct region region);

/* Finds addresses for the region and adds it. It owns the descriptor, also when this gives null. */
struct region *map_region(struct region region);

/* The two halves of freeing: the driver forgets the addresses, and then the bytes go. */
void remove_region(struct region *region);
void release_region(struct region *region);

void free_region(struct region *region);
void free_regions_of(CUcontext context);

CUresult set_access(struct access *access, const CUmemAccessDesc *changes, size_t count);

#endif
