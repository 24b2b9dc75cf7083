"""A view of any object's memory, which keeps that memory where it is."""

cimport cython
from cpython.buffer cimport (
    PyBUF_STRIDES, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_CheckBuffer, PyObject_GetBuffer
)
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memmove

import sys

import numpy

from ucxx import _cuda_memory, _cuda_streams
from ucxx.exceptions import UCXUnsupportedError, misordered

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
    DL_CUDA = 2
    DL_PINNED_HOST = 3
    DL_CUDA_MANAGED = 13
    DL_READ_ONLY = 1
    DL_IS_COPY = 2

cdef uintptr_t LEGACY_STREAM = _cuda_memory.LEGACY_STREAM

cdef dict DL_TYPE_NAMES = {
    0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool",
    10: "float8_e4m3fn", 12: "float8_e5m2",
}


cdef int move(
    void *target, bint to_device, void *source, bint from_device, size_t length
) except -1:
    if length == 0:
        return 0
    if to_device and from_device:
        _cuda_memory.copy_between_devices(<uintptr_t>target, <uintptr_t>source, length)
    elif to_device or from_device:
        on_device = <uintptr_t>(target if to_device else source)
        _cuda_memory.copy(<uintptr_t>target, <uintptr_t>source, length, on_device)
    elif length >= LONG_COPY:
        with nogil:
            memmove(target, source, length)
    else:
        memmove(target, source, length)
    return 0


cdef object ndarray = numpy.ndarray
cdef object HOST_TYPES = frozenset((bytes, bytearray, memoryview))
cdef object last_plain_type = None


cdef inline int refuse_pointers(element) except -1:
    global last_plain_type
    if element is not last_plain_type:
        if getattr(element, "hasobject", False):
            raise TypeError("an array of Python objects holds only pointers; pickle it")
        last_plain_type = element
    return 0


cdef bint is_instance(obj, str module, str name) except -1:
    """Of a library's class, without importing the library."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(obj, kind)


# The cycle collector would clear a memoryview while this still holds its buffer.
@cython.no_gc
cdef class Array:
    def __cinit__(self, obj, uintptr_t stream=LEGACY_STREAM):
        """`stream` is the one on which the memory is to be used."""
        self.obj, self._usual_stream = obj, stream
        if type(obj) is ndarray or type(obj) in HOST_TYPES:
            self._open_buffer()
        elif is_instance(obj, "torch", "Tensor") and obj.is_floating_point() and obj.itemsize == 1:
            # PyTorch exports its 8-bit floats by neither protocol, or in new releases by one.
            self._open_exporter(obj.view(sys.modules["torch"].uint8))
            self._element = str(obj.dtype).removeprefix("torch.")
        else:
            self._open_exporter(obj)
            # JAX's arrays are immutable, which its DLPack capsules do not say.
            self._view.readonly |= is_instance(obj, "jax", "Array")
        self.ptr = <uintptr_t>self._view.buf
        self.readonly = self._view.readonly

    cdef _open_buffer(self):
        if type(self.obj) is not bytes and type(self.obj) is not bytearray:
            refuse_pointers(getattr(self.obj, "dtype", None))
        PyObject_GetBuffer(self.obj, &self._view, PyBUF_STRIDES)

    cdef _open_exporter(self, obj):
        has_dlpack = hasattr(obj, "__dlpack__")
        try:
            interface = getattr(obj, "__cuda_array_interface__", None)
        except (KeyError, RuntimeError, TypeError):  # for elements that NumPy has no name for
            if not has_dlpack:
                raise
            interface = None
        # Before version 3 it names no stream, whereas DLPack can order the producer's work.
        if interface is not None and (interface.get("version", 0) >= 3 or not has_dlpack):
            self._open_cuda_interface(interface)
        elif interface is not None:
            # PyTorch exports only a tensor of the thread's current device.
            with _cuda_memory.context_for(interface["data"][0]):
                self._open_dlpack(obj)
            self._view.readonly |= bool(interface["data"][1])
        # A class that can be on a device may have a buffer protocol that only raises.
        elif has_dlpack and (
            hasattr(type(obj), "__cuda_array_interface__") or not PyObject_CheckBuffer(obj)
        ):
            self._open_dlpack(obj)
        elif PyObject_CheckBuffer(obj):
            self._open_buffer()
        else:
            raise TypeError(
                f"a {type(obj).__name__} has neither the buffer protocol nor DLPack "
                "nor the CUDA array interface; pass bytes, a memoryview or an array"
            )

    cdef _lay_out(self, shape, strides, Py_ssize_t itemsize):
        """`strides` is in bytes, or None for C's order."""
        cdef Py_buffer *view = &self._view

        if min(shape, default=0) < 0 or (strides is not None and len(strides) != len(shape)):
            raise ValueError(f"no array has the shape {shape} and the strides {strides}")
        view.ndim = len(shape)
        view.shape = <Py_ssize_t *>PyMem_Malloc(2 * view.ndim * sizeof(Py_ssize_t))
        if view.shape == NULL:
            raise MemoryError()
        view.strides = view.shape + view.ndim
        view.len = view.itemsize = itemsize
        for axis in reversed(range(view.ndim)):
            view.shape[axis] = shape[axis]
            view.strides[axis] = view.len if strides is None else strides[axis]
            view.len = <object>view.len * <object>view.shape[axis]  # raises if it overflows

    cdef _open_cuda_interface(self, interface):
        element = numpy.dtype(interface["typestr"])
        pointer, is_readonly = interface["data"]
        stream = interface.get("stream")

        refuse_pointers(element)
        if interface.get("mask") is not None:
            raise UCXUnsupportedError("a masked array is two buffers; send each by itself")
        if stream == 0:
            raise ValueError("__cuda_array_interface__ forbids stream 0; give None, 1 or 2")
        self.cuda = True
        self._element = element
        # None should mean that no wait is needed, but Numba says it of its default stream.
        self._stream = stream or LEGACY_STREAM
        self._view.buf = <void *><uintptr_t>(pointer or 0)
        self._view.readonly = bool(is_readonly)
        self._lay_out(interface["shape"], interface.get("strides"), element.itemsize)
        if self._view.buf == NULL and self._view.len > 0:
            raise ValueError("__cuda_array_interface__ gives a null pointer")

    cdef _open_dlpack(self, obj):
        cdef DLVersionedTensor *versioned
        cdef DLTensor *tensor
        cdef Py_buffer *view = &self._view

        order = {}
        if hasattr(obj, "__dlpack_device__"):
            if obj.__dlpack_device__()[0] in (DL_CUDA, DL_CUDA_MANAGED):
                order["stream"] = self._usual_stream
        # Left unconsumed, the capsule keeps the tensor alive and frees it in the end.
        try:
            capsule = obj.__dlpack__(max_version=(1, 0), **order)
        except TypeError:
            capsule = obj.__dlpack__(**order)
        if PyCapsule_IsValid(capsule, "dltensor_versioned"):
            versioned = <DLVersionedTensor *>PyCapsule_GetPointer(capsule, "dltensor_versioned")
            tensor = &versioned.tensor
            view.readonly = (versioned.flags & (DL_READ_ONLY | DL_IS_COPY)) != 0
        else:
            tensor = <DLTensor *>PyCapsule_GetPointer(capsule, "dltensor")
        if tensor.device_type in (DL_CUDA, DL_CUDA_MANAGED):
            self.cuda = True
            self._stream = self._usual_stream
        elif tensor.device_type not in (DL_CPU, DL_PINNED_HOST):
            raise UCXUnsupportedError("only host and CUDA memory can be moved")
        if tensor.bits * tensor.lanes % 8 != 0:
            raise UCXUnsupportedError("elements must be whole bytes")
        self._capsule = capsule
        self._element = tensor.type_code, tensor.bits, tensor.lanes
        view.buf = tensor.data + tensor.byte_offset
        itemsize = tensor.bits * tensor.lanes // 8
        strides = None
        if tensor.strides != NULL:
            strides = [tensor.strides[axis] * itemsize for axis in range(tensor.ndim)]
        self._lay_out([tensor.shape[axis] for axis in range(tensor.ndim)], strides, itemsize)

    def __dealloc__(self):
        if <void *>self._view.obj != NULL:
            PyBuffer_Release(&self._view)
        else:
            PyMem_Free(self._view.shape)

    cpdef int synchronize(self) except -1:
        """Waits for the work that the memory's producer has queued. Other threads may run."""
        if self._stream != 0 and self._view.len > 0:
            _cuda_memory.synchronize(self.ptr, self._stream)
        return 0

    cpdef int precede(self, uintptr_t stream) except -1:
        """Makes that stream wait for the work that the memory's producer has queued."""
        if self._stream != 0 and self._stream != stream and self._view.len > 0:
            _cuda_streams.join(self.ptr, self._stream, stream)
        return 0

    cdef void *bytes_to_send(self) except? NULL:
        if not PyBuffer_IsContiguous(&self._view, b"A"):
            raise ValueError("the array is not contiguous; see numpy.ascontiguousarray")
        return self._view.buf

    cdef void *bytes_to_fill(self) except? NULL:
        if self.readonly:
            raise ValueError(f"cannot receive into a read-only {type(self.obj).__name__}")
        return self.bytes_to_send()

    cdef int memory_order(self) noexcept:
        if self._view.ndim < 2:
            return FLAT
        if not PyBuffer_IsContiguous(&self._view, b"C"):
            return FORTRAN_ORDER
        return FLAT if PyBuffer_IsContiguous(&self._view, b"F") else C_ORDER

    cdef bint is_constant(self):
        return type(self.obj.obj if type(self.obj) is memoryview else self.obj) is bytes

    cdef bint is_device_frame(self) except -1:
        """Whether it is device memory, or has stood in for some in a process without CUDA."""
        obj = self.obj.obj if type(self.obj) is memoryview else self.obj
        return self.cuda or (type(obj) is ndarray and type(obj.base) is _cuda_memory.HostedFrame)

    cpdef require_order(self, int order):
        """Of the array that the bytes come from, or go to."""
        if order != FLAT and self.memory_order() not in (FLAT, order):
            raise misordered()

    def require_sendable(self):
        self.bytes_to_send()

    def require_fillable(self):
        self.bytes_to_fill()

    def read(self, size_t length):
        """A copy of the first bytes."""
        cdef void *start = self.bytes_to_send()
        cdef bytes copy = PyBytes_FromStringAndSize(NULL, min(length, <size_t>self._view.len))

        self.synchronize()
        move(<char *>copy, False, start, self.cuda, len(copy))
        return copy

    def copy_to_host(self):
        """The bytes, in the order of memory, as a NumPy array."""
        copy = numpy.empty(self._view.len, numpy.uint8)
        Array(copy).write(self)
        return copy

    def write(self, data, Py_ssize_t limit=PY_SSIZE_T_MAX):
        """Copies as much of `data` as fits."""
        cdef Array source = asarray(data)
        cdef void *start = source.bytes_to_send()
        cdef void *target = self.bytes_to_fill()

        limit = min(source._view.len, self._view.len, limit)
        if limit > 0:
            source.synchronize()
            self.synchronize()
            move(target, self.cuda, start, source.cuda, limit)

    @property
    def nbytes(self):
        return self._view.len

    @property
    def itemsize(self):
        return self._view.itemsize

    @property
    def type_name(self):
        """Of the elements, as NumPy would call them. None for the buffer protocol."""
        if not isinstance(self._element, tuple):
            return None if self._element is None else str(self._element)
        code, bits, lanes = self._element
        name = DL_TYPE_NAMES.get(code, f"DLPack's type {code}").format(bits)
        return name if lanes == 1 else f"{lanes} x {name}"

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


def asarray(obj):
    return obj if isinstance(obj, Array) else Array(obj)
