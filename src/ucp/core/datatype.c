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
        return UCS_ERR_NO_MEMORY;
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
    status =
        ucp_buffer_open(&buffer, is_contiguous ? "" : attr->buffer, count, &param, UCP_TO_PACK);
    attr->packed_size = buffer.length;
    ucp_buffer_close(&buffer);
    return status;
}

static ucs_status_t open_iov(ucp_buffer_t *buffer, const ucp_dt_iov_t *iov, size_t count)
{
    size_t length = 0;

    if (iov == NULL && count > 0) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "the IOV array is NULL");
    }
    for (size_t i = 0; i < count; i++) {
        if (iov[i].length > PTRDIFF_MAX - length || (iov[i].buffer == NULL && iov[i].length > 0)) {
            return ucs_refuse(UCS_ERR_INVALID_PARAM, "IOV entry %zu (%zu bytes at %p) is invalid",
                              i, iov[i].length, iov[i].buffer);
        }
        length += iov[i].length;
    }
    if (count == 1) {
        ucp_buffer_wrap(buffer, iov->buffer, length);
    } else {
        *buffer = (ucp_buffer_t){(void *)iov, length, UCP_DATATYPE_IOV, .iov = {0, 0}};
    }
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
        (ucp_buffer_t){state, type->ops.packed_size(state), UCP_DATATYPE_GENERIC, .generic = type};
}

ucs_status_t ucp_buffer_open_scattered(ucp_buffer_t *buffer, const void *data, size_t count,
                                       const ucp_request_param_t *param, ucp_direction_t direction)
{
    ucp_datatype_t datatype = ucp_param_datatype(param);

    ucp_buffer_wrap(buffer, NULL, 0);
    if (!ucp_param_is_host(param)) {
        return ucs_refuse(UCS_ERR_UNSUPPORTED,
                          "memory type %d cannot be moved; only host memory can",
                          (int)param->memory_type);
    }
    switch (datatype & UCP_DATATYPE_CLASS_MASK) {
    case UCP_DATATYPE_CONTIG:
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "there cannot be %zu elements of %zu bytes at %p",
                          count, (size_t)(datatype >> UCP_DATATYPE_SHIFT), data);
    case UCP_DATATYPE_IOV:
        return open_iov(buffer, data, count);
    case UCP_DATATYPE_GENERIC:
        open_generic(buffer, generic_of(datatype), data, count, direction);
        return UCS_OK;
    default:
        return ucs_refuse(UCS_ERR_UNSUPPORTED,
                          "only contiguous, IOV and generic datatypes are supported");
    }
}

void ucp_buffer_close(ucp_buffer_t *buffer)
{
    if (buffer->kind == UCP_DATATYPE_GENERIC) {
        buffer->generic->ops.finish(buffer->data);
        drop_user(buffer->generic);
    }
    ucp_buffer_wrap(buffer, NULL, buffer->length);
}

static void walk_iov(ucp_buffer_t *buffer, size_t offset, char *bytes, size_t length,
                     ucp_direction_t direction)
{
    while (length > 0) {
        const ucp_dt_iov_t *entry = (const ucp_dt_iov_t *)buffer->data + buffer->iov.index;
        size_t skipped = offset - buffer->iov.start;
        size_t part;
        char *at;

        if (skipped >= entry->length) {
            buffer->iov.start += entry->length;
            buffer->iov.index++;
            continue;
        }
        part = ucs_min(length, entry->length - skipped);
        at = (char *)entry->buffer + skipped;
        memcpy(direction == UCP_TO_PACK ? bytes : at, direction == UCP_TO_PACK ? at : bytes, part);
        offset += part;
        bytes += part;
        length -= part;
    }
}

size_t ucp_buffer_pack(ucp_buffer_t *buffer, size_t offset, void *to, size_t room)
{
    if (room == 0) {
        return 0;
    }
    if (buffer->kind == UCP_DATATYPE_GENERIC) {
        return ucs_min(room, buffer->generic->ops.pack(buffer->data, offset, to, room));
    }
    if (buffer->kind == UCP_DATATYPE_IOV) {
        walk_iov(buffer, offset, to, room, UCP_TO_PACK);
    } else {
        ucs_copy(to, (const char *)buffer->data + offset, room);
    }
    return room;
}

ucs_status_t ucp_buffer_scatter(ucp_buffer_t *buffer, size_t offset, const void *from,
                                size_t length)
{
    if (buffer->kind == UCP_DATATYPE_GENERIC && length > 0) {
        return buffer->generic->ops.unpack(buffer->data, offset, from, length);
    }
    walk_iov(buffer, offset, (char *)from, length, UCP_TO_UNPACK);
    return UCS_OK;
}
