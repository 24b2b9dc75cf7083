#include "context.h"

#include "queue.h"
#include "region.h"

/* Deep enough that only pushes without pops get there. */
enum { MAX_DEPTH = 64 };

static _Thread_local CUcontext stack[MAX_DEPTH];
static _Thread_local unsigned depth;

CUcontext current_context(void)
{
    return depth == 0 ? NULL : stack[depth - 1];
}

static CUresult check_active(CUcontext context)
{
    if (context == NULL) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    return context->is_active ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult check_current_context(void)
{
    return check_active(current_context());
}

CUcontext create_context(CUdevice device)
{
    CUcontext context = create_object(CONTEXT, sizeof(*context), NULL);

    context->device = device;
    return context;
}

void activate_context(CUcontext context)
{
    static unsigned long long last_id;

    if (!context->is_active) {
        context->is_active = true;
        context->id = ++last_id;
        context->flags = 0;
        tally.contexts++;
    }
}

void deactivate_context(CUcontext context)
{
    if (context->is_active) {
        context->is_active = false;
        tally.contexts--;
        lose_objects_of(context);
        close_streams_of(context);
        wait_for_context(context);
        free_regions_of(context);
    }
}

void wait_for_device(void)
{
    if (current_context() != NULL) {
        wait_for_context(current_context());
    }
}

static CUresult push(CUcontext context)
{
    if (check_object(context, CONTEXT) != CUDA_SUCCESS) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (depth == MAX_DEPTH) {
        refuse("%d contexts were pushed and not popped", MAX_DEPTH);
    }
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext *pctx, CUctxCreateParams *ctxCreateParams __attribute__((unused)),
                     unsigned int flags, CUdevice dev)
#else
CUresult cuCtxCreate(CUcontext *pctx, unsigned int flags, CUdevice dev)
#endif
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (!is_device(dev)) {
        return leave(CUDA_ERROR_INVALID_DEVICE);
    }
    if ((flags & ~CU_CTX_FLAGS_MASK) != 0) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    *pctx = create_context(dev);
    activate_context(*pctx);
    (*pctx)->flags = flags;
    return leave(push(*pctx));
}

CUresult cuCtxDestroy(CUcontext ctx)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (check_object(ctx, CONTEXT) != CUDA_SUCCESS || is_primary_context(ctx)) {
        return leave(CUDA_ERROR_INVALID_CONTEXT);
    }
    destroy_object(&ctx->object);
    deactivate_context(ctx);
    if (current_context() == ctx) {
        depth--;
    }
    return leave(CUDA_SUCCESS);
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    return leave(push(ctx));
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (depth == 0) {
        return leave(CUDA_ERROR_INVALID_CONTEXT);
    }
    if (pctx != NULL) {
        *pctx = current_context();
    }
    depth--;
    return leave(CUDA_SUCCESS);
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (depth > 0) {
        depth--;
    }
    return leave(ctx == NULL ? CUDA_SUCCESS : push(ctx));
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    *pctx = current_context();
    return leave(CUDA_SUCCESS);
}

CUresult cuCtxGetId(CUcontext ctx, unsigned long long *ctxId)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    CUcontext context = ctx == NULL ? current_context() : ctx;
    CUresult result = check_active(context);
    if (result == CUDA_SUCCESS) {
        *ctxId = context->id;
    }
    return leave(result);
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    *device = stack[depth - 1]->device;
    return leave(CUDA_SUCCESS);
}

CUresult cuCtxGetFlags(unsigned int *flags)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    *flags = stack[depth - 1]->flags;
    return leave(CUDA_SUCCESS);
}

CUresult cuCtxSetFlags(unsigned int flags)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    if ((flags & ~CU_CTX_FLAGS_MASK) != 0) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    stack[depth - 1]->flags = flags;
    return leave(CUDA_SUCCESS);
}

CUresult cuCtxSynchronize(void)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    wait_for_context(current_context());
    return leave(CUDA_SUCCESS);
}
