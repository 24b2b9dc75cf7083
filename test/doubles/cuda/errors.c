/* The texts of the results that the double can give. */
#include "driver.h"

static const struct {
    CUresult result;
    const char *text;
} texts[] = {
    {CUDA_SUCCESS, "no error"},
    {CUDA_ERROR_INVALID_VALUE, "invalid argument"},
    {CUDA_ERROR_OUT_OF_MEMORY, "out of memory"},
    {CUDA_ERROR_NOT_INITIALIZED, "not initialized"},
    {CUDA_ERROR_INVALID_DEVICE, "invalid device"},
    {CUDA_ERROR_INVALID_CONTEXT, "invalid context"},
    {CUDA_ERROR_ALREADY_MAPPED, "already mapped"},
    {CUDA_ERROR_INVALID_HANDLE, "invalid handle"},
    {CUDA_ERROR_NOT_FOUND, "not found"},
    {CUDA_ERROR_NOT_READY, "not ready"},
    {CUDA_ERROR_CONTEXT_IS_DESTROYED, "context is destroyed"},
    {CUDA_ERROR_NOT_PERMITTED, "not permitted"},
    {CUDA_ERROR_NOT_SUPPORTED, "not supported"},
    {CUDA_ERROR_ILLEGAL_STATE, "illegal state"},
    {CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture"},
    {CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture has been spoiled"},
    {CUDA_ERROR_UNKNOWN, "unknown error"},
};

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    if (!enter(__func__, NEEDS_NOTHING)) {
        return refusal;
    }
    for (size_t i = 0; i < sizeof(texts) / sizeof(texts[0]); i++) {
        if (texts[i].result == error) {
            *pStr = texts[i].text;
            return leave(CUDA_SUCCESS);
        }
    }
    *pStr = NULL;
    return leave(CUDA_ERROR_INVALID_VALUE);
}
