"""Requests, interruptions, closing, exit and fork."""

import asyncio
import concurrent.futures
import gc
import signal
import threading
import weakref

import numpy
import pytest
from group_support import BOTH_TRANSPORTS, SIZE, STUCK, on_ranks

import tagwire


def alone():
    return tagwire.Group(tagwire.unique_id(), 0, 1, timeout=STUCK)


async def awaited(request):
    return await request


def finish(process):
    output, errors = process.communicate(timeout=STUCK)
    assert (process.returncode, errors) == (0, "")
    return output


def interrupt_soon(handler=signal.default_int_handler):
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)


@on_ranks(BOTH_TRANSPORTS)
async def test_requests_are_awaited_while_the_loop_runs(group):
    team = group.split(0)
    arrays = [numpy.full(10**power, group.rank) for power in range(6)]
    await asyncio.gather(*map(group.all_reduce_async, arrays))
    assert all((a == 3).all() for a in arrays)

    # Nothing is sent until every rank's loop has run another task.
    barrier = asyncio.create_task(team.barrier_async())
    barrier.add_done_callback(lambda _: group.send(b"x", (group.rank + 1) % SIZE))
    request = group.recv_async(bytearray(1))
    assert await asyncio.gather(request, awaited(request)) == [(group.rank - 1) % SIZE] * 2
    assert request.done() and await request == request.wait()
    await barrier
    await group.barrier_async()


async def test_more_requests_are_awaited_than_a_process_has_descriptors():
    with alone() as group:
        out = numpy.zeros((2000, 1), int)
        receives = asyncio.gather(*(group.recv_async(row, 0) for row in out))
        await asyncio.sleep(0)
        await asyncio.gather(*(group.send_async(numpy.array(i), 0) for i in range(len(out))))
        await receives
        assert out.ravel().tolist() == list(range(len(out)))


@pytest.mark.parametrize(("wrap", "seconds"), [(awaited, 0.01), (None, 0.01), (None, 0)])
async def test_a_cancelled_await_aborts_unless_it_is_shielded(wrap, seconds):
    with alone() as group:
        request = group.recv_async(out := bytearray(1))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.shield(request), 0.01)
        group.send(b"x", 0)
        assert (await request, out) == (0, b"x")

        request = group.recv_async(out)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(wrap(request) if wrap else request, seconds)
        out.clear()  # which an export of its buffer would forbid
        with pytest.raises(tagwire.AbortedError, match="an await was cancelled"):
            request.wait()


@pytest.mark.parametrize("wrap", [None, lambda a: tagwire.Buffer(a.ctypes.data, 1, "int64", a)])
def test_a_dropped_request_keeps_its_buffer_until_it_ends(wrap):
    with alone() as group:
        out, is_freed = numpy.zeros(1, "int64"), threading.Event()
        weakref.finalize(out, is_freed.set)
        group.recv_async(wrap(out) if wrap else out)
        del out
        gc.collect()
        assert not is_freed.is_set()
        group.send(numpy.ones(1, "int64"), 0)
        assert is_freed.wait(STUCK)


def test_threads_may_share_a_request_and_its_callbacks_run_once():
    with alone() as group, concurrent.futures.ThreadPoolExecutor() as pool:
        calls = threading.Semaphore(0)
        request = group.recv_async(bytearray(1))
        waits = [pool.submit(request.wait) for _ in range(3)]
        request.add_done_callback(lambda ended: ended.done() and calls.release())
        assert not request.done()
        group.send(b"x", 0)
        assert [wait.result(STUCK) for wait in waits] == [0] * 3
        assert calls.acquire(timeout=STUCK) and not calls.acquire(blocking=False)


@on_ranks()
def test_ctrl_c_interrupts_a_call_and_aborts_the_group(group):
    for call in (tagwire.Group.barrier, lambda team: team.barrier_async().wait()):
        team = group.split(0)
        if group.rank == 0:
            interrupt_soon()
            with pytest.raises(KeyboardInterrupt):
                call(team)
        with pytest.raises(tagwire.AbortedError, match="interrupted"):
            team.recv(bytearray(1))
    if group.rank == 0:
        interrupt_soon()
        with pytest.raises(KeyboardInterrupt):
            tagwire.Group(tagwire.unique_id(), 0, 2)
    group.barrier()


@on_ranks()
def test_a_signal_handler_may_close_the_group_that_it_interrupts(group):
    with alone() as own:
        interrupt_soon(lambda *_: own.close())
        with pytest.raises(tagwire.AbortedError):
            own.recv(bytearray(1))
        assert own.closed


def test_closing_ends_the_calls_of_other_threads():
    def swap():
        group.send(b"x", 0, tag=1)
        group.recv(bytearray(1))

    group = alone()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        request, unwatched = group.recv_async(bytearray(1)), group.recv_async(bytearray(1))
        waits = [pool.submit(request.wait), pool.submit(swap)]
        group.recv(bytearray(1), tag=1)
        group.close()
        assert isinstance(waits[0].exception(STUCK), tagwire.AbortedError)
        assert isinstance(waits[1].exception(STUCK), tagwire.AbortedError | ValueError)
    with pytest.raises(tagwire.AbortedError):
        unwatched.wait()
    with pytest.raises(ValueError, match="the group is closed"):
        group.barrier()
    group.close()


@on_ranks()
def test_a_dropped_group_is_left(group):
    team = group.split(0)
    group.barrier()
    if group.rank == 0:
        del team
    else:
        with pytest.raises(tagwire.RankFailedError, match="rank 0.* left"):
            team.barrier()
    group.barrier()


LEAVER = """
import multiprocessing, sys, threading, tagwire

def work():
    global group
    group = tagwire.Group(bytes.fromhex(sys.argv[1]), 1, 2)
    group.recv_async(bytearray(1))
    threading.Thread(target=lambda: (threading.main_thread().join(), group.barrier())).start()

if sys.argv[2] == "worker":
    multiprocessing.get_context("fork").Process(target=work).start()
else:
    work()
"""


@pytest.mark.parametrize("kind", ["program", "worker"])
def test_a_process_leaves_at_exit_once_its_threads_have_ended(python, kind):
    unique_id = tagwire.unique_id()
    process = python(LEAVER, unique_id.hex(), kind)
    with tagwire.Group(unique_id, 0, 2, timeout=STUCK) as group:
        group.barrier()
        with pytest.raises(tagwire.GroupError, match="rank 1.* (left|destroyed)"):
            group.barrier()
    assert finish(process) == ""


def test_a_forked_child_leaves_its_parents_group_alone(python):
    script = """
        import asyncio, os, sys, tagwire, warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # from Python 3.12
        async def swap(group):
            request = group.recv_async(bytearray(1))
            asyncio.get_running_loop().call_soon(group.send, b"x", group.rank)
            return await request
        group = tagwire.Group(bytes.fromhex(sys.argv[1]), 1, 2)
        asyncio.run(swap(group))
        request = group.barrier_async()
        if os.fork() == 0:
            for call in (group.barrier, request.wait):
                try:
                    call()
                except ValueError as error:
                    print("forked" in str(error))
            group.abort()
            group.close()
            print(asyncio.run(swap(tagwire.Group(tagwire.unique_id(), 0, 1))))
            sys.exit()
        assert os.wait()[1] == 0
        group.send(b"x", 0)
        request.wait()
    """
    unique_id = tagwire.unique_id()
    process = python(script, unique_id.hex())
    with tagwire.Group(unique_id, 0, 2, timeout=STUCK) as group:
        assert group.recv(bytearray(1)) == 1
        group.barrier()
    assert finish(process) == "True\nTrue\n0\n"


def test_the_package_imports_little_and_shares_one_library_with_ucxx(python, tmp_path):
    script = """
        import logging, os, sys, tagwire
        group = tagwire.Group(tagwire.unique_id(), 0, 1)
        group.all_reduce(bytearray(1))
        print({"asyncio", "numpy", "ucxx"} & sys.modules.keys())
        import ucxx
        ucxx.init()  # a second copy would find the pipe taken
        logging.basicConfig(stream=sys.stdout, format="%(name)s")
        os.environ["UCX_TSL"] = "a warning"
        tagwire.Group(tagwire.unique_id(settings={"TLS": "all"}), 0, 1)
    """
    output = finish(python(script, UCX_DUMP_PIPE=str(tmp_path / "pipe")))
    assert output.splitlines()[:2] == ["set()", "ucx"]
