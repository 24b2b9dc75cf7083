#include "object.h"

static const struct {
    const char *name;
    bool is_counted;
} kinds[] = {
    [CONTEXT] = {"context", false},
    [STREAM] = {"stream", true},
    [DEFAULT_STREAM] = {"default stream", false},
    [EVENT] = {"event", true},
    [POOL] = {"pool", true},
    [DEFAULT_POOL] = {"default pool", false},
    [MEMORY_HANDLE] = {"memory handle", true},
    [MODULE] = {"module", false},
};

static struct object *objects;

void *create_object(enum object_kind kind, size_t size, CUcontext context)
{
    struct object *object = allocate(size);

    *object = (struct object){kind, ALIVE, context, objects};
    objects = object;
    tally.live_objects += kinds[kind].is_counted;
    return object;
}

void destroy_object(struct object *object)
{
    object->state = DESTROYED;
    tally.live_objects -= kinds[object->kind].is_counted;
}

void lose_objects_of(CUcontext context)
{
    for (struct object *object = objects; object != NULL; object = object->next) {
        if (object->context == context && object->state == ALIVE) {
            object->state = LOST_WITH_CONTEXT;
            tally.live_objects -= kinds[object->kind].is_counted;
        }
    }
}

CUresult check_object(const void *handle, enum object_kind kind)
{
    const struct object *object = handle;

    if (object == NULL) {
        return CUDA_ERROR_INVALID_HANDLE;
    }
    if (object->kind != kind) {
        refuse("%p is no %s", handle, kinds[kind].name);
    }
    if (object->state == DESTROYED) {
        refuse("%s %p is used after it was destroyed", kinds[kind].name, handle);
    }
    return object->state == ALIVE ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}
