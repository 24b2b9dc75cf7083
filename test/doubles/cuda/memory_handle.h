/* The physical memory of cuMemCreate, which has no address until it is mapped. */
#ifndef CUDA_DOUBLE_MEMORY_HANDLE_H
#define CUDA_DOUBLE_MEMORY_HANDLE_H

#include "region.h"

enum { GRANULARITY = 2 << 20 };

struct memory_handle {
    struct object object;
    int fd;
    struct label label;
    CUmemAllocationHandleType handle_types;
    bool is_imported;
    unsigned references; /* that the program has yet to release */
    unsigned mappings;
};

/* Aborts if the program has released it. */
struct memory_handle *held_memory(CUmemGenericAllocationHandle handle);
void destroy_memory_if_unused(struct memory_handle *memory);

#endif
