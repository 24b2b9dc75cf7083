/* The memory behind a region: the caller's own, or allocated on the host or a GPU. */
#include <ucp/core/region.h>

#include <sys/mman.h>
#include <sys/resource.h>
#include <ucp/core/memory.h>
#include <ucs/sys/shm.h>
#include <ucs/sys/sys.h>

/* Each file takes a descriptor, and half of those are left for connections and the program. */
static int create_file(size_t size)
{
    ucs_reason_t reason = {"half of the descriptors that `ulimit -n` allows are in use"};
    struct rlimit limit;
    int fd;

    if (ucs_shm_create("tagwire-region", size, &fd, &reason) == UCS_OK &&
        getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)fd > limit.rlim_cur / 2) {
        ucs_close(&fd);
    }
    if (fd < 0) {
        ucs_diag("allocating memory that peers cannot map: %s", reason.text);
    }
    return fd;
}

/*
 * The stamp's page is mapped apart, so that a fixed region takes no more room than it was given,
 * and second, or the kernel might put it in that room.
 */
static ucs_status_t allocate(uct_region_t *region, void *at, ucs_reason_t *reason)
{
    size_t page = ucs_page_size();
    size_t size = ucs_align_up(region->length, page);
    void *last_page = NULL;
    ucs_status_t status;

    region->fd = create_file(size + page);
    status = ucs_map_pages(region->fd, 0, size, &at, reason);
    if (status != UCS_OK) {
        return status;
    }
    status = ucs_map_pages(region->fd, size, page, &last_page, reason);
    if (status != UCS_OK) {
        munmap(at, size);
        return status;
    }
    region->address = at;
    region->file_size = size + page;
    region->stamp = (_Atomic uint64_t *)last_page + page / sizeof(uint64_t) - 1;
    return UCS_OK;
}

static ucs_status_t allocate_on_gpu(struct ucp_mem *wanted, ucs_memory_type_t type,
                                    ucs_reason_t *reason)
{
    ucs_status_t status =
        uct_gpu_has_driver()
            ? uct_gpu_allocate(type, wanted->region.length, &wanted->region.address, reason)
            : ucs_fail(reason, UCS_ERR_NO_DEVICE, "ucp_init found no CUDA driver");

    wanted->is_gpu_allocation = status == UCS_OK;
    return status;
}

ucs_status_t ucp_region_obtain_memory(const ucp_mem_map_params_t *params, struct ucp_mem *wanted,
                                      ucs_reason_t *reason)
{
    unsigned flags = UCP_PARAM(params, UCP_MEM_MAP_PARAM_FIELD_FLAGS, flags, 0);
    ucs_memory_type_t type = UCP_PARAM(params, UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE, memory_type,
                                       UCS_MEMORY_TYPE_UNKNOWN);
    void *address = UCP_PARAM(params, UCP_MEM_MAP_PARAM_FIELD_ADDRESS, address, NULL);
    bool is_for_gpu = type == UCS_MEMORY_TYPE_CUDA || type == UCS_MEMORY_TYPE_CUDA_MANAGED;
    bool is_fixed = flags & UCP_MEM_MAP_FIXED;
    uct_region_t *region = &wanted->region;
    ucs_status_t status = UCS_OK;

    if (params->field_mask & UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER) {
        return ucs_fail(reason, UCS_ERR_UNSUPPORTED, "only this process's memory is supported");
    }
    if (!(params->field_mask & UCP_MEM_MAP_PARAM_FIELD_LENGTH) || params->length > PTRDIFF_MAX) {
        return ucs_fail(reason, UCS_ERR_INVALID_PARAM, "the length is missing or impossible");
    }
    if (is_fixed && (!(flags & UCP_MEM_MAP_ALLOCATE) || address == NULL || is_for_gpu ||
                     (uintptr_t)address % ucs_page_size() != 0)) {
        return ucs_fail(
            reason, UCS_ERR_INVALID_PARAM,
            "UCP_MEM_MAP_FIXED needs UCP_MEM_MAP_ALLOCATE, host memory and a page boundary");
    }
    region->address = address;
    region->length = params->length;
    if (region->length > 0 && (flags & UCP_MEM_MAP_ALLOCATE)) {
        status = is_for_gpu ? allocate_on_gpu(wanted, type, reason)
                            : allocate(region, is_fixed ? address : NULL, reason);
    } else if (region->length > 0 && address == NULL) {
        return ucs_fail(reason, UCS_ERR_INVALID_PARAM,
                        "it needs an address, or UCP_MEM_MAP_ALLOCATE");
    }
    return status != UCS_OK ? status
                            : ucp_memory_query(wanted->context, NULL, region->address,
                                               region->length, type, &wanted->memory, reason);
}

void ucp_region_release_memory(ucp_mem_h memh)
{
    uct_region_t *region = &memh->region;

    if (memh->is_gpu_allocation) {
        uct_gpu_free(region->address);
    }
    if (region->file_size > 0) {
        munmap(region->address, region->file_size - ucs_page_size());
        munmap((char *)(region->stamp + 1) - ucs_page_size(), ucs_page_size());
    }
    ucs_close(&region->fd);
}
