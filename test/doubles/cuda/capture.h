/* What a graph capture forbids. */
#ifndef CUDA_DOUBLE_CAPTURE_H
#define CUDA_DOUBLE_CAPTURE_H

#include "driver.h"

CUresult check_capture(const char *call);

CUstreamCaptureStatus capture_status(CUstream stream);

#endif
