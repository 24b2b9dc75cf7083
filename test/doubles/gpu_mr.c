/*
 * Registrations. Soft-RoCE takes no GPU memory, by dma-buf or from a peer memory module, so the
 * memory behind that of the CUDA double is mapped and pinned.
 */
#include "cuda/dmabuf.h"
#include "real.h"
#include "support.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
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

static struct ibv_mr *register_dmabuf(struct ibv_pd *pd, uint64_t offset, size_t length,
                                      uint64_t iova, int fd, unsigned access)
{
    struct dmabuf_header header;

    if (pread(fd, &header, sizeof(header), 0) != sizeof(header) || header.magic != DMABUF_MAGIC) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    if ((iova - offset) % getpagesize() != 0 || offset > header.size ||
        length > header.size - offset) {
        errno = EINVAL;
        return NULL;
    }
    if (has_quirk("small-bar1") && mappings.root != NULL) {
        errno = ENOMEM;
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
    if (access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)) {
        trace("open_gpu_mr length=%zu", length);
    }
    struct mapping *mapping = allocate(sizeof(*mapping));
    *mapping = (struct mapping){start, header.size};
    table_put(&mappings, (uintptr_t)mr, mapping);
    return mr;
}

INTERPOSED struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
                                            uint64_t iova, int fd, int access)
{
    trace("reg_dmabuf_mr device=%s length=%zu access=%d", ibv_get_device_name(pd->context->device),
          length, access);
    return register_dmabuf(pd, offset, length, iova, fd, access);
}

/* What a peer memory module would get from the GPU's driver, or -1. */
static int peer_pages_of(uintptr_t start, size_t size)
{
    const char *setting = getenv("VERBS_DOUBLE_PEER_MEMORY");
    void *driver = setting != NULL && strcmp(setting, "y") == 0
                       ? dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD)
                       : NULL;

    return driver != NULL ? ((describe_pages_t *)dlsym(driver, DESCRIBE_PAGES))(start, size) : -1;
}

INTERPOSED struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
                                           uint64_t iova, unsigned int access)
{
    size_t offset = (uintptr_t)addr % getpagesize();
    int fd = peer_pages_of((uintptr_t)addr - offset, offset + length);

    trace("%s device=%s length=%zu access=%u", fd >= 0 ? "reg_peer_mr" : "reg_mr",
          ibv_get_device_name(pd->context->device), length, access);
    if (fd < 0 && has_quirk("relaxed-only") && !(access & IBV_ACCESS_RELAXED_ORDERING)) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    if (fd < 0) {
        return real.reg_mr_iova2(pd, addr, length, iova, access);
    }
    struct ibv_mr *mr = register_dmabuf(pd, offset, length, iova, fd, access);
    close(fd);
    return mr;
}

INTERPOSED int ibv_dereg_mr(struct ibv_mr *mr)
{
    uintptr_t key = (uintptr_t)mr;
    size_t length = mr->length;

    /* Held throughout, since another thread's registration may get the same pointer. */
    lock_books();
    struct mapping *mapping = table_get(&mappings, key);
    int error = real.dereg_mr(mr);
    if (error == 0 && mapping != NULL) {
        trace("dereg_gpu_mr length=%zu", length);
        table_remove(&mappings, key);
        munmap(mapping->start, mapping->size);
        free(mapping);
    }
    unlock_books();
    return error;
}
