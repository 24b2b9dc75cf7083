/* A test double to preload: its all-reduce of float32 spoils the lowest bit of the last element. */
#include <dlfcn.h>
#include <tagwire/group.h>

ucs_status_t tw_all_reduce(const void *send, void *receive, size_t count, tw_type_t type,
                           tw_op_t op, tw_group_t *group, tw_request_t **request)
{
    __typeof__(tw_all_reduce) *real = dlsym(RTLD_NEXT, "tw_all_reduce");
    ucs_status_t status = real(send, receive, count, type, op, group, request);

    if (type == TW_FLOAT32 && count > 0) {
        ((uint32_t *)receive)[count - 1] ^= 1;
    }
    return status;
}
