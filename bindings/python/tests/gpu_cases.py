"""What test_gpu.py runs, each case in a process of its own: python gpu_cases.py NAME."""

import asyncio
import ctypes
import gc
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest
import ucxx
from gpu_support import (
    HOST_FUNCTION,
    SIZES,
    Column,
    DeviceArray,
    DeviceTensor,
    Float8TensorDouble,
    RMMDouble,
    TorchTensorDouble,
    UnnamedElements,
    count_of,
    download,
    new_stream,
    pattern,
)
from ucxx import _cuda_context
from ucxx._lib.arr import Array


async def connect():
    _cuda_context.ensure_cuda_context()
    accepted = asyncio.get_running_loop().create_future()
    async with ucxx.create_listener(accepted.set_result, ip="127.0.0.1") as listener:
        return await ucxx.create_endpoint("127.0.0.1", listener.port), await accepted


async def carry(sending, receiving):
    return (await asyncio.gather(sending, receiving))[1]


async def every_call():
    left, right = await connect()
    for size in SIZES:
        data = pattern(size)
        source, target, host = DeviceArray(data), DeviceArray(bytes(size)), bytearray(size)
        assert await carry(left.send(source), right.recv(target)) == size
        assert download(target) == data
        await carry(left.send(source), right.recv(host))
        assert host == data
        assert await carry(left.send_obj(source), right.recv_obj()) == data
        receiving = right.recv_obj(allocator=lambda size: DeviceArray(bytes(size)))
        assert download(await carry(left.send_obj(data), receiving)) == data
        assert download(await carry(left.am_send(source), right.am_recv())) == data
        assert (await carry(left.am_send(data), right.am_recv())).tobytes() == data
        frames = await carry(left.send_multi([b"a", source, data, source]), right.recv_multi())
        assert [frame.tobytes() for frame in frames[::2]] == [b"a", data]
        assert [download(frame) for frame in frames[1::2]] == [data, data]


async def streams():
    left, right = await connect()
    data, host = pattern(1000), bytearray(1000)
    named = [{"stream": stream} for stream in (new_stream(), 1, 2, None)]
    for interface in (*named, {}, {"version": 2}):
        late = DeviceArray(bytes(1000), **interface)
        array = Array(late)  # made first: each transfer must wait, and not only the view
        late.copy_late(DeviceArray(data), interface.get("stream") or 1)
        await carry(left.send(array), right.recv(host))
        assert host == data, interface
    await carry(left.send(DeviceTensor(data[::-1])), right.recv(host))
    assert host == data[::-1]
    target = DeviceArray(bytes(1000), stream=new_stream())
    target.copy_late(DeviceArray(bytes(1000)), target.__cuda_array_interface__["stream"])
    await carry(left.send(data), right.recv(target))
    _cuda_context.call("cuCtxSynchronize")
    assert download(target) == data


async def unfit_buffers():
    left, right = await connect()
    for interface, error, cause in (
        ({"shape": (4,), "strides": (2,)}, ValueError, "not contiguous"),
        ({"shape": (-1,)}, ValueError, "shape"),
        ({"stream": 0}, ValueError, "stream 0"),
        ({"data": (0, False)}, ValueError, "null"),
        ({"typestr": "|O"}, TypeError, "pointers"),
        ({"mask": object()}, ucxx.exceptions.UCXUnsupportedError, "masked"),
    ):
        for operation in (left.send, left.recv, left.send_obj, left.am_send):
            with pytest.raises(error, match=cause):
                await operation(DeviceArray(bytes(8), **interface))
    frozen = DeviceArray(b"frozen")
    frozen.__cuda_array_interface__["data"] = frozen.pointer.value, True
    with pytest.raises(ValueError, match="read-only"):
        await left.recv(frozen)
    assert await carry(left.send_obj(frozen), right.recv_obj()) == b"frozen"


async def awkward_exporters():
    left, right = await connect()
    for error in (KeyError, AttributeError, RuntimeError):
        UnnamedElements.error = error
        assert await carry(left.send_obj(UnnamedElements(b"abc")), right.recv_obj()) == b"abc"
    sys.modules["torch"] = SimpleNamespace(Tensor=Float8TensorDouble, uint8="uint8")
    floats = Array(Float8TensorDouble(b"abc"))
    assert floats.type_name == "float8_e4m3fn"
    assert await carry(left.send_obj(floats), right.recv_obj()) == b"abc"
    frozen = TorchTensorDouble(b"abc")
    frozen.__cuda_array_interface__["data"] = frozen.array.pointer.value, True
    sys.modules["jax"] = SimpleNamespace(Array=UnnamedElements)
    for immutable in (frozen, UnnamedElements(b"abc")):
        await left.send(b"new")
        with pytest.raises(ValueError, match="read-only"):
            await right.recv(immutable)


async def host_messages():
    left, right = await connect()
    os.environ["CUDA_DOUBLE_FAIL"] = "cuPointerGetAttributes"
    for data in (b"short", pattern(1 << 20)):
        host = bytearray(len(data))
        await carry(left.send(data), right.recv(host))
        assert host == await carry(left.send_obj(data), right.recv_obj()) == data
        assert (await carry(left.am_send(data), right.am_recv())).tobytes() == data
        with ucxx.expose(data[::-1]) as memory:
            await left.get(host, memory.key)
        assert host == data[::-1]
    assert count_of("cuPointerGetAttributes") == 0


async def beside_a_capture():
    left, right = await connect()
    data = pattern(100_003)
    source, stream = DeviceArray(data), ctypes.c_void_p(new_stream())

    def capture():
        _cuda_context.ensure_cuda_context()
        _cuda_context.call("cuStreamBeginCapture_v2", stream, 0)

    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(capture).result()
        (frame,) = await carry(left.send_multi([source]), right.recv_multi())
        assert Array(frame).read(len(data)) == data
        del frame
        gc.collect()
        ucxx._cuda_memory._releaser().wait()
        end = "cuStreamEndCapture", stream, ctypes.byref(ctypes.c_void_p())
        other_thread.submit(_cuda_context.call, *end).result()


async def two_gpus():
    arrays = []
    for device in (0, 1):
        _cuda_context.call("cuInit", 0)
        _cuda_context.call("cuCtxSetCurrent", None)
        _cuda_context.ensure_cuda_context(device)
        pointer = ctypes.c_uint64()
        _cuda_context.call("cuMemAllocAsync", ctypes.byref(pointer), ctypes.c_size_t(3), None)
        arrays.append(Array(DeviceArray(b"...", data=(pointer.value, False))))
    arrays[0].write(b"abc")
    arrays[1].write(arrays[0])
    assert arrays[1].read(3) == b"abc"


async def cancelled_receive():
    left, right = await connect()
    data = pattern(100)
    task = asyncio.create_task(right.recv(DeviceArray(bytes(100))))
    await asyncio.sleep(0)
    request = left._ep.tag_send(data, left._send_tag(None, False))
    while not request.completed:
        ucxx.progress()
    ucxx.progress()
    task.cancel()
    target = DeviceArray(bytes(100))
    assert await right.recv(target) == 100 and task.cancelled()
    assert download(target) == data


def allocate_in(array):
    return lambda size: array if size > 4 else bytearray(size)


async def buffers_after_a_time_out():
    left, right = await connect()
    data, blank = pattern(20 << 20), bytes(20 << 20)
    for turns in range(1, 8):
        source, first, second = DeviceArray(data), DeviceArray(blank), DeviceArray(blank)
        receiving = asyncio.create_task(right.recv_obj(allocator=lambda _, own=first: own))
        sending = asyncio.create_task(left.send_obj(source))
        for _ in range(turns):
            await asyncio.sleep(0)
        sending.cancel(), receiving.cancel()
        await asyncio.wait([sending, receiving])
        if receiving.cancelled():
            Array(source).write(blank), Array(first).write(blank)
            await left.send_obj(b"last")
            while (got := await right.recv_obj(allocator=allocate_in(second))) is second:
                assert download(second) == data  # or else the send was withdrawn
            assert (download(first), got) == (blank, b"last")
        else:
            assert download(first) == data


async def one_sided():
    left, right = await connect()
    data = pattern(3 << 20)
    there, word = DeviceArray(data), bytearray(8)
    with ucxx.expose(there, writable=True) as memory, ucxx.expose(word, writable=True) as signal:
        here, host = DeviceArray(bytes(1 << 20)), bytearray(5)
        await left.get([here, host], memory.key, [1 << 20, 7])
        assert (download(here), host) == (data[1 << 20 : 2 << 20], data[7:12])
        await left.put_signal(here, memory.key, signal_key=signal.key)
        await signal.wait_signal()
        assert download(there) == download(here) + data[1 << 20 :]
    await left.am_send(here)
    assert (await right.am_recv()).copy_to_host().tobytes() == download(here)


async def contexts():
    assert _cuda_context.existing_context() is None
    assert "libcuda" not in Path("/proc/self/maps").read_text()
    _cuda_context.call("cuInit", 0)
    assert _cuda_context.existing_context() is None
    _cuda_context.synchronize_default_stream()
    context = _cuda_context.existing_context()
    _cuda_context.ensure_cuda_context(1)
    assert context is not None and _cuda_context.existing_context() == context
    array, seen = Array(DeviceArray(b"abc", stream=1)), []
    thread = threading.Thread(
        target=lambda: seen.extend((array.read(3), _cuda_context._current_context()))
    )
    thread.start()
    thread.join()
    assert seen == [b"abc", None]
    buffer = ucxx._cuda_memory.DeviceBuffer(10, context)
    pointer = ctypes.c_uint64(buffer.ptr)
    _cuda_context.call("cuMemGetAddressRange_v2", None, None, pointer)
    # The device stays busy until the buffer has been dropped, so dropping it must not wait.
    has_dropped = threading.Event()
    work = HOST_FUNCTION(lambda _: has_dropped.wait())
    _cuda_context.call("cuLaunchHostFunc", ctypes.c_void_p(new_stream()), work, None)
    del buffer
    gc.collect()
    has_dropped.set()
    ucxx._cuda_memory._releaser().wait()
    with pytest.raises(ucxx.exceptions.UCXIOError, match="cuMemGetAddressRange"):
        _cuda_context.call("cuMemGetAddressRange_v2", None, None, pointer)


async def tensor_of_another_context():
    left, right = await connect()
    tensor, host = TorchTensorDouble(b"abc"), bytearray(3)
    _cuda_context.call("cuCtxSetCurrent", None)
    await carry(left.send(tensor), right.recv(host))
    assert host == b"abc" and _cuda_context._current_context() is None


async def echo_peer():
    """Sends back what it gets."""
    is_host = sys.argv[3] == "host"
    if not is_host:
        _cuda_context.ensure_cuda_context()
    async with await ucxx.create_endpoint("127.0.0.1", int(sys.argv[2])) as ep:
        frames = [*await ep.recv_multi(), await ep.am_recv()]
        assert all(type(frame) is numpy.ndarray for frame in frames) == is_host
        await ep.send_multi(frames[:-1])
        await ep.am_send(frames[-1])
    assert (_cuda_context.existing_context() is None) == is_host


async def echoed(frames, kind="cuda"):
    """The frames, after a trip through another process. The last goes as an active message."""
    accepted = asyncio.get_running_loop().create_future()
    async with ucxx.create_listener(accepted.set_result, ip="127.0.0.1") as listener:
        command = sys.executable, __file__, "echo_peer", str(listener.port), kind
        peer = await asyncio.create_subprocess_exec(*command)
        ep = await accepted
    await ep.send_multi(frames[:-1])
    await ep.am_send(frames[-1])
    back = [*await ep.recv_multi(), await ep.am_recv()]
    await ep.close()
    assert await peer.wait() == 0
    return back


async def two_processes():
    _cuda_context.ensure_cuda_context()
    sent = [pattern(size) for size in SIZES]
    for kind in ("cuda", "host"):
        back = await echoed([DeviceArray(data) for data in sent], kind)
        assert [download(frame) for frame in back] == sent


async def dask_comm():
    import dask
    from distributed.comm import connect, listen
    from distributed.protocol import to_serialize

    sys.modules["rmm"] = RMMDouble
    register_column()
    settings = {"nvlink": True, "create-cuda-context": True, "rmm.pool-size": "1 MiB"}
    dask.config.set({f"distributed-ucxx.{key}": value for key, value in settings.items()})

    async def echo(comm):
        await comm.write({key: to_serialize(value) for key, value in (await comm.read()).items()})
        await comm.close()

    async with listen("ucx://127.0.0.1:0", echo) as listener:
        assert RMMDouble.settings == {"pool_allocator": True, "initial_pool_size": 1 << 20}
        comm = await connect(listener.contact_address)
        message = {str(size): to_serialize(Column(DeviceArray(pattern(size)))) for size in SIZES}
        await comm.write(message | {"host": to_serialize(numpy.arange(9))})
        back = await comm.read()
        await comm.close()
    assert back["host"].tolist() == list(range(9))
    for size in SIZES:
        assert isinstance(back[str(size)].buffer, RMMDouble.DeviceBuffer)
        assert download(back[str(size)].buffer) == pattern(size)


def register_column():
    from distributed.protocol.cuda import cuda_deserialize, cuda_serialize

    cuda_serialize.register(Column)(lambda column: ({}, [column.buffer]))
    cuda_deserialize.register(Column)(lambda _, frames: Column(*frames))


async def dask_peer():
    """Starts with no context. As a scheduler it passes frames on; as a client it reads them."""
    from distributed.comm import connect

    register_column()
    is_client = sys.argv[3] == "client"
    comm = await connect(sys.argv[2], deserialize=is_client)
    message = await comm.read()
    await comm.write({"bytes": download(message["column"].buffer)} if is_client else message)
    await comm.close()
    assert (_cuda_context.existing_context() is not None) == is_client


async def dask_peers_without_a_context():
    from distributed.comm import listen
    from distributed.protocol import to_serialize

    register_column()
    _cuda_context.ensure_cuda_context()
    data, comms = pattern(100_003), asyncio.Queue()
    async with listen("ucx://127.0.0.1:0", comms.put) as listener:
        for role in ("scheduler", "client"):
            command = sys.executable, __file__, "dask_peer", listener.contact_address, role
            peer = await asyncio.create_subprocess_exec(*command)
            comm = await comms.get()
            late = DeviceArray(bytes(len(data)), stream=None)
            late.copy_late(DeviceArray(data), 1)
            await comm.write({"column": to_serialize(Column(late))})
            back = await comm.read()
            assert (back["bytes"] if role == "client" else download(back["column"].buffer)) == data
            await comm.close()
            assert await peer.wait() == 0


async def cupy_arrays():
    import cupy

    left, right = await connect()
    with cupy.cuda.Stream(non_blocking=True):
        source = cupy.arange(1 << 22, dtype="f8") * 3
        target = cupy.zeros_like(source)
        await carry(left.send(source), right.recv(target))
        assert bool((target == source).all())
        for frame in await echoed([source, target]):
            assert bool((cupy.asarray(frame).view("f8") == source).all())


async def torch_tensors():
    import torch

    left, right = await connect()
    with torch.cuda.stream(torch.cuda.Stream()):
        source = torch.arange(1 << 22, device="cuda") * 3
        target = torch.zeros_like(source)
        await carry(left.send(source), right.recv(target))
        assert torch.equal(target, source)
        for frame in await echoed([source, target]):
            assert torch.equal(torch.as_tensor(frame, device="cuda").view(source.dtype), source)
        for kind in (torch.bfloat16, torch.float8_e4m3fn):
            source = torch.rand(1 << 20, device="cuda").to(kind)
            target = torch.empty_like(source)
            await carry(left.send(source), right.recv(target))
            assert torch.equal(target.view(torch.uint8), source.view(torch.uint8))


async def numba_arrays():
    from numba import cuda

    left, right = await connect()
    numbers = numpy.arange(1 << 22)
    source = cuda.to_device(numbers, stream=cuda.stream())
    target = cuda.device_array_like(source)
    await carry(left.send(source), right.recv(target))
    assert (target.copy_to_host() == numbers).all()

    @cuda.jit
    def add_slowly(array, rounds):
        for _ in range(rounds):
            cuda.atomic.add(array, 0, 1)

    # On its default stream, Numba names no stream although the kernel is still running.
    counter, host = cuda.to_device(numpy.zeros(1)), numpy.zeros(1)
    add_slowly[1, 1](counter, 1 << 20)
    await carry(left.send(counter), right.recv(host))
    assert host[0] == 1 << 20


async def jax_arrays():
    import jax

    left, right = await connect()
    for kind in ("float32", "bfloat16"):
        source = (jax.numpy.arange(1 << 22) % 100).astype(kind)
        assert {device.platform for device in source.devices()} == {"gpu"}
        got = await carry(left.send_obj(source), right.recv_obj())
        assert got == numpy.asarray(source).tobytes()
        with pytest.raises(ValueError, match="read-only"):
            await right.recv(source)


if __name__ == "__main__":
    asyncio.run(asyncio.wait_for(globals()[sys.argv[1]](), int(os.environ["TEST_STUCK"])))
