/* What the driver says of an address. */
#include "queue.h"
#include "region.h"

static unsigned memory_type_of(const struct region *region)
{
    if (region->base == 0) {
        return 0;
    }
    return region->kind == PINNED_MEMORY ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

/* The header gives no width for booleans or the mask; these are the widest that make sense. */
static void get_attribute(const struct region *region, CUpointer_attribute attribute, void *data)
{
    const struct reservation *reservation = region->mapping.reservation;

    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)data = region->context;
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)data = memory_type_of(region);
        break;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        *(unsigned *)data = region->syncs_memops;
        break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)data = region->buffer_id;
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)data = region->kind == MANAGED_MEMORY;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)data = region->device;
        break;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        *(unsigned *)data = region->base != 0 && region->kind == DEVICE_MEMORY;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)data = reservation == NULL ? region->base : reservation->base;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)data = reservation == NULL ? region->size : reservation->size;
        break;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        *(uint64_t *)data = region->handle_types;
        break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *(CUmemoryPool *)data = region->pool;
        break;
    default:
        refuse("pointer attribute %d is not modelled", attribute);
    }
}

CUresult cuPointerGetAttributes(unsigned int numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr)
{
    static const struct region unknown;

    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    const struct region *region = region_with(ptr);
    for (unsigned i = 0; i < numAttributes; i++) {
        get_attribute(region == NULL ? &unknown : region, attributes[i], data[i]);
    }
    return leave(CUDA_SUCCESS);
}

/* Unlike cuPointerGetAttributes, it refuses an unknown address and knows the block's id. */
CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    const struct region *region = region_with(ptr);
    if (region == NULL) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID) {
        *(unsigned long long *)data = region->block_id;
    } else {
        get_attribute(region, attribute, data);
    }
    return leave(CUDA_SUCCESS);
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    struct region *region = region_with(ptr);
    if (region == NULL || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    if (region->kind == VIRTUAL_MEMORY) {
        return leave(CUDA_ERROR_NOT_SUPPORTED);
    }
    region->syncs_memops = *(const unsigned *)value != 0;
    if (region->syncs_memops) {
        wait_for_synchronous_copies(region->bytes, region->size);
    }
    return leave(CUDA_SUCCESS);
}

CUresult cuMemGetAddressRange(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    const struct region *region = region_with(dptr);
    if (region == NULL) {
        return leave(CUDA_ERROR_NOT_FOUND);
    }
    if (pbase != NULL) {
        *pbase = region->base;
    }
    if (psize != NULL) {
        *psize = region->size;
    }
    return leave(CUDA_SUCCESS);
}
