"""The CUDA driver and its contexts. Nothing here runs until a program meets device memory."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator

from ucxx.exceptions import UCXIOError, UCXNoDeviceError, UCXNoMemoryError

LIBRARY = "libcuda.so.1"
ERROR_TYPES = {2: UCXNoMemoryError, 100: UCXNoDeviceError, 101: UCXNoDeviceError}  # by CUresult
ATTRIBUTE_CONTEXT = 1
ATTRIBUTE_DEVICE_ORDINAL = 9
CAPTURE_MODE_RELAXED = 2


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(LIBRARY)
    except OSError as error:
        raise UCXNoDeviceError(f"CUDA needs the NVIDIA driver: {error}") from None


def call(name: str, *arguments: object) -> None:
    if result := getattr(_driver(), name)(*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(result, ctypes.byref(text))
        cause = (text.value or b"unknown").decode()
        raise ERROR_TYPES.get(result, UCXIOError)(f"{name}: CUDA error {result}, {cause}")


def _current_context() -> int | None:
    context = ctypes.c_void_p()
    call("cuCtxGetCurrent", ctypes.byref(context))
    return context.value


def _device(ordinal: int) -> ctypes.c_int:
    device = ctypes.c_int()
    call("cuDeviceGet", ctypes.byref(device), ordinal)
    return device


def _active_primary_context(ordinal: int) -> int | None:
    device, context = _device(ordinal), ctypes.c_void_p()
    flags, is_active = ctypes.c_uint(), ctypes.c_int()
    call("cuDevicePrimaryCtxGetState", device, ctypes.byref(flags), ctypes.byref(is_active))
    if is_active:  # so the program holds it, and retaining it creates nothing
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        call("cuDevicePrimaryCtxRelease_v2", device)
    return context.value


def existing_context() -> int | None:
    """This thread's context, or else the first active primary one. Never starts the driver."""
    try:
        if _driver.cache_info().currsize == 0:
            ctypes.CDLL(LIBRARY, os.RTLD_NOLOAD)
    except OSError:
        return None
    count = ctypes.c_int()
    if _driver().cuDeviceGetCount(ctypes.byref(count)):  # cuInit has not succeeded
        return None
    primaries = map(_active_primary_context, range(count.value))
    return _current_context() or next(filter(None, primaries), None)


def context_of(pointer: int) -> int:
    context, ordinal = ctypes.c_void_p(), ctypes.c_int(-1)
    names = (ctypes.c_int * 2)(ATTRIBUTE_CONTEXT, ATTRIBUTE_DEVICE_ORDINAL)
    values = (ctypes.c_void_p * 2)(ctypes.addressof(context), ctypes.addressof(ordinal))
    call("cuPointerGetAttributes", 2, names, values, ctypes.c_uint64(pointer))
    # Memory from a pool, and virtual memory, belong to a device and to no context.
    found = context.value
    if found is None and ordinal.value >= 0:
        found = _active_primary_context(ordinal.value)
    if found := found or _current_context():
        return found
    raise UCXNoDeviceError(f"no CUDA context is active for the memory at {pointer:#x}")


@contextlib.contextmanager
def inside(context: int) -> Iterator[None]:
    """The relaxed mode keeps the calls made here from spoiling a thread's graph capture."""
    mode = ctypes.c_int(CAPTURE_MODE_RELAXED)
    call("cuCtxPushCurrent_v2", ctypes.c_void_p(context))
    _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    try:
        yield
    finally:
        _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
        call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


def ensure_cuda_context(device_id: int = 0) -> None:
    """Makes the device's primary context current, unless this thread has a context."""
    call("cuInit", 0)
    if _current_context() is None:
        context = ctypes.c_void_p()
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), _device(device_id))
        call("cuCtxSetCurrent", context)


def synchronize_default_stream(device_id: int = 0) -> None:
    ensure_cuda_context(device_id)
    call("cuStreamSynchronize", None)
