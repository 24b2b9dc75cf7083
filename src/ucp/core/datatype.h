/* A caller's buffer of any datatype, seen as a run of bytes that is read or written in order. */
#ifndef UCP_CORE_DATATYPE_H
#define UCP_CORE_DATATYPE_H

#include <ucp/core/memory.h>

typedef enum { UCP_TO_PACK, UCP_TO_UNPACK } ucp_direction_t;

typedef enum {
    UCP_BUFFER_HOST, /* one piece of host memory, which is called contiguous */
    UCP_BUFFER_GPU,  /* one piece of GPU memory */
    UCP_BUFFER_IOV,
    UCP_BUFFER_GENERIC
} ucp_buffer_kind_t;

typedef struct {
    void *data; /* the bytes, the ucp_dt_iov_t array, or the generic type's state */
    size_t length;
    ucp_buffer_kind_t kind;
    union {
        struct {
            size_t index;
            size_t start;        /* the offset at which entry `index` begins */
            ucp_worker_h worker; /* if an entry is GPU memory; else NULL */
        } iov;
        struct ucp_generic_type *generic;
        uct_gpu_t *gpu;
    };
} ucp_buffer_t;

UCS_INLINE ucp_datatype_t ucp_param_datatype(const ucp_request_param_t *param)
{
    return ucs_unlikely(param->op_attr_mask & UCP_OP_ATTR_FIELD_DATATYPE) ? param->datatype
                                                                          : ucp_dt_make_contig(1);
}

/* True, with their length, if the arguments describe one piece of memory. */
UCS_INLINE bool ucp_is_one_piece(const void *data, size_t count, const ucp_request_param_t *param,
                                 size_t *length)
{
    ucp_datatype_t datatype = ucp_param_datatype(param);

    *length = count;
    if (ucs_unlikely(datatype != ucp_dt_make_contig(1)) &&
        ((datatype & UCP_DATATYPE_CLASS_MASK) != UCP_DATATYPE_CONTIG ||
         __builtin_mul_overflow(count, datatype >> UCP_DATATYPE_SHIFT, length))) {
        return false;
    }
    return ucs_likely(*length <= PTRDIFF_MAX) &&
           !ucs_unlikely(ucs_unlikely(data == NULL) && *length != 0);
}

/* The same for one piece of host memory, which need not wait for a CUDA stream. */
UCS_INLINE bool ucp_is_plain(ucp_worker_h worker, const void *data, size_t count,
                             const ucp_request_param_t *param, size_t *length)
{
    ucs_memory_type_t stated = ucp_param_memory_type(param);

    return ucp_is_one_piece(data, count, param, length) &&
           (ucs_likely(stated == UCS_MEMORY_TYPE_UNKNOWN && ucp_is_surely_host(worker, stated)) ||
            (worker->orders.current == NULL && ucp_is_host(worker, data, *length, stated)));
}

/* As ucp_is_plain, but false where only the GPU's driver could tell. It calls no function. */
UCS_INLINE bool ucp_is_surely_plain(ucp_worker_h worker, const void *data, size_t count,
                                    const ucp_request_param_t *param, size_t *length)
{
    return ucp_is_one_piece(data, count, param, length) &&
           ucp_is_surely_host(worker, ucp_param_memory_type(param));
}

UCS_INLINE void ucp_buffer_wrap(ucp_buffer_t *buffer, const void *data, size_t length)
{
    buffer->data = (void *)data;
    buffer->length = length;
    buffer->kind = UCP_BUFFER_HOST;
}

UCS_INLINE bool ucp_buffer_is_host_piece(const ucp_buffer_t *buffer)
{
    return buffer->kind == UCP_BUFFER_HOST;
}

UCS_INLINE bool ucp_buffer_is_on_gpu(const ucp_buffer_t *buffer)
{
    return buffer->kind == UCP_BUFFER_GPU;
}

UCS_INLINE bool ucp_buffer_is_one_piece(const ucp_buffer_t *buffer)
{
    return buffer->kind <= UCP_BUFFER_GPU;
}

/* Whether ucp_buffer_pack gives all that it is asked for. */
UCS_INLINE bool ucp_buffer_packs_fully(const ucp_buffer_t *buffer)
{
    return buffer->kind == UCP_BUFFER_HOST ||
           (buffer->kind == UCP_BUFFER_IOV && buffer->iov.worker == NULL);
}

/* Describes one piece of host or GPU memory. A failure is logged, and leaves the buffer empty. */
ucs_status_t ucp_buffer_open_piece(ucp_worker_h worker, ucp_buffer_t *buffer, const void *data,
                                   size_t length, ucs_memory_type_t stated);

ucs_status_t ucp_buffer_open_slowly(ucp_worker_h worker, ucp_buffer_t *buffer, const void *data,
                                    size_t count, const ucp_request_param_t *param,
                                    ucp_direction_t direction);

/* Describes a public call's buffer. A failure is logged, and leaves the buffer empty. */
UCS_INLINE ucs_status_t ucp_buffer_open(ucp_worker_h worker, ucp_buffer_t *buffer, const void *data,
                                        size_t count, const ucp_request_param_t *param,
                                        ucp_direction_t direction)
{
    size_t length;

    if (ucs_unlikely(!ucp_is_surely_plain(worker, data, count, param, &length))) {
        return ucp_buffer_open_slowly(worker, buffer, data, count, param, direction);
    }
    ucp_buffer_wrap(buffer, data, length);
    return UCS_OK;
}

/* Needed only for a buffer that is not contiguous. */
void ucp_buffer_close(ucp_buffer_t *buffer);

/* `room` bytes must be left from `offset`. A generic type may give fewer; a failed GPU, none. */
size_t ucp_buffer_pack(ucp_buffer_t *buffer, size_t offset, void *to, size_t room);

/* The reason to log when ucp_buffer_pack has given no bytes at all. */
static inline const char *ucp_buffer_why_unreadable(const ucp_buffer_t *buffer)
{
    return buffer->kind == UCP_BUFFER_GENERIC
               ? "a generic datatype's pack gave no bytes before its packed size was reached"
               : "the GPU memory of a message could not be read";
}

ucs_status_t ucp_buffer_scatter(ucp_buffer_t *buffer, size_t offset, const void *from,
                                size_t length);

/* Writes bytes at an offset of the buffer. The caller has checked that they fit. */
UCS_INLINE ucs_status_t ucp_buffer_unpack(ucp_buffer_t *buffer, size_t offset, const void *from,
                                          size_t length)
{
    if (ucs_unlikely(!ucp_buffer_is_host_piece(buffer))) {
        return ucp_buffer_scatter(buffer, offset, from, length);
    }
    if (length != 0) {
        ucs_copy((char *)buffer->data + offset, from, length);
    }
    return UCS_OK;
}

#endif
