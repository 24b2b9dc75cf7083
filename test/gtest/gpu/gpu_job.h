// Jobs whose ranks have a GPU.
#ifndef TEST_GPU_GPU_JOB_H
#define TEST_GPU_GPU_JOB_H

#include "../group/model.h"
#include "gpu.h"

inline void copy_by_driver(void *to, const void *from, size_t length)
{
    if (length > 0) {
        CU(cuMemcpy, reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from),
           length);
        CU(cuCtxSynchronize);
    }
}

// A group learns at its start whether there may be a GPU, and the double has no device files.
inline void run_gpu_job(int size, Placement placement,
                        const std::function<void(tw_group_t *&, int)> &body,
                        const tw_group_options_t &options = quiet)
{
    in_child([&] {
        DRIVER(cuInit);
        run_job(
            size, placement,
            [&](tw_group_t *&group, int rank) {
                start_gpu();
                body(group, rank);
            },
            options);
    });
}

#endif
