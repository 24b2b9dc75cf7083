"""What test_gpu_order.py runs, each case in a process of its own."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
import ucxx
from gpu_cases import connect, register_column
from gpu_support import Column, DeviceArray, DeviceTensor, RMMDouble, Stream, download, pattern
from ucxx import _cuda_context
from ucxx.exceptions import UCXBusyError, UCXError, UCXUnsupportedError

LONG = 3 << 20


def zeros(size, **interface):
    return DeviceArray(bytes(size), **interface)


async def let_the_loop_run():
    for _ in range(20):
        await asyncio.sleep(0.001)


async def queued_messages_lie_between_earlier_and_later_work():
    left, right = await connect()
    out, into = Stream(), Stream()
    for size in (8, 70_000, LONG):
        made, junk = DeviceArray(pattern(size)), DeviceArray(pattern(size, 1))
        sent, got, used = zeros(size), zeros(size), zeros(size)
        out.pause(), into.pause()
        out.copy(sent, made), into.copy(got, junk)
        sending, receiving = left.on_stream(out).send(sent), right.on_stream(into).recv(got)
        out.copy(sent, junk), into.copy(used, got)
        out.resume(), into.resume()
        into.synchronize(holds_gil=True)
        assert download(used) == pattern(size)
        assert await asyncio.gather(sending, receiving) == [None, size]


async def a_batch_swaps_long_messages():
    peers = []
    for seed, ep in enumerate(await connect()):
        peers.append((ep, Stream(), DeviceArray(pattern(LONG, seed)), zeros(LONG)))
    transfers = []
    for ep, stream, sent, got in peers:
        with ucxx.batch():
            transfers += ep.on_stream(stream).send(sent), ep.on_stream(stream).recv(got)
    for seed, (_, stream, _, got) in enumerate(peers):
        stream.synchronize()
        assert download(got) == pattern(LONG, 1 - seed)
    assert await asyncio.gather(*transfers) == [None, LONG] * 2


async def queued_puts_and_gets():
    left, _right = await connect()
    memory, stream = ucxx.allocate(2008, writable=True), Stream()
    made, sent, fetched, used = DeviceArray(pattern(1000)), zeros(1000), zeros(1000), zeros(1000)
    queued, key = left.on_stream(stream), memory.key
    stream.pause()
    stream.copy(sent, made)
    transfers = [
        queued.put(sent, key),
        queued.put_signal(sent, key, 1000, signal_key=key, signal_offset=2000, value=7),
    ]
    await let_the_loop_run()
    assert bytes(memory.buffer) == bytes(2008)
    stream.resume()
    await asyncio.gather(*transfers, left.flush())
    assert bytes(memory.buffer) == 2 * pattern(1000) + (7).to_bytes(8, sys.byteorder)
    getting = queued.get(fetched, key, 1000)
    stream.copy(used, fetched)
    stream.synchronize()
    assert download(used) == pattern(1000)
    await getting


async def cancelling_releases_the_stream():
    left, right = await connect()
    stream, buffer = Stream(), DeviceArray(pattern(LONG))
    for is_reached in (False, True):
        for call in (left.on_stream(stream).send, left.on_stream(stream).recv):
            if not is_reached:
                stream.pause()
            transfer = call(buffer)
            await let_the_loop_run()
            assert not stream.is_idle()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(transfer, 0.01)
            stream.resume()
            stream.synchronize()
    await asyncio.gather(left.send(b"next"), right.recv(got := bytearray(4)))
    assert got == b"next"


async def a_close_releases_the_stream():
    for closes_own_end in (False, True):
        left, right = await connect()
        stream, sent, got = Stream(), zeros(LONG), zeros(LONG)
        with ucxx.batch():
            transfers = left.on_stream(stream).send(sent), left.on_stream(stream).recv(got)
        await let_the_loop_run()
        (left if closes_own_end else right).abort()
        stream.synchronize()
        for error in await asyncio.gather(*transfers, return_exceptions=True):
            assert isinstance(error, UCXError), error


async def plain_calls_keep_their_order_and_leave_the_loop_free():
    left, right = await connect()
    stream, made = Stream(), DeviceArray(pattern(1000))
    late = zeros(1000, stream=stream.ptr)
    stream.pause()
    stream.copy(late, made)
    calls = left.send(late), left.send(b"after"), left.send_multi([late]), left.am_send(late)
    sends = [asyncio.create_task(call) for call in calls]
    await let_the_loop_run()
    assert not right.tag_probe()
    stream.resume()
    got = bytearray(1000)
    assert got[: await right.recv(got)] == pattern(1000)
    assert got[: await right.recv(got)] == b"after"
    assert download((await right.recv_multi())[0]) == pattern(1000)
    assert download(await right.am_recv()) == pattern(1000)
    await asyncio.gather(*sends)


async def a_plain_receive_holds_no_stream_and_loses_no_message():
    left, right = await connect()
    stream = Stream()
    target = zeros(4, stream=stream.ptr)
    stream.pause()
    receiving = asyncio.create_task(right.recv(target))
    await let_the_loop_run()
    stream.resume()
    stream.synchronize()
    await left.send(b"once")
    assert await receiving == 4 and download(target) == b"once"

    stream.pause()
    await left.send(b"kept")
    await let_the_loop_run()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(right.recv(target), 0.01)
    with pytest.raises(UCXBusyError, match="cancelled receive"):
        right.on_stream(stream).recv(target)
    stream.resume()
    await right.recv(got := bytearray(4))
    assert (got, download(target)) == (b"kept", b"once")


async def rmm_frames_leave_the_loop_free():
    left, right = await connect()
    legacy, room = Stream(1), RMMDouble.DeviceBuffer(size=5)
    sys.modules["rmm"] = SimpleNamespace(DeviceBuffer=lambda size: room)
    source, junk = DeviceArray(b"frame", stream=Stream().ptr), DeviceArray(b"?????")
    legacy.pause()
    legacy.copy(room, junk)  # the work of the memory's last owner
    both = asyncio.gather(left.send_multi([source]), right.recv_multi())
    await let_the_loop_run()
    legacy.resume()
    assert download((await both)[1][0]) == b"frame"


async def the_stream_waits_for_a_buffers_own():
    left, right = await connect()
    own, stream, made, got = Stream(), Stream(), DeviceArray(b"made"), bytearray(4)
    late = zeros(4, stream=own.ptr)
    late.copy_late(made, own.ptr)
    names = [SimpleNamespace(cuda_stream=stream.ptr), stream.ptr, stream, 0]
    names.append(SimpleNamespace(__cuda_stream__=lambda: (0, stream.ptr)))
    for name, buffer in zip(names, [late] + [DeviceTensor(b"made") for _ in range(4)], strict=True):
        await asyncio.gather(left.on_stream(name).send(buffer), right.recv(got))
        assert got == b"made"
    like_numba = zeros(4, stream=None)
    like_numba.copy_late(made, 1)
    await asyncio.gather(left.on_stream(stream).send(like_numba), right.recv(got))
    assert got == b"made"


async def a_matched_receive_outlasts_its_cancellation():
    left, right = await connect()
    stream, got = Stream(), zeros(4)
    await left.send(b"kept")
    await let_the_loop_run()
    stream.pause()
    receiving = right.on_stream(stream).recv(got)
    assert not receiving.cancel()
    stream.resume()
    assert await receiving == 4 and download(got) == b"kept"


async def frozen_sender():
    """The peer of the next case."""
    ep = await ucxx.create_endpoint("127.0.0.1", int(sys.argv[2]))
    sending = asyncio.create_task(ep.send(bytes(LONG)))
    await asyncio.sleep(0)
    await ep.send(b"!", "announced")
    await ep.recv(bytearray(1))
    os.kill(os.getpid(), signal.SIGSTOP)
    await sending


async def a_frozen_peer_cannot_keep_the_stream():
    _cuda_context.ensure_cuda_context()
    accepted = asyncio.get_running_loop().create_future()
    stream, got = Stream(), zeros(LONG)
    async with ucxx.create_listener(accepted.set_result, ip="127.0.0.1") as listener:
        peer = subprocess.Popen([sys.executable, __file__, "frozen_sender", str(listener.port)])
        try:
            ep = await accepted
            await ep.recv(bytearray(1), "announced")
            await ep.send(b"!")
            await asyncio.to_thread(os.waitpid, peer.pid, os.WUNTRACED)
            receiving = ep.on_stream(stream).recv(got)
            assert not receiving.cancel()
            with pytest.raises(UCXError):
                await receiving
            stream.synchronize()
        finally:
            peer.kill()
            peer.wait()


async def mistakes_are_refused_and_hold_nothing():
    left, right = await connect()
    stream, buffer = Stream(), zeros(LONG)
    for no_stream in (None, "default", buffer):
        with pytest.raises(TypeError, match="no CUDA stream"):
            left.on_stream(no_stream)
    with pytest.raises(ValueError, match="read-only"), ucxx.batch():
        dropped = left.on_stream(stream).send(buffer)
        left.on_stream(stream).recv(b"frozen")
    await asyncio.wait([dropped])
    stream.synchronize()
    assert dropped.cancelled() and not right.tag_probe()
    _cuda_context.call("cuStreamBeginCapture_v2", ctypes.c_void_p(stream.ptr), 0)
    with pytest.raises(UCXUnsupportedError, match="being captured"):
        left.on_stream(stream).send(buffer)
    graph = ctypes.c_void_p()
    _cuda_context.call("cuStreamEndCapture", ctypes.c_void_p(stream.ptr), ctypes.byref(graph))


async def dask_comm():
    from distributed.comm import connect, listen
    from distributed.protocol import to_serialize

    register_column()
    _cuda_context.ensure_cuda_context()
    accepted = asyncio.get_running_loop().create_future()
    async with listen("ucxx://127.0.0.1", accepted.set_result) as listener:
        left, right = await connect(listener.contact_address), await accepted
    stream, made = Stream(), DeviceArray(b"frame")
    late = zeros(5, stream=stream.ptr)
    stream.pause()
    stream.copy(late, made)
    writes = asyncio.gather(left.write({"x": to_serialize(Column(late))}), left.write("after"))
    await let_the_loop_run()
    stream.resume()
    assert download((await right.read())["x"].buffer) == b"frame"
    assert await right.read() == "after"
    await writes


async def cupy_stream():
    import cupy

    left, right = await connect()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        sent, got = cupy.arange(1 << 22) * 2, cupy.zeros(1 << 22, "int64")
        got += 1  # loading a kernel could later wait for the stream
        with ucxx.batch():
            both = left.on_stream(stream).send(sent), right.on_stream(stream).recv(got)
        got += 1
        assert (got == sent + 1).all()
    await asyncio.gather(*both)


async def torch_stream():
    import torch

    left, right = await connect()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        sent = torch.arange(1 << 22, device="cuda") * 2
        got = torch.zeros_like(sent)
        with ucxx.batch():
            both = left.on_stream(stream).send(sent), right.on_stream(stream).recv(got)
        assert torch.equal(got + 1, sent + 1)
    await asyncio.gather(*both)


if __name__ == "__main__":
    asyncio.run(asyncio.wait_for(globals()[sys.argv[1]](), int(os.environ["TEST_STUCK"])))
