// A stand-in for the NVIDIA device file, by which ucp_init knows to load the driver's double.
#ifndef TEST_GPU_DEVICE_DOUBLE_H
#define TEST_GPU_DEVICE_DOUBLE_H

#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <unistd.h>

inline bool has_device_double = getenv("TEST_CUDA_DOUBLE") != nullptr;

// NOLINTNEXTLINE(misc-definitions-in-headers): the suite is one unit
extern "C" int access(const char *name, int type) noexcept
{
    if (getenv("TEST_CUDA_DOUBLE") != nullptr && strstr(name, "/nvidia") != nullptr) {
        return has_device_double ? 0 : -1;
    }
    return faccessat(AT_FDCWD, name, type, 0);
}

#endif
