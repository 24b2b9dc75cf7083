# The memory of a call's arguments.

cdef object ndarray = None  # known once an array has been met, so that NumPy need not be imported
cdef object last_dtype = None
cdef Element last_element = None
cdef frozenset HOST_TYPES = frozenset((bytes, bytearray, memoryview))
# Integers that programs keep a type in, where their arrays lack it.
cdef dict STAND_INS = {
    "int8": ("float8_e4m3fn", "float8_e5m2"), "int16": ("bfloat16",), "uint16": ("bfloat16",)
}
# Ranks cannot see each other's layouts, so all must use the same one.
cdef str NOT_IN_C_ORDER = "the array is not contiguous in C's order; see numpy.ascontiguousarray"


# The cycle collector would clear a memoryview while this still holds its buffer.
@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Buffer:
    """Buffer(address, count, dtype, owner=None): `count` elements of host or CUDA memory.

    Any call takes one in place of an array. Nothing can check the address, and no CUDA stream is
    waited for. `owner` stays alive for as long as a call or a request uses the memory.
    """

    cdef Py_buffer view
    cdef char *address
    cdef Py_ssize_t nbytes
    cdef bint is_readonly
    cdef Element element
    cdef object owner

    def __init__(self, address, count, dtype, owner=None):
        if self.element is not None:
            raise TypeError("a Buffer cannot be changed")
        cdef Element element = given_element(dtype)
        self.nbytes = element.size * bounded(
            count, "count", 0, PY_SSIZE_T_MAX // max(element.size, 1)
        )
        self.address = <char *>bounded(address, "address", self.nbytes > 0, PY_SSIZE_T_MAX)
        self.element, self.owner = element, owner

    def __dealloc__(self):
        if <void *>self.view.obj != NULL:
            PyBuffer_Release(&self.view)

    cdef int open_view(self, obj, int flags) except -1:
        PyObject_GetBuffer(obj, &self.view, flags)
        if not PyBuffer_IsContiguous(&self.view, b"C"):
            raise ValueError(NOT_IN_C_ORDER)
        self.address, self.nbytes = <char *>self.view.buf, self.view.len
        self.is_readonly = self.view.readonly
        return 0

    cdef int open_ndarray(self, obj) except -1:
        """Asks for no format, which is slow to make, and which some dtypes lack."""
        global last_dtype, last_element
        dtype = obj.dtype
        if dtype is not last_dtype:
            last_element, last_dtype = element_of_dtype(dtype), dtype
        self.element = last_element
        return self.open_view(obj, PyBUF_STRIDES)

    cdef int open_other(self, obj) except -1:
        global ndarray
        if type(obj) not in HOST_TYPES:
            ndarray = getattr(modules.get("numpy"), "ndarray", None)
            # A device array may have a buffer protocol that only raises.
            if (
                not PyObject_CheckBuffer(obj)
                or hasattr(type(obj), "__cuda_array_interface__")
                or hasattr(obj, "__cuda_array_interface__")
            ):
                return self.open_with_ucxx(obj)
            if ndarray is not None and isinstance(obj, ndarray):
                return self.open_ndarray(obj)
        self.open_view(obj, PyBUF_STRIDES | PyBUF_FORMAT)
        self.element = element_of_format(self.view.format, self.view.itemsize)
        return 0

    cdef int open_with_ucxx(self, obj) except -1:
        from ucxx._lib.arr import Array
        from ucxx.exceptions import UCXUnsupportedError
        cdef Batch batch = open_batch()

        try:
            self.owner = opened = Array(obj) if batch is None else Array(obj, batch.stream)
        except UCXUnsupportedError as error:
            raise TypeError(str(error)) from None
        if not opened.c_contiguous:
            raise ValueError(NOT_IN_C_ORDER)
        self.address, self.nbytes = <char *><uintptr_t>opened.ptr, opened.nbytes
        self.is_readonly = opened.readonly
        self.element = element_called(opened.type_name, opened.itemsize)
        if batch is None:
            opened.synchronize()
        elif opened.cuda and opened.ptr:
            opened.precede(batch.stream)
            batch.device_pointer = opened.ptr
        return 0

    cdef int reinterpret(self, Element given) except -1:
        """Only of bytes, or of a stand-in. The owner of numbers would expect a conversion."""
        cdef Element own = self.element

        if own.name == given.name:
            return 0
        is_stand_in = given.name in STAND_INS.get(own.name, ())
        if not (is_stand_in or own.name == "uint8" or own.name.startswith("|V")):
            raise TypeError(f"dtype does not convert, so {own.name} cannot be {given.name}")
        if given.size == 0 or self.nbytes % given.size != 0:
            raise ValueError(f"{self.nbytes} bytes are no whole number of {given.name}")
        self.element = given
        return 0

    cdef inline size_t length(self) noexcept:
        return self.nbytes // self.element.size if self.nbytes > 0 else 0

    cdef inline size_t count(self) noexcept:
        """In the library's terms."""
        return self.length() * self.element.lanes


cdef Buffer source(obj, dtype):
    cdef Buffer buffer

    if type(obj) is Buffer:
        if (<Buffer>obj).element is None or dtype is not None:
            raise TypeError("a Buffer gets its dtype when it is made")
        return obj
    buffer = Buffer.__new__(Buffer)
    if type(obj) is ndarray:
        buffer.open_ndarray(obj)
    else:
        buffer.open_other(obj)
    if dtype is not None:
        buffer.reinterpret(given_element(dtype))
    return buffer


cdef Buffer target(obj, dtype):
    cdef Buffer buffer = source(obj, dtype)

    if buffer.is_readonly:
        raise ValueError(f"cannot write to a read-only {type(obj).__name__}")
    return buffer


cdef int require_same_type(Buffer out, Buffer a) except -1:
    if out.element is not a.element and (
        out.element.name != a.element.name or out.element.size != a.element.size
    ):
        raise TypeError(f"out holds {out.element.name}, but a holds {a.element.name}")
    return 0


cdef int require_blocks(Buffer whole, str name, size_t blocks, Buffer block) except -1:
    if whole.length() % blocks != 0 or whole.length() // blocks != block.length():
        raise ValueError(
            f"{name} must have {blocks} x {block.length()} elements, not {whole.length()}"
        )
    return 0


cdef int require_even(Buffer whole, int size) except -1:
    if whole.length() % size != 0:
        raise ValueError(f"{whole.length()} elements do not divide among {size} ranks")
    return 0


cdef bytes pack_counts(counts, str name, Buffer whole, int size):
    """Gives an array of size_t, in the library's terms. None stands for equal blocks."""
    cdef size_t each = whole.count() // size

    if counts is None:
        require_even(whole, size)
        return (<char *>&each)[:sizeof(each)] * size
    lengths = [natural(count, name) for count in counts]
    if len(lengths) != size:
        raise ValueError(f"{name} must have a count for each of {size} ranks, not {len(lengths)}")
    if sum(lengths) != whole.length():
        raise ValueError(f"{name} add up to {sum(lengths)}, not the array's {whole.length()}")
    return array.array("L", [length * whole.element.lanes for length in lengths]).tobytes()
