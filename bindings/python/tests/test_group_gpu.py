"""Device arrays in a group's calls, on the CUDA double or, with TEST_REAL_GPU set, a real GPU."""

import contextlib
import weakref

import numpy
import pytest
from gpu_support import DeviceArray, DeviceTensor, Stream, new_stream
from group_support import BOTH_TRANSPORTS, SIZE, die, on_ranks
from numpy.testing import assert_array_equal
from ucxx._cuda_context import ensure_cuda_context
from ucxx._lib.arr import Array

import tagwire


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


def ready_stream(group):
    """A process's first queued call loads the kernel, which may wait for a paused stream."""
    ensure_cuda_context()
    with group.on_stream(stream := Stream()):
        group.barrier()
    stream.synchronize()
    return stream


@on_ranks(BOTH_TRANSPORTS, environment=with_driver)
def test_queued_collectives_lie_between_earlier_and_later_work(group):
    stream = ready_stream(group)
    for count in (5, 100_003):
        made, a, used = (upload(numpy.full(count, value, "int32")) for value in (1, 50, 0))
        whole, counts = upload(numpy.zeros(SIZE * count, "int32")), [count] * SIZE
        stream.pause()
        stream.copy(a, made)
        for _ in range(2):
            with group.on_stream(stream):
                group.all_reduce(a)
                group.all_reduce(a)
        with group.on_stream(stream):
            request = group.all_gather_v_async(whole, a, counts)
            counts.clear()
        stream.copy(used, a)
        assert not request.done()
        stream.resume()
        stream.synchronize(holds_gil=True)
        group.check()
        request.wait()
        assert set(download(used)) == set(download(whole)) == {81}


@on_ranks(BOTH_TRANSPORTS, environment=with_driver)
def test_a_block_swaps_long_messages_and_signals_puts(group):
    stream, window = ready_stream(group), group.window(16)
    after, before = (group.rank + 1) % SIZE, (group.rank - 1) % SIZE
    sent, got = upload(numpy.full(1 << 18, group.rank)), upload(numpy.full(1 << 18, -1))
    word, fetched = upload(numpy.array([group.rank + 10])), upload(numpy.array([0]))
    with group.on_stream(stream):
        group.send(sent, after)
        receiving = group.recv_async(got)
        window.put_signal(word, after, signal_offset=8, value=5)
        window.quiet()
        waiting = window.wait_signal_async(8)
    with group.on_stream(stream):
        window.get(fetched, group.rank)
    stream.synchronize()
    assert set(download(got)) == {before} and download(fetched).tolist() == [before + 10]
    assert (receiving.wait(), waiting.wait()) == (before, 5)
    group.barrier()


@on_ranks(environment=with_driver)
def test_a_queued_call_keeps_its_array_and_waits_for_that_ones_stream(group):
    stream, own, ones, out = ready_stream(group), new_stream(), numpy.ones(4), numpy.zeros(12)
    (late := upload(numpy.zeros(4), stream=own)).copy_late(upload(ones), own)
    with group.on_stream(stream):
        group.all_gather(out, late)
        group.all_reduce(tensor := DeviceTensor(bytes([1, 2])))
    stream.synchronize()
    assert set(out) == {1} and download(tensor.array).tolist() == [3, 6]

    stream.pause()
    with group.on_stream(stream):
        group.all_gather(out, a := numpy.full(4, 2.0))
    reference = weakref.ref(a)
    del a
    assert reference() is not None
    stream.resume()
    stream.synchronize()
    assert set(out) == {2}


@on_ranks(environment=with_driver)
def test_a_block_with_a_mistake_makes_no_call(group):
    stream, team = ready_stream(group), group.split(0)
    for mistake, cause in (
        (lambda: group.split(0), "cannot be queued"),
        (team.barrier, "its own group"),
        (lambda: group.barrier_async().wait(), "only when"),
        (group.on_stream(stream).__enter__, "nested"),
    ):
        with pytest.raises(ValueError, match=cause), group.on_stream(stream):
            request = group.all_reduce_async(numpy.ones(group.rank + 1))
            mistake()
        with pytest.raises(ValueError, match="ended with an error"):
            request.wait()
    assert stream.is_idle()
    group.barrier()


@on_ranks(victim=2, environment=with_driver)
def test_a_death_releases_the_stream_and_fails_the_next_block(group):
    stream, a = ready_stream(group), upload(numpy.ones(100_003))
    if group.rank == 2:
        group.recv(bytearray(1), 0), group.recv(bytearray(1), 1)
        die()
    with group.on_stream(stream):
        group.all_reduce(a)
    with contextlib.suppress(tagwire.RankFailedError):
        group.send(b"!", 2)
    stream.synchronize()
    with pytest.raises(tagwire.RankFailedError):
        group.check()
    with pytest.raises(tagwire.RankFailedError), group.on_stream(stream):
        request = group.all_reduce_async(a)
    with pytest.raises(tagwire.RankFailedError) as raised:
        request.wait()
    assert list(raised.value.ranks) == [2]
