/* What a handle points to. Objects are never freed, so that a dangling handle is always known. */
#ifndef CUDA_DOUBLE_OBJECT_H
#define CUDA_DOUBLE_OBJECT_H

#include "driver.h"

enum object_kind {
    CONTEXT,
    STREAM,
    DEFAULT_STREAM,
    EVENT,
    POOL,
    DEFAULT_POOL,
    MEMORY_HANDLE,
    MODULE
};

/* The first member of each. */
struct object {
    enum object_kind kind;
    enum { ALIVE, DESTROYED, LOST_WITH_CONTEXT } state;
    CUcontext context;
    struct object *next;
};

void *create_object(enum object_kind kind, size_t size, CUcontext context);
void destroy_object(struct object *object);
void lose_objects_of(CUcontext context);

/* Aborts on a handle that was destroyed, or is of another kind. */
CUresult check_object(const void *handle, enum object_kind kind);

#endif
