#include <ucp/core/region.h>

#include <sched.h>
#include <stdlib.h>
#include <ucp/core/context.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

void ucp_regions_init(ucp_regions_t *regions)
{
    pthread_mutex_init(&regions->mutex, NULL);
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
    ucs_status_t status = ucp_region_obtain_memory(params, &wanted, &reason);
    ucp_mem_h memh = status == UCS_OK ? take_slot(&context->regions) : NULL;

    if (status == UCS_OK && memh == NULL) {
        status =
            ucs_fail(&reason, UCS_ERR_NO_MEMORY, "%d regions are mapped, or " UCS_OUT_OF_MEMORY,
                     UCP_REGIONS_PER_PAGE * UCP_REGION_PAGES);
    }
    if (status != UCS_OK) {
        ucp_region_release_memory(&wanted);
        return ucs_refuse(status, "cannot map memory: %s", reason.text);
    }
    memh->context = context;
    memh->owner = getpid();
    memh->rights =
        UCP_PARAM(params, UCP_MEM_MAP_PARAM_FIELD_PROT, prot, UCP_EVERY_RIGHT) & UCP_EVERY_RIGHT;
    memh->region = wanted.region;
    memh->memory = wanted.memory;
    memh->is_gpu_allocation = wanted.is_gpu_allocation;
    memh->is_exported = false;
    memh->local_granter = NULL;
    memh->local_grant = NULL;
    if (memh->memory.type == UCS_MEMORY_TYPE_HOST) {
        ucs_rcache_declare(&memh->declared, memh->region.address, memh->region.length,
                           memh->region.file_size > 0 ? UCS_LIBRARY_MEMORY : UCS_PROGRAM_MEMORY);
    }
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

static void end_copies(ucp_context_h context, uint64_t stamp)
{
    for (unsigned i = 0; i < context->domain_count; i++) {
        if (context->domains[i]->transport->end_puts != NULL) {
            context->domains[i]->transport->end_puts(context->domains[i], stamp);
        }
    }
}

ucs_status_t ucp_mem_unmap(ucp_context_h context, ucp_mem_h memh)
{
    ucp_regions_t *regions = &context->regions;
    uint64_t secret =
        memh != NULL && memh->context == context ? atomic_exchange(&memh->secret, 0) : 0;

    if (secret == 0) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "that is not a mapped region of this context");
    }
    /* A forked child shares the stamp with its parent, whose region lives on. */
    if (memh->owner == getpid()) {
        *(_Atomic uint64_t *)memh->region.stamp = 0;
        end_copies(context, secret);
    }
    /* Pairs with each pin: either its user sees no secret, or we see that user. */
    while (memh->users > 0) {
        sched_yield();
    }
    ucp_region_withdraw(memh);
    ucs_rcache_withdraw(&memh->declared);
    ucp_region_release_memory(memh);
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
    fprintf(stream, "#\n# UCP memory allocation\n#\n#  %zu bytes of %s host memory at %p\n#\n",
            memh->region.length, memh->region.fd >= 0 ? "shared" : "private", memh->region.address);
    ucp_mem_unmap(context, memh);
}
