#include <ucp/core/datatype.h>

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/core/context.h>

/* Operations count as users, so that a type may be destroyed while they run. */
typedef struct ucp_generic_type {
    ucp_generic_dt_ops_t ops;
    void *context;
    _Atomic size_t users;
} ucp_generic_type_t;

static ucp_generic_type_t *generic_of(ucp_datatype_t datatype)
{
    return (ucp_generic_type_t *)(uintptr_t)(datatype & ~(ucp_datatype_t)UCP_DATATYPE_CLASS_MASK);
}

static void drop_user(ucp_generic_type_t *type)
{
    if (atomic_fetch_sub(&type->users, 1) == 1) {
        free(type);
    }
}

ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops, void *context,
                                   ucp_datatype_t *datatype_p)
{
    ucp_generic_type_t *type = malloc(sizeof(*type));

    if (type == NULL) {
        return ucs_refuse_memory("create a datatype");
    }
    *type = (ucp_generic_type_t){*ops, context, 1};
    *datatype_p = (uintptr_t)type | UCP_DATATYPE_GENERIC;
    return UCS_OK;
}

void ucp_dt_destroy(ucp_datatype_t datatype)
{
    if ((datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_GENERIC) {
        drop_user(generic_of(datatype));
    }
}

ucs_status_t ucp_buffer_open_piece(ucp_worker_h worker, ucp_buffer_t *buffer, const void *data,
                                   size_t length, ucs_memory_type_t stated)
{
    uct_gpu_t *gpu = NULL;
    ucs_status_t status =
        worker != NULL ? ucp_memory_find_gpu(worker, data, length, stated, &gpu) : UCS_OK;

    *buffer = (ucp_buffer_t){(void *)data, status == UCS_OK ? length : 0,
                             gpu != NULL ? UCP_BUFFER_GPU : UCP_BUFFER_HOST, .gpu = gpu};
    return status;
}

ucs_status_t ucp_dt_query(ucp_datatype_t datatype, ucp_datatype_attr_t *attr)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE, .datatype = datatype};
    size_t count = UCP_PARAM(attr, UCP_DATATYPE_ATTR_FIELD_COUNT, count, 1);
    bool is_contiguous = (datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_CONTIG;
    ucp_buffer_t buffer;
    ucs_status_t status;

    if (!(attr->field_mask & UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE)) {
        return UCS_OK;
    }
    if (!is_contiguous && !(attr->field_mask & UCP_DATATYPE_ATTR_FIELD_BUFFER)) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "the size of this datatype depends on its buffer");
    }
    status = ucp_buffer_open_slowly(NULL, &buffer, is_contiguous ? "" : attr->buffer, count, &param,
                                    UCP_TO_PACK);
    attr->packed_size = buffer.length;
    ucp_buffer_close(&buffer);
    return status;
}

static ucs_status_t open_iov(ucp_worker_h worker, ucp_buffer_t *buffer, const ucp_dt_iov_t *iov,
                             size_t count, ucs_memory_type_t stated)
{
    bool has_device = false;
    size_t length = 0;

    if (iov == NULL && count > 0) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "the IOV array is NULL");
    }
    for (size_t i = 0; i < count; i++) {
        ucp_buffer_t entry = {0};
        ucs_status_t status = UCS_OK;

        if (iov[i].length > PTRDIFF_MAX - length || (iov[i].buffer == NULL && iov[i].length > 0)) {
            return ucs_refuse(UCS_ERR_INVALID_PARAM, "IOV entry %zu (%zu bytes at %p) is invalid",
                              i, iov[i].length, iov[i].buffer);
        }
        if (count == 1) {
            return ucp_buffer_open_piece(worker, buffer, iov->buffer, iov->length, stated);
        }
        if (worker != NULL && !ucp_is_surely_host(worker, stated) &&
            (status = ucp_buffer_open_piece(worker, &entry, iov[i].buffer, iov[i].length,
                                            stated)) != UCS_OK) {
            return status;
        }
        has_device |= ucp_buffer_is_on_gpu(&entry);
        length += iov[i].length;
    }
    *buffer = (ucp_buffer_t){(void *)iov, length, UCP_BUFFER_IOV,
                             .iov = {0, 0, has_device ? worker : NULL}};
    return UCS_OK;
}

static void open_generic(ucp_buffer_t *buffer, ucp_generic_type_t *type, const void *data,
                         size_t count, ucp_direction_t direction)
{
    void *state = direction == UCP_TO_PACK
                      ? type->ops.start_pack(type->context, data, count)
                      : type->ops.start_unpack(type->context, (void *)data, count);

    type->users++;
    *buffer =
        (ucp_buffer_t){state, type->ops.packed_size(state), UCP_BUFFER_GENERIC, .generic = type};
}

/* With no worker, only the length is wanted. */
ucs_status_t ucp_buffer_open_slowly(ucp_worker_h worker, ucp_buffer_t *buffer, const void *data,
                                    size_t count, const ucp_request_param_t *param,
                                    ucp_direction_t direction)
{
    ucp_datatype_t datatype = ucp_param_datatype(param);
    size_t length;

    ucp_buffer_wrap(buffer, NULL, 0);
    switch (datatype & UCP_DATATYPE_CLASS_MASK) {
    case UCP_DATATYPE_CONTIG:
        if (ucp_is_one_piece(data, count, param, &length)) {
            return ucp_buffer_open_piece(worker, buffer, data, length,
                                         ucp_param_memory_type(param));
        }
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "there cannot be %zu elements of %zu bytes at %p",
                          count, (size_t)(datatype >> UCP_DATATYPE_SHIFT), data);
    case UCP_DATATYPE_IOV:
        return open_iov(worker, buffer, data, count, ucp_param_memory_type(param));
    case UCP_DATATYPE_GENERIC:
        open_generic(buffer, generic_of(datatype), data, count, direction);
        return UCS_OK;
    default:
        return ucs_refuse(UCS_ERR_UNSUPPORTED,
                          "this call supports only contiguous, IOV and generic datatypes");
    }
}

void ucp_buffer_close(ucp_buffer_t *buffer)
{
    if (buffer->kind == UCP_BUFFER_GENERIC) {
        buffer->generic->ops.finish(buffer->data);
        drop_user(buffer->generic);
    }
    ucp_buffer_wrap(buffer, NULL, buffer->length);
}

static ucs_status_t move_piece(uct_gpu_t *gpu, char *own, char *bytes, size_t length,
                               ucp_direction_t direction)
{
    char *to = direction == UCP_TO_PACK ? bytes : own;
    const char *from = direction == UCP_TO_PACK ? own : bytes;

    if (gpu != NULL) {
        return uct_gpu_copy_now(gpu, to, from, length);
    }
    ucs_copy(to, from, length);
    return UCS_OK;
}

static ucs_status_t walk_iov(ucp_buffer_t *buffer, size_t offset, char *bytes, size_t length,
                             ucp_direction_t direction)
{
    ucs_status_t status = UCS_OK;

    while (length > 0 && status == UCS_OK) {
        const ucp_dt_iov_t *entry = (const ucp_dt_iov_t *)buffer->data + buffer->iov.index;
        size_t skipped = offset - buffer->iov.start;
        uct_gpu_t *gpu = NULL;
        size_t part;

        if (skipped >= entry->length) {
            buffer->iov.start += entry->length;
            buffer->iov.index++;
            continue;
        }
        part = ucs_min(length, entry->length - skipped);
        if (buffer->iov.worker != NULL) {
            status = ucp_memory_find_gpu(buffer->iov.worker, entry->buffer, entry->length,
                                         UCS_MEMORY_TYPE_UNKNOWN, &gpu);
        }
        if (status == UCS_OK) {
            status = move_piece(gpu, (char *)entry->buffer + skipped, bytes, part, direction);
        }
        offset += part;
        bytes += part;
        length -= part;
    }
    return status;
}

static ucs_status_t move(ucp_buffer_t *buffer, size_t offset, char *bytes, size_t length,
                         ucp_direction_t direction)
{
    return buffer->kind == UCP_BUFFER_IOV
               ? walk_iov(buffer, offset, bytes, length, direction)
               : move_piece(ucp_buffer_is_on_gpu(buffer) ? buffer->gpu : NULL,
                            (char *)buffer->data + offset, bytes, length, direction);
}

size_t ucp_buffer_pack(ucp_buffer_t *buffer, size_t offset, void *to, size_t room)
{
    if (room == 0) {
        return 0;
    }
    if (buffer->kind == UCP_BUFFER_GENERIC) {
        return ucs_min(room, buffer->generic->ops.pack(buffer->data, offset, to, room));
    }
    return move(buffer, offset, to, room, UCP_TO_PACK) == UCS_OK ? room : 0;
}

ucs_status_t ucp_buffer_scatter(ucp_buffer_t *buffer, size_t offset, const void *from,
                                size_t length)
{
    if (length == 0) {
        return UCS_OK;
    }
    if (buffer->kind == UCP_BUFFER_GENERIC) {
        return buffer->generic->ops.unpack(buffer->data, offset, from, length);
    }
    return move(buffer, offset, (char *)from, length, UCP_TO_UNPACK);
}
