/* A caller's buffer of any datatype, seen as a run of bytes that is read or written in order. */
#ifndef UCP_CORE_DATATYPE_H
#define UCP_CORE_DATATYPE_H

#include <ucp/api/ucp.h>
#include <ucs/sys/compiler.h>

typedef enum { UCP_TO_PACK, UCP_TO_UNPACK } ucp_direction_t;

typedef struct {
    void *data; /* the bytes, the ucp_dt_iov_t array, or the generic type's state */
    size_t length;
    enum ucp_dt_type kind;
    union {
        struct {
            size_t index;
            size_t start; /* the offset at which entry `index` begins */
        } iov;
        struct ucp_generic_type *generic;
    };
} ucp_buffer_t;

UCS_INLINE bool ucp_param_is_host(const ucp_request_param_t *param)
{
    return !(param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMORY_TYPE) ||
           param->memory_type == UCS_MEMORY_TYPE_HOST ||
           param->memory_type == UCS_MEMORY_TYPE_UNKNOWN;
}

UCS_INLINE ucp_datatype_t ucp_param_datatype(const ucp_request_param_t *param)
{
    return (param->op_attr_mask & UCP_OP_ATTR_FIELD_DATATYPE) ? param->datatype
                                                              : ucp_dt_make_contig(1);
}

/* True, with their length, if the arguments describe plain bytes in host memory. */
UCS_INLINE bool ucp_is_plain(const void *data, size_t count, const ucp_request_param_t *param,
                             size_t *length)
{
    ucp_datatype_t datatype = ucp_param_datatype(param);

    return (datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_CONTIG &&
           !__builtin_mul_overflow(count, datatype >> UCP_DATATYPE_SHIFT, length) &&
           *length <= PTRDIFF_MAX && (data != NULL || *length == 0) && ucp_param_is_host(param);
}

UCS_INLINE void ucp_buffer_wrap(ucp_buffer_t *buffer, const void *data, size_t length)
{
    buffer->data = (void *)data;
    buffer->length = length;
    buffer->kind = UCP_DATATYPE_CONTIG;
}

UCS_INLINE bool ucp_buffer_is_contiguous(const ucp_buffer_t *buffer)
{
    return buffer->kind == UCP_DATATYPE_CONTIG;
}

ucs_status_t ucp_buffer_open_scattered(ucp_buffer_t *buffer, const void *data, size_t count,
                                       const ucp_request_param_t *param, ucp_direction_t direction);

/* A failure is logged, and leaves the buffer empty. */
UCS_INLINE ucs_status_t ucp_buffer_open(ucp_buffer_t *buffer, const void *data, size_t count,
                                        const ucp_request_param_t *param, ucp_direction_t direction)
{
    size_t length;

    if (ucs_unlikely(!ucp_is_plain(data, count, param, &length))) {
        return ucp_buffer_open_scattered(buffer, data, count, param, direction);
    }
    ucp_buffer_wrap(buffer, data, length);
    return UCS_OK;
}

/* Needed only for a buffer that is not contiguous. */
void ucp_buffer_close(ucp_buffer_t *buffer);

/* `room` bytes must be left from `offset`. Only a generic type returns fewer. */
size_t ucp_buffer_pack(ucp_buffer_t *buffer, size_t offset, void *to, size_t room);

ucs_status_t ucp_buffer_scatter(ucp_buffer_t *buffer, size_t offset, const void *from,
                                size_t length);

/* The bytes must fit. */
UCS_INLINE ucs_status_t ucp_buffer_unpack(ucp_buffer_t *buffer, size_t offset, const void *from,
                                          size_t length)
{
    if (ucs_unlikely(!ucp_buffer_is_contiguous(buffer))) {
        return ucp_buffer_scatter(buffer, offset, from, length);
    }
    if (length != 0) {
        ucs_copy((char *)buffer->data + offset, from, length);
    }
    return UCS_OK;
}

#endif
