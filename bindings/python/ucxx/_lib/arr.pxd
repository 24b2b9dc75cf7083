from libc.stdint cimport uintptr_t


# Below this, handing the GIL over could cost more than the copy takes.
cdef enum:
    LONG_COPY = 65536


cdef class Array:
    cdef Py_buffer _view
    cdef object _capsule
    cdef readonly object obj
    cdef readonly uintptr_t ptr
    cdef readonly bint readonly

    cdef _open_dlpack(self)
    cdef void *bytes_to_send(self) except? NULL
    cdef void *bytes_to_fill(self) except? NULL
