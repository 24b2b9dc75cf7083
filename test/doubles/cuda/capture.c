/*
 * Graph capture, as far as other threads meet it. The double records no graph. While a capture in
 * the global mode lasts, an unsafe call fails and spoils it, unless its thread has another mode.
 */
#include "capture.h"

static const char *const unsafe_calls[] = {
    "cuMemAlloc",          "cuMemAllocManaged", "cuMemFree", "cuMemHostAlloc", "cuMemFreeHost",
    "cuStreamSynchronize", "cuEventQuery",      "cuMemcpy",  "cuMemcpyPeer"};

static _Thread_local CUstreamCaptureMode threads_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
static enum { NO_CAPTURE, CAPTURING, SPOILED } capture;
static CUstream captured;

CUresult check_capture(const char *call)
{
    if (capture == NO_CAPTURE || threads_mode != CU_STREAM_CAPTURE_MODE_GLOBAL) {
        return CUDA_SUCCESS;
    }
    for (size_t i = 0; i < sizeof(unsafe_calls) / sizeof(unsafe_calls[0]); i++) {
        if (is_named(call, unsafe_calls[i])) {
            capture = SPOILED;
            return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        }
    }
    return CUDA_SUCCESS;
}

CUstreamCaptureStatus capture_status(CUstream stream)
{
    if (capture == NO_CAPTURE || stream != captured) {
        return CU_STREAM_CAPTURE_STATUS_NONE;
    }
    return capture == SPOILED ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                              : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    CUstreamCaptureMode earlier = threads_mode;

    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    threads_mode = *mode;
    *mode = earlier;
    return leave(CUDA_SUCCESS);
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    if (hStream == NULL || mode != CU_STREAM_CAPTURE_MODE_GLOBAL || capture != NO_CAPTURE) {
        refuse("only one capture in the global mode is modelled");
    }
    capture = CAPTURING;
    captured = hStream;
    return leave(CUDA_SUCCESS);
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    if (hStream == NULL || capture == NO_CAPTURE) {
        return leave(CUDA_ERROR_ILLEGAL_STATE);
    }
    CUresult result = capture == SPOILED ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
    capture = NO_CAPTURE;
    *phGraph = NULL;
    return leave(result);
}
