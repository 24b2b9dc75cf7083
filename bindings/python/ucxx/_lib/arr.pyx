"""A view of any object's memory, which keeps that memory where it is."""

from cpython.buffer cimport (
    PyBUF_STRIDES, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_CheckBuffer, PyObject_GetBuffer
)
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memmove

from ucxx.exceptions import UCXUnsupportedError

# The layouts of the DLPack standard, version 1.
cdef struct DLTensor:
    char *data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t type_code
    uint8_t bits
    uint16_t lanes
    int64_t *shape
    int64_t *strides
    uint64_t byte_offset

cdef struct DLVersionedTensor:
    uint32_t major
    uint32_t minor
    void *manager
    void *deleter
    uint64_t flags
    DLTensor tensor

cdef enum:
    DL_CPU = 1
    DL_PINNED_HOST = 3
    DL_READ_ONLY = 1
    DL_IS_COPY = 2


cdef void move(void *target, void *source, size_t length) noexcept:
    if length >= LONG_COPY:
        with nogil:
            memmove(target, source, length)
    elif length > 0:
        memmove(target, source, length)


cdef class Array:
    def __cinit__(self, obj):
        self.obj = obj
        if PyObject_CheckBuffer(obj):
            if type(obj) is not bytes and type(obj) is not bytearray:
                if getattr(getattr(obj, "dtype", None), "hasobject", False):
                    raise TypeError("an array of Python objects holds only pointers; pickle it")
            PyObject_GetBuffer(obj, &self._view, PyBUF_STRIDES)
        elif hasattr(obj, "__cuda_array_interface__"):
            raise UCXUnsupportedError("only host memory can be moved")
        elif hasattr(obj, "__dlpack__"):
            self._open_dlpack()
        else:
            raise TypeError(
                f"a {type(obj).__name__} has neither the buffer protocol nor DLPack; "
                "pass bytes, a memoryview or an array"
            )
        self.ptr = <uintptr_t>self._view.buf
        self.readonly = self._view.readonly

    cdef _open_dlpack(self):
        cdef DLVersionedTensor *versioned
        cdef DLTensor *tensor
        cdef Py_buffer *view = &self._view

        # Left unconsumed, the capsule keeps the tensor alive and frees it in the end.
        try:
            capsule = self.obj.__dlpack__(max_version=(1, 0))
        except TypeError:
            capsule = self.obj.__dlpack__()
        if PyCapsule_IsValid(capsule, "dltensor_versioned"):
            versioned = <DLVersionedTensor *>PyCapsule_GetPointer(capsule, "dltensor_versioned")
            tensor = &versioned.tensor
            view.readonly = (versioned.flags & (DL_READ_ONLY | DL_IS_COPY)) != 0
        else:
            tensor = <DLTensor *>PyCapsule_GetPointer(capsule, "dltensor")
        if tensor.device_type != DL_CPU and tensor.device_type != DL_PINNED_HOST:
            raise UCXUnsupportedError("only host memory can be moved")
        if tensor.bits * tensor.lanes % 8 != 0:
            raise UCXUnsupportedError("elements must be whole bytes")
        self._capsule = capsule
        view.shape = <Py_ssize_t *>PyMem_Malloc(2 * tensor.ndim * sizeof(Py_ssize_t))
        if view.shape == NULL:
            raise MemoryError()
        view.strides = view.shape + tensor.ndim
        view.buf = tensor.data + tensor.byte_offset
        view.ndim = tensor.ndim
        view.len = view.itemsize = tensor.bits * tensor.lanes // 8
        for axis in reversed(range(tensor.ndim)):
            view.shape[axis] = tensor.shape[axis]
            view.strides[axis] = view.len
            if tensor.strides != NULL:
                view.strides[axis] = tensor.strides[axis] * view.itemsize
            view.len *= tensor.shape[axis]

    def __dealloc__(self):
        if <void *>self._view.obj != NULL:
            PyBuffer_Release(&self._view)
        else:
            PyMem_Free(self._view.shape)

    cdef void *bytes_to_send(self) except? NULL:
        if not PyBuffer_IsContiguous(&self._view, b"A"):
            raise ValueError("the array is not contiguous; see numpy.ascontiguousarray")
        return self._view.buf

    cdef void *bytes_to_fill(self) except? NULL:
        if self.readonly:
            raise ValueError(f"cannot receive into a read-only {type(self.obj).__name__}")
        return self.bytes_to_send()

    def read(self, size_t length):
        """A copy of the first bytes."""
        cdef void *start = self.bytes_to_send()
        cdef bytes copy = PyBytes_FromStringAndSize(NULL, min(length, <size_t>self._view.len))

        move(<char *>copy, start, len(copy))
        return copy

    def write(self, data):
        """Copies as much of `data` as fits."""
        cdef Array source = Array(data)
        cdef void *start = source.bytes_to_send()
        cdef void *target = self.bytes_to_fill()

        move(target, start, min(source._view.len, self._view.len))

    @property
    def nbytes(self):
        return self._view.len

    @property
    def itemsize(self):
        return self._view.itemsize

    @property
    def ndim(self):
        return self._view.ndim

    @property
    def shape(self):
        return tuple([self._view.shape[axis] for axis in range(self._view.ndim)])

    @property
    def strides(self):
        if self._view.strides == NULL:
            return memoryview(self.obj).strides
        return tuple([self._view.strides[axis] for axis in range(self._view.ndim)])

    @property
    def c_contiguous(self):
        return PyBuffer_IsContiguous(&self._view, b"C")

    @property
    def f_contiguous(self):
        return PyBuffer_IsContiguous(&self._view, b"F")

    @property
    def contiguous(self):
        return PyBuffer_IsContiguous(&self._view, b"A")

    @property
    def cuda(self):
        return False
