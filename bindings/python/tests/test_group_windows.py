"""One-sided access, and the life of a window's memory."""

import re
from pathlib import Path

import numpy
import pytest
from group_support import BOTH_TRANSPORTS, SIZE, on_ranks
from numpy.testing import assert_array_equal


@on_ranks(BOTH_TRANSPORTS)
async def test_puts_gets_and_signals(group):
    after, before = (group.rank + 1) % SIZE, (group.rank - 1) % SIZE
    data, out = numpy.arange(20_000), numpy.empty(20_000, int)
    with group.window(8 + data.nbytes) as window:
        own = numpy.frombuffer(window, int, offset=8)
        assert not own.any()
        group.barrier()
        window.put(data[:10] + group.rank, after, 8)
        await window.put_async(data[10:] + group.rank, after, 88)
        window.quiet()
        await window.quiet_async()
        group.barrier()
        assert_array_equal(own, data + before)
        window.get(out[:10], before, 8)
        await window.get_async(out[10:], before, 88)
        assert_array_equal(out, data + after)
        group.barrier()

        window.put_signal(data * group.rank, after, 8, signal_offset=0, value=2)
        assert window.wait_signal(0) == 2
        assert_array_equal(own, data * before)
        group.barrier()
        await window.put_signal_async(b"", after, signal_offset=0, value=2**63, op="set")
        assert await window.wait_signal_async(0, 2, "!=") == 2**63


@on_ranks(BOTH_TRANSPORTS)
def test_atomics_return_the_old_value(group):
    after = (group.rank + 1) % SIZE
    with group.window(16) as window:
        group.all_gather(tickets := numpy.empty(SIZE, int), numpy.array(window.atomic("add", 1, 0)))
        assert sorted(tickets) == [0, 1, 2]
        for dtype in ("int32", "int64"):
            steps = ("set", -2), ("add", -1), ("and", 7), ("or", 2), ("xor", 1), ("set", 0)
            olds = [window.atomic(op, value, after, 8, dtype=dtype) for op, value in steps]
            assert olds == [0, -2, -3, 5, 7, 6]
        swaps = [window.atomic("compare_set", -1, after, 8, expected=old) for old in (1, 0, 0)]
        assert swaps == [0, 0, -1]
        assert window.atomic("add", 0, after, 8, dtype="uint64") == 2**64 - 1


@on_ranks(BOTH_TRANSPORTS)
def test_peers_on_this_host_are_mapped_and_collectives_take_window_memory(group):
    with group.window(1 << 20) as window:
        own = numpy.frombuffer(window, "float32")
        own[:] = group.rank
        group.all_reduce(own[1:])
        assert (own[1:] == 3).all()
        for rank, host in enumerate(group.hosts):
            if host == group.hosts[group.rank]:
                assert window.memory(rank).cast("f")[0] == rank
            else:
                assert window.memory(rank) is None


def is_mapped(address):
    ranges = re.findall(r"(?m)^(\w+)-(\w+)", Path("/proc/self/maps").read_text())
    return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)


@on_ranks(BOTH_TRANSPORTS)
def test_a_view_outlives_its_window_and_group_and_then_frees_the_memory(group):
    windows = [group.window(10_000) for _ in range(3)]
    views = [numpy.frombuffer(each, "u1") for each in (*windows[:2], windows[2].memory(group.rank))]
    addresses = [view.ctypes.data for view in views]
    for view in views:
        view[:] = 7
    windows[0].close()
    group.close()
    assert all((view == 7).all() for view in views)
    for window in windows:
        with pytest.raises(ValueError, match="is closed"):
            memoryview(window)
        with pytest.raises(ValueError, match="is closed"):
            window.quiet()
    del windows, window
    assert all(map(is_mapped, addresses))
    del views, view
    assert not any(map(is_mapped, addresses))


@on_ranks()
def test_a_bad_access_leaves_the_window_usable(group):
    with group.window(0) as empty:
        assert bytes(empty) == b""
    with group.window(16) as window:
        for call in (
            lambda: group.window(-1),
            lambda: window.put(bytes(17), 0),
            lambda: window.put(b"a", 0, -1),
            lambda: window.get(b"a", 0),
            lambda: window.memory(SIZE),
            lambda: window.atomic("add", 1, 0, 3),
            lambda: window.atomic("add", 2**31, 0, dtype="int32"),
            lambda: window.atomic("add", 1, 0, dtype="float32"),
            lambda: window.atomic("compare_set", 1, 0),
            lambda: window.put_signal(b"", 0, signal_offset=16),
            lambda: window.wait_signal(0, compare="=>"),
        ):
            with pytest.raises(ValueError):
                call()
        assert window.atomic("add", 0, 0) == 0


@on_ranks()
def test_a_window_does_not_close_under_a_request(group):
    window = group.window(8)
    request = window.wait_signal_async(0)
    with pytest.raises(ValueError, match="requests that have not ended"):
        window.close()
    window.atomic("add", 1, group.rank)
    assert request.wait() == 1
    window.close()
