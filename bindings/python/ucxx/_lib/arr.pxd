from libc.stdint cimport uintptr_t


# Below this, handing the GIL over could cost more than the copy takes.
cdef enum:
    LONG_COPY = 65536

# How an array's elements lie in memory. FLAT suits either order, as one dimension does.
cdef enum:
    FLAT, C_ORDER, FORTRAN_ORDER


cdef class Array:
    cdef Py_buffer _view
    cdef object _capsule
    cdef readonly object obj
    cdef object _element  # a dtype, a name, or DLPack's code, bits and lanes; or else None
    cdef readonly uintptr_t ptr
    cdef readonly bint readonly
    cdef readonly bint cuda
    cdef uintptr_t _stream  # on which device memory may still be in use; 0 if there is none
    cdef uintptr_t _usual_stream  # which that is, for a DLPack producer
    cdef uintptr_t _busy_context  # the memory's, if its stream had work at the last check; else 0

    cdef _lay_out(self, shape, strides, Py_ssize_t itemsize)
    cdef _open_buffer(self)
    cdef _open_exporter(self, obj)
    cdef _open_cuda_interface(self, interface)
    cdef _open_dlpack(self, obj)
    cdef int memory_order(self) noexcept
    cpdef require_order(self, int order)
    cdef bint is_constant(self)
    cdef bint is_device_frame(self) except -1
    cpdef int synchronize(self) except -1
    cpdef int precede(self, uintptr_t stream) except -1
    cdef void *bytes_to_send(self) except? NULL
    cdef void *bytes_to_fill(self) except? NULL
