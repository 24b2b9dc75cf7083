"""What Dask backends need of the CUDA driver, which is loaded only when they call."""

import ctypes
import functools

from ucxx.exceptions import UCXNoDeviceError


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise UCXNoDeviceError(f"a CUDA context needs the NVIDIA driver: {error}") from None


def _call(name: str, *arguments: object) -> None:
    if result := getattr(_driver(), name)(*arguments):
        raise UCXNoDeviceError(f"{name} failed with CUDA error {result}")


def ensure_cuda_context(device_id: int = 0) -> None:
    """Makes the device's primary context current, unless this thread has a context."""
    context = ctypes.c_void_p()
    device = ctypes.c_int()
    _call("cuInit", 0)
    _call("cuCtxGetCurrent", ctypes.byref(context))
    if context.value is None:
        _call("cuDeviceGet", ctypes.byref(device), device_id)
        _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        _call("cuCtxSetCurrent", context)


def synchronize_default_stream(device_id: int = 0) -> None:
    ensure_cuda_context(device_id)
    _call("cuStreamSynchronize", None)
