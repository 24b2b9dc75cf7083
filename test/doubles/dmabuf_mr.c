/* Soft-RoCE takes no dma-buf, so the memory behind one of the CUDA double is mapped and pinned. */
#include "cuda/dmabuf.h"
#include "real.h"
#include "support.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct mapping {
    char *start;
    size_t size;
};

static struct table mappings;

static bool map_piece(const struct dmabuf_piece *piece, char *start)
{
    struct stat status;

    if (fstat((int)piece->fd, &status) != 0 || status.st_ino != piece->inode) {
        refuse("a dma-buf is registered after its memory was freed");
    }
    return mmap(start, piece->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, (int)piece->fd,
                (off_t)piece->offset) != MAP_FAILED;
}

static char *map_dmabuf(int fd, size_t size)
{
    char *start = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    off_t position = sizeof(struct dmabuf_header);
    struct dmabuf_piece piece;

    if (start == MAP_FAILED) {
        return NULL;
    }
    for (size_t done = 0; done < size; done += piece.size, position += sizeof(piece)) {
        if (pread(fd, &piece, sizeof(piece), position) != sizeof(piece) ||
            !map_piece(&piece, start + done)) {
            munmap(start, size);
            return NULL;
        }
    }
    return start;
}

INTERPOSED struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
                                            uint64_t iova, int fd, int access)
{
    struct dmabuf_header header;

    trace("reg_dmabuf_mr device=%s length=%zu access=%d", ibv_get_device_name(pd->context->device),
          length, access);
    if (pread(fd, &header, sizeof(header), 0) != sizeof(header) || header.magic != DMABUF_MAGIC) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    if ((iova - offset) % getpagesize() != 0 || offset > header.size ||
        length > header.size - offset) {
        errno = EINVAL;
        return NULL;
    }
    char *start = map_dmabuf(fd, header.size);
    if (start == NULL) {
        return NULL;
    }
    struct ibv_mr *mr = real.reg_mr_iova2(pd, start + offset, length, iova, access);
    if (mr == NULL) {
        munmap(start, header.size);
        return NULL;
    }
    struct mapping *mapping = allocate(sizeof(*mapping));
    *mapping = (struct mapping){start, header.size};
    table_put(&mappings, (uintptr_t)mr, mapping);
    return mr;
}

INTERPOSED int ibv_dereg_mr(struct ibv_mr *mr)
{
    uintptr_t key = (uintptr_t)mr;

    /* Held throughout, since another thread's registration may get the same pointer. */
    lock_books();
    struct mapping *mapping = table_get(&mappings, key);
    int error = real.dereg_mr(mr);
    if (error == 0 && mapping != NULL) {
        table_remove(&mappings, key);
        munmap(mapping->start, mapping->size);
        free(mapping);
    }
    unlock_books();
    return error;
}
