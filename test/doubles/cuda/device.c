/* What the driver and its devices say of themselves. */
#include "driver.h"

#include <stdio.h>

static const size_t default_total_memory = (size_t)16 << 30;

bool is_device(CUdevice device)
{
    return device >= 0 && device < DEVICE_COUNT;
}

bool is_device_location(const CUmemLocation *location)
{
    return location->type == CU_MEM_LOCATION_TYPE_DEVICE && is_device(location->id);
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    if (!enter(__func__, NEEDS_NOTHING)) {
        return refusal;
    }
    if (driverVersion == NULL) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    *driverVersion = CUDA_VERSION;
    return leave(CUDA_SUCCESS);
}

CUresult cuDeviceGetCount(int *count)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    *count = DEVICE_COUNT;
    return leave(CUDA_SUCCESS);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (!is_device(ordinal)) {
        return leave(CUDA_ERROR_INVALID_DEVICE);
    }
    *device = ordinal;
    return leave(CUDA_SUCCESS);
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (!is_device(dev)) {
        return leave(CUDA_ERROR_INVALID_DEVICE);
    }
    *bytes = number_setting("CUDA_DOUBLE_TOTAL_MEM", default_total_memory);
    return leave(CUDA_SUCCESS);
}

/* The memory is an H100's. */
CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    enum { MEMORY_KILOHERTZ = 2619000, BUS_BITS = 5120 };

    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (!is_device(dev)) {
        return leave(CUDA_ERROR_INVALID_DEVICE);
    }
    switch (attrib) {
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
        *pi = MEMORY_KILOHERTZ;
        break;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
        *pi = BUS_BITS;
        break;
    default:
        refuse("device attribute %d is not modelled", attrib);
    }
    return leave(CUDA_SUCCESS);
}

static CUresult describe(char *text, int size, const char *format, CUdevice device)
{
    if (!is_device(device)) {
        return CUDA_ERROR_INVALID_DEVICE;
    }
    if (text == NULL || size <= 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    snprintf(text, size, format, device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    return leave(describe(name, len, "CUDA test double %d", dev));
}

/* With capitals, as the driver has it, while sysfs has small letters. */
CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    return leave(describe(pciBusId, len, "0000:C%d:00.0", dev));
}
