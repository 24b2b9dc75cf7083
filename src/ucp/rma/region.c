#include <ucp/rma/region.h>

#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <ucp/core/memory.h>
#include <ucs/sys/shm.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

void ucp_regions_init(ucp_regions_t *regions)
{
    pthread_mutex_init(&regions->mutex, NULL);
    regions->owner = getpid();
}

static void free_allocation(uct_region_t *region)
{
    if (region->file_size > 0) {
        munmap(region->address, region->file_size - ucs_page_size());
        munmap((char *)(region->stamp + 1) - ucs_page_size(), ucs_page_size());
    }
    ucs_close(&region->fd);
}

void ucp_regions_cleanup(ucp_regions_t *regions)
{
    for (unsigned i = 0; i < regions->page_count; i++) {
        ucp_mem_h page = regions->pages[i];

        for (size_t j = 0; j < UCP_REGIONS_PER_PAGE; j++) {
            if (page[j].secret != 0) {
                ucp_mem_unmap(page[j].context, &page[j]);
            }
        }
        free(page);
    }
    pthread_mutex_destroy(&regions->mutex);
}

static void add_page(ucp_regions_t *regions)
{
    ucp_mem_h page =
        regions->page_count < UCP_REGION_PAGES ? calloc(UCP_REGIONS_PER_PAGE, sizeof(*page)) : NULL;

    if (page != NULL) {
        for (unsigned i = UCP_REGIONS_PER_PAGE; i-- > 0;) {
            page[i].slot = regions->page_count * UCP_REGIONS_PER_PAGE + i;
            page[i].next_free = regions->first_free;
            regions->first_free = &page[i];
        }
        regions->pages[regions->page_count++] = page;
    }
}

static ucp_mem_h take_slot(ucp_regions_t *regions)
{
    ucp_mem_h memh;

    pthread_mutex_lock(&regions->mutex);
    if (regions->first_free == NULL) {
        add_page(regions);
    }
    memh = regions->first_free;
    if (memh != NULL) {
        regions->first_free = memh->next_free;
    }
    pthread_mutex_unlock(&regions->mutex);
    return memh;
}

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
            : ucs_fail(reason, UCS_ERR_NO_DEVICE, "the program has not loaded the CUDA driver");

    wanted->is_gpu_allocation = status == UCS_OK;
    return status;
}

static ucs_status_t describe(const ucp_mem_map_params_t *params, struct ucp_mem *wanted,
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

static void free_memory(ucp_mem_h memh)
{
    if (memh->is_gpu_allocation) {
        uct_gpu_free(memh->region.address);
    }
    free_allocation(&memh->region);
}

static void remember(ucp_regions_t *regions, ucp_mem_h memh)
{
    pthread_mutex_lock(&regions->mutex);
    regions->recalled[regions->recalled_count++ % UCP_RECALLED_REGIONS] = memh;
    pthread_mutex_unlock(&regions->mutex);
}

bool ucp_regions_recall(ucp_regions_t *regions, const void *address, size_t length,
                        uct_memory_t *memory)
{
    bool is_found = false;

    if (regions->recalled_count == 0) {
        return false;
    }
    pthread_mutex_lock(&regions->mutex);
    for (size_t i = 0; i < UCP_RECALLED_REGIONS && !is_found; i++) {
        ucp_mem_h memh = regions->recalled[i];

        is_found =
            memh != NULL && ucp_range_contains((uintptr_t)memh->region.address, memh->region.length,
                                               (uintptr_t)address, length);
        if (is_found) {
            *memory = memh->memory;
        }
    }
    pthread_mutex_unlock(&regions->mutex);
    return is_found;
}

ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t *params,
                         ucp_mem_h *memh_p)
{
    struct ucp_mem wanted = {.region.fd = -1, .context = context};
    ucs_reason_t reason;
    ucs_status_t status = describe(params, &wanted, &reason);
    ucp_mem_h memh = status == UCS_OK ? take_slot(&context->regions) : NULL;

    if (status == UCS_OK && memh == NULL) {
        status =
            ucs_fail(&reason, UCS_ERR_NO_MEMORY, "%d regions are mapped, or " UCS_OUT_OF_MEMORY,
                     UCP_REGIONS_PER_PAGE * UCP_REGION_PAGES);
    }
    if (status != UCS_OK) {
        free_memory(&wanted);
        return ucs_refuse(status, "cannot map memory: %s", reason.text);
    }
    memh->context = context;
    memh->rights =
        UCP_PARAM(params, UCP_MEM_MAP_PARAM_FIELD_PROT, prot, UCP_EVERY_RIGHT) & UCP_EVERY_RIGHT;
    memh->region = wanted.region;
    memh->memory = wanted.memory;
    memh->is_gpu_allocation = wanted.is_gpu_allocation;
    memh->is_exported = false;
    if (memh->region.stamp == NULL) {
        memh->region.stamp = &memh->secret;
    }
    memh->secret = ucs_random();
    *(_Atomic uint64_t *)memh->region.stamp = memh->secret;
    if (context->gpu.trusts_regions) {
        remember(&context->regions, memh);
    }
    *memh_p = memh;
    return UCS_OK;
}

ucs_status_t ucp_mem_unmap(ucp_context_h context, ucp_mem_h memh)
{
    ucp_regions_t *regions = &context->regions;

    if (memh == NULL || memh->context != context || atomic_exchange(&memh->secret, 0) == 0) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "that is not a mapped region of this context");
    }
    /* A forked child shares the stamp with its parent, whose region lives on. */
    if (regions->owner == getpid()) {
        *(_Atomic uint64_t *)memh->region.stamp = 0;
    }
    /* Pairs with ucp_target's `pin`: either it sees no secret, or we see that it is a user. */
    while (memh->users > 0) {
        sched_yield();
    }
    ucp_region_withdraw(memh);
    free_memory(memh);
    pthread_mutex_lock(&regions->mutex);
    for (size_t i = 0; i < UCP_RECALLED_REGIONS; i++) {
        regions->recalled[i] = regions->recalled[i] != memh ? regions->recalled[i] : NULL;
    }
    memh->next_free = regions->first_free;
    regions->first_free = memh;
    pthread_mutex_unlock(&regions->mutex);
    return UCS_OK;
}

ucs_status_t ucp_mem_query(ucp_mem_h memh, ucp_mem_attr_t *attr)
{
    if (attr->field_mask & UCP_MEM_ATTR_FIELD_ADDRESS) {
        attr->address = memh->region.address;
    }
    if (attr->field_mask & UCP_MEM_ATTR_FIELD_LENGTH) {
        attr->length = memh->region.length;
    }
    if (attr->field_mask & UCP_MEM_ATTR_FIELD_MEM_TYPE) {
        attr->mem_type = memh->memory.type;
    }
    return UCS_OK;
}

ucs_status_t ucp_mem_advise(ucp_context_h context, ucp_mem_h memh, ucp_mem_advise_params_t *params)
{
    const uint64_t required = UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS |
                              UCP_MEM_ADVISE_PARAM_FIELD_LENGTH | UCP_MEM_ADVISE_PARAM_FIELD_ADVICE;

    (void)context;
    if ((params->field_mask & required) != required ||
        !ucp_range_contains((uintptr_t)memh->region.address, memh->region.length,
                            (uintptr_t)params->address, params->length)) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "ucp_mem_advise needs the advice, and a range inside the region");
    }
    return UCS_OK;
}

void ucp_mem_print_info(const char *mem_spec, ucp_context_h context, FILE *stream)
{
    static const ucs_syntax_t size_syntax = {.highest = PTRDIFF_MAX};
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .flags = UCP_MEM_MAP_ALLOCATE};
    ucs_items_t items = {.rest = mem_spec};
    ucs_value_t size;
    ucp_mem_h memh;

    if (!ucs_items_next(&items) || !ucs_parse_size(&size_syntax, items.item, &size) ||
        (ucs_items_next(&items) && !ucs_is_word(items.item, "host"))) {
        fprintf(stream, "# '%s' is not a size such as 4m or 4m,host\n", mem_spec);
        return;
    }
    params.length = size.size;
    if (ucp_mem_map(context, &params, &memh) != UCS_OK) {
        fprintf(stream, "# cannot allocate %s\n", mem_spec);
        return;
    }
    fprintf(stream, "#\n# UCP memory allocation\n#\n#  %zu bytes of shared host memory at %p\n#\n",
            memh->region.length, memh->region.address);
    ucp_mem_unmap(context, memh);
}
