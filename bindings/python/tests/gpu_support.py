"""Device arrays made with the driver alone. Only the subprocesses of test_gpu.py import this."""

import ctypes

import numpy
from ucxx._cuda_context import _current_context, call

SIZES = (0, 1, 4096, 100_003, 3 << 20)
NON_BLOCKING = 1
DEVICE_MAP = 2
AT_LEAST = 0

HOST_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def pattern(size, seed=0):
    return numpy.random.default_rng(seed).bytes(size)


def count_of(name):
    """How often the CUDA double has seen this call."""
    return ctypes.CDLL("libcuda.so.1").cuda_double_count(name.encode())


def download(buffer):
    interface = buffer.__cuda_array_interface__
    (size,) = interface["shape"]
    host = ctypes.create_string_buffer(size)
    if size:
        call("cuMemcpy", host, ctypes.c_uint64(interface["data"][0]), ctypes.c_size_t(size))
    return host.raw


def new_stream():
    stream = ctypes.c_void_p()
    call("cuStreamCreate", ctypes.byref(stream), NON_BLOCKING)
    return stream.value


class Stream:
    """One whose work a test can hold up. By default it is new."""

    def __init__(self, handle=None):
        self.ptr = handle or new_stream()
        self.handle, self.address = ctypes.c_void_p(self.ptr), ctypes.c_void_p()
        call("cuMemHostAlloc", ctypes.byref(self.address), ctypes.c_size_t(4), DEVICE_MAP)
        self.word = ctypes.c_uint32.from_address(self.address.value)
        self.word.value = 0

    def pause(self):
        call("cuStreamWaitValue32_v2", self.handle, self.address, self.word.value + 1, AT_LEAST)

    def resume(self):
        self.word.value += 1

    def copy(self, target, source):
        call("cuMemcpyAsync", target.pointer, source.pointer, source.size, self.handle)

    def is_idle(self):
        return ctypes.CDLL("libcuda.so.1").cuStreamQuery(self.handle) == 0

    def synchronize(self, holds_gil=False):
        driver = (ctypes.PyDLL if holds_gil else ctypes.CDLL)("libcuda.so.1")
        assert driver.cuStreamSynchronize(self.handle) == 0


class DeviceArray:
    def __init__(self, data, /, **interface):
        self.pointer, self.size = ctypes.c_uint64(), ctypes.c_size_t(len(data))
        if data:
            call("cuMemAlloc_v2", ctypes.byref(self.pointer), self.size)
            call("cuMemcpy", self.pointer, data, self.size)
            call("cuCtxSynchronize")
        self.__cuda_array_interface__ = {
            "shape": (len(data),),
            "typestr": "|u1",
            "data": (self.pointer.value, False),
            "version": 3,
        } | interface
        self.nbytes = len(data)

    def copy_late(self, source, stream):
        """Queues a tenth of a second's sleep, and then the copy."""
        sleep = ctypes.cast(ctypes.CDLL(None).usleep, HOST_FUNCTION)
        call("cuLaunchHostFunc", ctypes.c_void_p(stream), sleep, ctypes.c_void_p(100_000))
        call("cuMemcpyAsync", self.pointer, source.pointer, self.size, ctypes.c_void_p(stream))


class DeviceTensor:
    """A DLPack producer whose bytes are ready only in the order of the consumer's stream."""

    def __init__(self, data):
        self.source, self.array = DeviceArray(data), DeviceArray(bytes(len(data)))

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream):
        self.array.copy_late(self.source, stream)
        capsule = numpy.empty(self.array.nbytes, "u1").__dlpack__()
        tensor = capsule_pointer(capsule, b"dltensor")
        ctypes.c_uint64.from_address(tensor).value = self.array.pointer.value
        ctypes.c_int32.from_address(tensor + 8).value = 2
        return capsule


class TorchTensorDouble(DeviceTensor):
    """Has both protocols, as PyTorch's tensors do, and exports only in its own context."""

    def __init__(self, data):
        super().__init__(data)
        self.context = _current_context()
        self.__cuda_array_interface__ = self.array.__cuda_array_interface__ | {"version": 2}

    def __dlpack__(self, *, stream):
        if _current_context() != self.context:
            raise BufferError("the tensor is not on the current device")
        return super().__dlpack__(stream=stream)


class UnnamedElements(DeviceTensor):
    """Has an array interface that only raises, as for elements that NumPy lacks."""

    error = KeyError

    @property
    def __cuda_array_interface__(self):
        raise self.error("no typestr for these elements")


class Float8TensorDouble:
    """Exports nothing but as a view of bytes, as PyTorch's tensors of 8-bit floats do."""

    dtype, itemsize = "torch.float8_e4m3fn", 1

    def __init__(self, data):
        self.views = {"uint8": TorchTensorDouble(data)}

    def is_floating_point(self):
        return True

    def view(self, dtype):
        return self.views[dtype]


class Column:
    def __init__(self, buffer):
        self.buffer = buffer


class RMMDouble:
    """Stands in for the module rmm."""

    settings = None

    class DeviceBuffer(DeviceArray):
        def __init__(self, *, size):
            super().__init__(bytes(size), version=0)
            self.ptr = self.pointer.value

    @classmethod
    def reinitialize(cls, **settings):
        cls.settings = settings
