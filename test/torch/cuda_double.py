"""A double for torch.cuda, whose streams and events are those of the CUDA driver's double.

Every tensor claims to be on a GPU, and stays in host memory. PyTorch's own operations run at once
and on no stream, so this cannot show that the backend's copies are in order.
"""

import contextlib
import ctypes
import os
from pathlib import Path

import torch
from ranks import ROOT

FOLDER = Path(os.environ.get("TEST_CUDA_DOUBLE") or ROOT / "build/release/test/doubles/cuda/.libs")
LIBRARY = FOLDER / "libcuda.so.1"
NON_BLOCKING, DEVICE_MAP, DISABLE_TIMING, AT_LEAST = 1, 2, 2, 0

current = []  # a stack of streams


def call(name, *arguments):
    assert getattr(ctypes.CDLL(LIBRARY), name)(*arguments) == 0, name


class Event:
    def __init__(self):
        self.handle = ctypes.c_void_p()
        call("cuEventCreate", ctypes.byref(self.handle), DISABLE_TIMING)

    def record(self, stream=None):
        call("cuEventRecord", self.handle, (stream or current[-1]).handle)

    def synchronize(self):
        call("cuEventSynchronize", self.handle)


class Stream:
    made = []

    def __init__(self, device=None, priority=0):
        self.device, self.priority = torch.device("cpu"), priority
        self.handle, self.address = ctypes.c_void_p(), ctypes.c_void_p()
        call("cuStreamCreate", ctypes.byref(self.handle), NON_BLOCKING)
        call("cuMemHostAlloc", ctypes.byref(self.address), ctypes.c_size_t(4), DEVICE_MAP)
        self.cuda_stream = self.handle.value
        self.word = ctypes.c_uint32.from_address(self.address.value)
        self.word.value = 0
        Stream.made.append(self)

    def wait_event(self, event):
        call("cuStreamWaitEvent", self.handle, event.handle, 0)

    def wait_stream(self, other):
        (event := Event()).record(other)
        self.wait_event(event)

    def query(self):
        return ctypes.CDLL(LIBRARY).cuStreamQuery(self.handle) == 0

    def synchronize(self):
        call("cuStreamSynchronize", self.handle)

    def pause(self):
        """For tests: later work waits until `resume`."""
        call("cuStreamWaitValue32_v2", self.handle, self.address, self.word.value + 1, AT_LEAST)

    def resume(self):
        self.word.value += 1


@contextlib.contextmanager
def on_stream(stream):
    current.append(stream)
    try:
        yield
    finally:
        current.pop()


def install():
    """For the rest of this process, which must not have started a group. Gives its stream."""
    context = ctypes.c_void_p()
    os.environ["UCX_CUDA_PATH"] = str(FOLDER)
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    torch.Tensor.is_cuda = True
    torch.backends.cuda.is_built = lambda: True
    torch.cuda.Stream, torch.cuda.Event, torch.cuda.stream = Stream, Event, on_stream
    torch.cuda.current_stream = lambda device=None: current[-1]
    torch.cuda.device = contextlib.nullcontext
    current.append(Stream())
    return current[0]
