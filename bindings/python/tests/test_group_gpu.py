"""Device arrays in a group's calls, on the CUDA double or, with TEST_REAL_GPU set, a real GPU."""

import numpy
import pytest
from gpu_support import DeviceArray, DeviceTensor, new_stream
from group_support import SIZE, on_ranks
from numpy.testing import assert_array_equal
from ucxx._cuda_context import ensure_cuda_context
from ucxx._lib.arr import Array


def with_driver():
    import test_gpu  # which the ranks need not import

    return test_gpu.with_driver()


def upload(a, **interface):
    return DeviceArray(a.tobytes(), shape=a.shape, typestr=a.dtype.str, **interface)


def download(array):
    return Array(array).copy_to_host().view(array.__cuda_array_interface__["typestr"])


@on_ranks(environment=with_driver)
async def test_calls_take_device_arrays_and_wait_for_their_streams(group):
    ensure_cuda_context()
    for count in (0, 5, 100_003):
        base = numpy.arange(count, dtype="float32")
        group.all_reduce(a := upload(base + group.rank))
        assert_array_equal(download(a), 3 * base + 3)
        await group.all_gather_async(out := upload(numpy.tile(base, SIZE)), base + group.rank)
        assert_array_equal(download(out), numpy.concatenate([base, base + 1, base + 2]))
        sending = group.send_async(a, (group.rank + 1) % SIZE)
        group.recv(host := numpy.empty_like(base))
        assert_array_equal(host, 3 * base + 3)
        await sending

    stream, ones = new_stream(), upload(numpy.ones(4))
    (late := upload(numpy.zeros(4), stream=stream)).copy_late(ones, stream)
    group.all_reduce(late)
    assert download(late).tolist() == [3] * 4
    group.all_reduce(tensor := DeviceTensor(bytes([1, 2])))
    assert download(tensor.array).tolist() == [3, 6]
    with pytest.raises(ValueError, match="C's order"):
        group.all_reduce(upload(numpy.ones((2, 2)), strides=(8, 16)))
