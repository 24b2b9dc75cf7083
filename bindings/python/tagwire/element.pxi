# The types of elements, and what the library can do with each.

cdef dict OPS = {
    "sum": TW_SUM, "prod": TW_PROD, "min": TW_MIN, "max": TW_MAX, "avg": TW_AVG,
    "and": TW_BAND, "or": TW_BOR, "xor": TW_BXOR,
}
cdef tuple FLOAT_OPS = ("sum", "prod", "min", "max", "avg")


@cython.final
cdef class Element:
    """To the library, an element is `lanes` values of `type`. An opaque one is its bytes."""

    cdef str name
    cdef Py_ssize_t size
    cdef tw_type_t type
    cdef Py_ssize_t lanes
    cdef dict ops

    def __cinit__(self, str name, Py_ssize_t size, tw_type_t type, Py_ssize_t lanes, ops):
        self.name, self.size, self.type, self.lanes = name, size, type, lanes
        self.ops = {op: OPS[op] for op in ops}

    cdef int op(self, name) except -1:
        if (code := self.ops.get(name)) is None:
            choose(OPS, name, "op")
            raise TypeError(f"elements of {self.name} cannot be reduced by {name!r}")
        return code


cdef dict ELEMENTS = {row[0]: Element(*row) for row in (
    ("int8", 1, TW_INT8, 1, OPS), ("uint8", 1, TW_UINT8, 1, OPS),
    ("int16", 2, TW_INT16, 1, OPS), ("uint16", 2, TW_UINT16, 1, OPS),
    ("int32", 4, TW_INT32, 1, OPS), ("uint32", 4, TW_UINT32, 1, OPS),
    ("int64", 8, TW_INT64, 1, OPS), ("uint64", 8, TW_UINT64, 1, OPS),
    ("float8_e4m3fn", 1, TW_FLOAT8_E4M3, 1, FLOAT_OPS),
    ("float8_e5m2", 1, TW_FLOAT8_E5M2, 1, FLOAT_OPS),
    ("float16", 2, TW_FLOAT16, 1, FLOAT_OPS), ("bfloat16", 2, TW_BFLOAT16, 1, FLOAT_OPS),
    ("float32", 4, TW_FLOAT32, 1, FLOAT_OPS), ("float64", 8, TW_FLOAT64, 1, FLOAT_OPS),
    ("complex32", 4, TW_FLOAT16, 2, ("sum", "avg")),
    ("complex64", 8, TW_FLOAT32, 2, ("sum", "avg")),
    ("complex128", 16, TW_FLOAT64, 2, ("sum", "avg")),
    ("bool", 1, TW_UINT8, 1, ("min", "max", "and", "or", "xor")),
)}
# As a word, this is the library's type. The dtype that ml_dtypes calls so has other bits.
cdef dict NAMED_ELEMENTS = ELEMENTS | {"float8_e4m3": ELEMENTS["float8_e4m3fn"]}
cdef dict FORMAT_KINDS = (
    dict.fromkeys("bhilqn", "int") | dict.fromkeys("BHILQNc", "uint") |
    dict.fromkeys("efd", "float") | dict.fromkeys(("Zf", "Zd", "F", "D"), "complex")
)
cdef str NATIVE_ORDERS = "@=<" if sys.byteorder == "little" else "@=>!"
cdef str ONLY_POINTERS = "an array of Python objects holds only pointers; pickle it"


cdef Element element_called(str name, Py_ssize_t size):
    return ELEMENTS.get(name) or Element(name, size, TW_UINT8, size, ())


@functools.lru_cache
def element_of_dtype(dtype):
    if dtype.hasobject:
        raise TypeError(ONLY_POINTERS)
    return element_called(str(dtype) if dtype.isnative else f"swapped {dtype}", dtype.itemsize)


@functools.lru_cache
def element_of_format(bytes text, Py_ssize_t size):
    """For the buffer protocol, whose formats have the names of fields between colons."""
    code = text.decode().lstrip(NATIVE_ORDERS)
    if "O" in "".join(code.split(":")[::2]):
        raise TypeError(ONLY_POINTERS)
    if code in FORMAT_KINDS:
        return element_called(f"{FORMAT_KINDS[code]}{8 * size}", size)
    return element_called("bool" if code == "?" else f"format {code!r}", size)


cdef Element given_element(dtype):
    if isinstance(dtype, str):
        return choose(NAMED_ELEMENTS, dtype, "dtype")
    import numpy

    return element_of_dtype(numpy.dtype(dtype))
