/* Contexts, and each thread's stack of them. */
#ifndef CUDA_DOUBLE_CONTEXT_H
#define CUDA_DOUBLE_CONTEXT_H

#include "object.h"

struct CUctx_st {
    struct object object;
    CUdevice device;
    bool is_active;
    unsigned flags;
    unsigned long long id; /* new at each activation */
};

/* Null if the thread has none. */
CUcontext current_context(void);
CUresult check_current_context(void);

/* A context starts inactive. Deactivation waits for its work, and then frees what it owns. */
CUcontext create_context(CUdevice device);
void activate_context(CUcontext context);
void deactivate_context(CUcontext context);

/* What freeing and unmapping may do: waits for all the work of the current context, if any. */
void wait_for_device(void);

bool is_primary_context(CUcontext context);

#endif
