"""Naming CUDA streams, asking whether they are busy, and making one wait for another."""

import ctypes
import operator
from typing import Any

from ucxx._cuda_context import _driver, call, context_of, inside
from ucxx._cuda_memory import LEGACY_STREAM, synchronize

ERROR_NOT_READY = 600
EVENT_DISABLE_TIMING = 2


def handle_of(stream: Any) -> int:
    """The legacy default stream gets its own number in place of 0."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        _, handle = protocol() if callable(protocol) else protocol
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    # An array may have a `ptr` too.
    if not hasattr(handle, "__index__") or hasattr(stream, "__cuda_array_interface__"):
        raise TypeError(
            f"a {type(stream).__name__} is no CUDA stream; pass its handle, or an object with "
            "__cuda_stream__, cuda_stream or ptr"
        )
    if not 0 <= (number := operator.index(handle)) < 2**64:
        raise ValueError(f"{number} is not the handle of a CUDA stream")
    return number or LEGACY_STREAM


def context_if_busy(pointer: int, stream: int) -> int:
    """The memory's context if a transfer must follow the stream, and otherwise 0."""
    context = context_of(pointer)
    with inside(context):
        result = _driver().cuStreamQuery(ctypes.c_void_p(stream))
    if result == ERROR_NOT_READY:
        return context
    if result != 0:
        synchronize(pointer, stream)  # which raises the stream's error, if it has one
    return 0


def context_calls() -> list[int | None]:
    """The addresses of the driver's push and pop, for a caller that must keep the GIL."""
    functions = _driver().cuCtxPushCurrent_v2, _driver().cuCtxPopCurrent_v2
    return [ctypes.cast(function, ctypes.c_void_p).value for function in functions]


def join(pointer: int, earlier: int, later: int) -> None:
    """Makes `later` wait for the work that `earlier` has now."""
    event = ctypes.c_void_p()
    with inside(context_of(pointer)):
        call("cuEventCreate", ctypes.byref(event), EVENT_DISABLE_TIMING)
        try:
            call("cuEventRecord", event, ctypes.c_void_p(earlier))
            call("cuStreamWaitEvent", ctypes.c_void_p(later), event, 0)
        finally:
            call("cuEventDestroy_v2", event)
