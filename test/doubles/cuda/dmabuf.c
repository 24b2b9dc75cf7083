#include "dmabuf.h"

#include "region.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_exportable(const struct region *region)
{
    return region != NULL && region->kind != MANAGED_MEMORY && region->kind != PINNED_MEMORY;
}

static CUresult write_pieces(int fd, CUdeviceptr base, size_t size)
{
    struct dmabuf_header header = {DMABUF_MAGIC, size};

    if (write(fd, &header, sizeof(header)) != sizeof(header)) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    for (size_t done = 0; done < size;) {
        const struct region *region = region_with(base + done);

        if (!is_exportable(region) || region->device != region_with(base)->device) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        size_t offset = base + done - region->base;
        size_t room = whole_pages(region->size) - offset;
        struct dmabuf_piece piece = {region->fd, name_of_backing(region->fd).inode, offset,
                                     room < size - done ? room : size - done};
        if (write(fd, &piece, sizeof(piece)) != sizeof(piece)) {
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
        done += piece.size;
    }
    return CUDA_SUCCESS;
}

static CUresult describe(CUdeviceptr base, size_t size, int *handle)
{
    int fd = create_backing(0);

    if (fd < 0) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    CUresult result = write_pieces(fd, base, size);
    if (result == CUDA_SUCCESS) {
        *handle = fd;
    } else {
        close(fd);
    }
    return result;
}

CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr dptr, size_t size,
                                       CUmemRangeHandleType handleType, unsigned long long flags)
{
    const char *is_offered = getenv("CUDA_DOUBLE_DMABUF");

    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    if ((is_offered != NULL && strcmp(is_offered, "n") == 0) || flags != 0) {
        return leave(CUDA_ERROR_NOT_SUPPORTED);
    }
    if (handleType != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || size == 0 ||
        (dptr | size) % page_size() != 0) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    return leave(describe(dptr, size, handle));
}

int cuda_double_describe_pages(uintptr_t start, size_t size)
{
    int fd = -1;

    lock_driver();
    describe(start, whole_pages(size), &fd);
    unlock_driver();
    return fd;
}
