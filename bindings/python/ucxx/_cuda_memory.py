"""Waiting for, copying and allocating device memory."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import queue
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy

from ucxx._cuda_context import call, context_of, existing_context, inside
from ucxx.exceptions import UCXError, UCXNoMemoryError

# The driver, DLPack and the CUDA array interface all give the legacy default stream this number.
LEGACY_STREAM = 1


def context_for(pointer: int | None) -> contextlib.AbstractContextManager[None]:
    """Makes the memory's context current. An empty array has no pointer, and so none."""
    return inside(context_of(pointer)) if pointer else contextlib.nullcontext()


def synchronize(pointer: int, stream: int) -> None:
    """A default stream is taken to be that of the memory's context."""
    with inside(context_of(pointer)):
        call("cuStreamSynchronize", ctypes.c_void_p(stream))


def copy(target: int, source: int, size: int, device_pointer: int) -> None:
    with inside(context_of(device_pointer)):
        call("cuMemcpy", ctypes.c_uint64(target), ctypes.c_uint64(source), ctypes.c_size_t(size))
        call("cuStreamSynchronize", None)  # a copy to the device may return before it has landed


def copy_between_devices(target: int, source: int, size: int) -> None:
    """cuMemcpy cannot copy pool or virtual memory to a GPU that has no access to it."""
    to_context, from_context = context_of(target), context_of(source)
    if to_context == from_context:
        copy(target, source, size, target)
        return
    with inside(to_context):
        to = ctypes.c_uint64(target), ctypes.c_void_p(to_context)
        origin = ctypes.c_uint64(source), ctypes.c_void_p(from_context)
        call("cuMemcpyPeer", *to, *origin, ctypes.c_size_t(size))
        call("cuStreamSynchronize", None)


class _Releaser:
    """Frees memory on a thread of its own.

    cuMemFree waits for the GPU's other work. The last reference to a buffer may go during progress,
    which that work may be waiting for.
    """

    def __init__(self) -> None:
        self._process = os.getpid()
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        threading.Thread(target=self._run, name="ucxx-gpu-free", daemon=True).start()

    def _run(self) -> None:
        while True:
            with contextlib.suppress(UCXError):  # a destroyed context has taken its memory with it
                self._jobs.get()()

    def free(self, pointer: ctypes.c_uint64, context: int) -> None:
        def job() -> None:
            with inside(context):
                call("cuMemFree_v2", pointer)

        if self._process == os.getpid():  # a forked child must not use CUDA
            self._jobs.put(job)

    def wait(self) -> None:
        has_caught_up = threading.Event()
        self._jobs.put(has_caught_up.set)
        has_caught_up.wait()


_releaser = functools.cache(_Releaser)


class DeviceBuffer:
    """Bytes of device memory, which are freed soon after the last reference goes."""

    def __init__(self, size: int, context: int) -> None:
        pointer = ctypes.c_uint64()
        if size > 0:
            with inside(context):
                request = "cuMemAlloc_v2", ctypes.byref(pointer), ctypes.c_size_t(size)
                try:
                    call(*request)
                except UCXNoMemoryError:
                    _releaser().wait()
                    call(*request)
            weakref.finalize(self, _releaser().free, pointer, context).atexit = False
        self.ptr = pointer.value
        self.size = self.nbytes = size

    def __len__(self) -> int:
        return self.size

    def copy_to_host(self) -> Any:
        """The bytes, as a NumPy array."""
        host = numpy.empty(self.size, numpy.uint8)
        if self.size > 0:
            copy(host.ctypes.data, self.ptr, self.size, self.ptr)
        return host

    def __reduce__(self) -> str:
        raise TypeError("device memory cannot be pickled; copy it to the host first")

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        return {
            "shape": (self.size,),
            "typestr": "|u1",
            "data": (self.ptr, False),
            "strides": None,
            "stream": None,
            "version": 3,
        }


class HostedFrame(numpy.ndarray[Any, Any]):
    """Owns the bytes of a device frame in a process without CUDA, so that it is sent on as one.

    The program gets a plain array whose `base` this is. Nothing derived from that array has it.
    """


def allocate_beside(pointer: int, size: int) -> DeviceBuffer:
    return DeviceBuffer(size, context_of(pointer))


@functools.cache
def _has_rmm() -> bool:
    return "rmm" in sys.modules or importlib.util.find_spec("rmm") is not None


def allocate(size: int) -> Any:
    """Room for a peer's device frame: on the host if this program has shown no wish for CUDA."""
    context = existing_context()
    if context is None and "rmm" not in sys.modules:
        return HostedFrame(size, numpy.uint8).view(numpy.ndarray)
    if context is not None and not _has_rmm():
        return DeviceBuffer(size, context)
    import rmm

    with contextlib.nullcontext() if context is None else inside(context):
        return rmm.DeviceBuffer(size=size)
