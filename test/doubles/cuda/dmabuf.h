/*
 * What a dma-buf descriptor of the CUDA double holds: a list of the pieces of its memory, in order.
 * The verbs double reads it, in the same process.
 */
#ifndef CUDA_DOUBLE_DMABUF_H
#define CUDA_DOUBLE_DMABUF_H

#include <stddef.h>
#include <stdint.h>

#define DMABUF_MAGIC UINT64_C(0x646d612d62756621)

struct dmabuf_header {
    uint64_t magic;
    uint64_t size;
};

struct dmabuf_piece {
    int64_t fd;     /* the CUDA double's own, which it closes when the memory is freed */
    uint64_t inode; /* tells whether it has */
    uint64_t offset;
    uint64_t size;
};

/* Gives such a descriptor for GPU memory from the start of a page, with no context; else -1. */
typedef int describe_pages_t(uintptr_t start, size_t size);
__attribute__((visibility("default"))) describe_pages_t cuda_double_describe_pages;
#define DESCRIBE_PAGES "cuda_double_describe_pages"

#endif
