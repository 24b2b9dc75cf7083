"""Exposed memory, and the example that is built on it."""

import asyncio
import gc
import importlib.util
import signal
import weakref
from pathlib import Path

import numpy
import pytest
import ucxx
from conftest import freeze, output_of, until
from ucxx import exceptions

EXAMPLE = Path(__file__).parents[1] / "examples/kv_cache.py"
SIZE = 32 << 20
NUMBERS = numpy.arange(SIZE // 4, dtype=numpy.uint32).view(numpy.uint8)

TARGET = f"""
    there = numpy.arange({SIZE // 4}, dtype="u4").view("u1")
    memory = ucxx.expose(there, writable=True)
    words = ucxx.expose(numpy.zeros(2, "u8"), writable=True)
    await ep.send_obj(memory.key), await ep.send_obj(words.key)
"""


async def target(client, rest):
    process, ep = await client(TARGET + rest)
    return process, ep, await ep.recv_obj(), await ep.recv_obj()


@pytest.mark.parametrize("size", [0, 1, 5000, 3_000_001])
async def test_blocks_are_put_and_got(transport, client, size):
    _process, ep, key, _ = await target(client, "    await ep.recv(bytearray())")
    offsets = numpy.array([SIZE - size, 3, 10_000_000])
    blocks = [numpy.zeros(size, numpy.uint8) for _ in offsets]
    await ep.get(blocks, key, offsets)
    expected = NUMBERS.copy()
    for block, offset in zip(blocks, offsets, strict=True):
        assert numpy.array_equal(block, NUMBERS[offset : offset + size])
        block += 1
        expected[offset : offset + size] += 1
    await ep.put(blocks, key, offsets)
    await ep.flush()
    whole = numpy.empty(SIZE, numpy.uint8)
    await ep.get(whole, key)
    assert numpy.array_equal(whole, expected)


async def test_a_signal_follows_its_data_and_a_close_flushes(transport, client):
    process, ep, key, words = await target(
        client,
        """
    print(await words.wait_signal(5, offset=8), there[-1_000_000:].min())
    await ep.send(b"")
    print(await words.wait_signal(7, offset=8), there[:2_000_000].min())
    await ep.send(b"")
    while not ep.closed:
        await asyncio.sleep(0.01)
    print(there[:3].tobytes())
    """,
    )
    block = bytes([200]) * 1_000_000
    await ep.put_signal(
        block, key, SIZE - len(block), signal_key=words, signal_offset=8, value=5, add=False
    )
    await ep.recv(bytearray())
    await ep.put_signal(
        [block, block], key, [0, len(block)], signal_key=words, signal_offset=8, value=2
    )
    await ep.recv(bytearray())
    await ep.put(b"end", key)
    await ep.close()
    assert await output_of(process) == "5 200\n7 200\nb'end'\n"


async def test_bad_accesses_are_refused_before_any_block_moves(pair):
    client, _server = await pair()
    there = bytearray(16)
    with ucxx.expose(there, writable=True) as memory, ucxx.expose(b"read only") as constant:
        for error, cause, arguments in (
            (ValueError, "outside the 16", ([b"a", b"bb"], memory.key, [0, 15])),
            (ValueError, "outside the 16", (b"a", memory.key, -1)),
            (ValueError, "as many offsets", ([b"a", b"b"], memory.key, [0])),
            (TypeError, "list of offsets", ([b"a"], memory.key)),
            (TypeError, "integer", (b"a", memory.key, 1.0)),
            (ValueError, "writable=True", (b"a", constant.key)),
            (ValueError, "not the key", (b"a", b"a key")),
            (ValueError, "damaged", (b"a", memory.key[:-1] + b"?")),
            (ValueError, "damaged", (b"a", memory.key[:30])),
        ):
            with pytest.raises(error, match=cause):
                await client.put(*arguments)
        with pytest.raises(ValueError, match="outside the 16"):
            await client.put_signal(
                [b"a", b"b"], memory.key, [0, 1], signal_key=memory.key, signal_offset=16
            )
        with pytest.raises(ValueError, match="read-only"):
            await client.get(b"a", memory.key)
        with pytest.raises(ValueError, match="read-only"):
            ucxx.expose(b"a", writable=True)
    assert not any(there)


async def test_exposed_memory_lives_until_it_is_closed(pair):
    client, _server = await pair()
    there = numpy.ones(10, numpy.uint8)
    is_alive = weakref.ref(there)
    key = ucxx.expose(there).key
    del there
    gc.collect()
    here = bytearray(10)
    await client.get(here, key)
    assert here == b"\1" * 10
    ucxx.core._shut_down()
    assert is_alive() is None


async def test_allocated_memory_is_not_freed_under_an_array(transport, client):
    memory = ucxx.allocate(1_000_000, writable=True)
    array = numpy.frombuffer(memory.buffer, numpy.uint8)
    process, ep = await client(
        """
        key = await ep.recv_obj()
        await ep.put_signal(b"x" * 999_992, key, 8, signal_key=key)
        await ep.close()
        """
    )
    await ep.send_obj(memory.key)
    assert await memory.wait_signal() == 1
    await output_of(process)
    with pytest.raises(BufferError, match="arrays still use"):
        memory.close()
    with ucxx.allocate(1) as other:
        pass
    ucxx.core._shut_down()
    del memory, ep
    gc.collect()
    assert other.closed and (array[8:] == ord("x")).all()


@pytest.mark.parametrize("size", [8, 1_000_000])
async def test_a_key_is_refused_once_its_memory_is_closed(transport, client, size):
    _process, ep, key, _ = await target(
        client, "    memory.close()\n    await ep.send(b'')\n    await ep.recv(bytearray())"
    )
    await ep.recv(bytearray())
    with pytest.raises(exceptions.UCXRejectedError):
        await ep.get(bytearray(size), key)
    with pytest.raises(exceptions.UCXRejectedError):
        await ep.put(bytes(size), key)
        await ep.flush()


async def test_a_put_or_get_that_timed_out_leaves_its_buffer_alone(client):
    ucxx.init({"TLS": "tcp"})
    process, ep, key, _ = await target(client, "    await ep.recv(bytearray())")
    freeze(process)
    mine = NUMBERS.copy()
    for access in ep.get, ep.put:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(access(mine, key), 0.05)
    mine[:] = 9
    process.send_signal(signal.SIGCONT)
    await ep.flush()
    there = numpy.empty(SIZE, numpy.uint8)
    await ep.get(there, key)
    assert (mine == 9).all() and numpy.array_equal(there, NUMBERS)


async def test_the_example_runs(python):
    assert await output_of(python(EXAMPLE.read_text())) == "['layer-1'] True\n"


STORES_FOR_EVER = f"""
    import asyncio, itertools, runpy, sys, numpy
    example = runpy.run_path({str(EXAMPLE)!r})
    async def main():
        client = await example["Client"].connect("127.0.0.1", int(sys.argv[1]))
        blocks = numpy.full((32, example["BLOCK_BYTES"]), 7, numpy.uint8)
        await client.store([f"{{sys.argv[2]}}-{{index}}" for index in range(32)], blocks)
        await asyncio.sleep(999)
    asyncio.run(main())
"""


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
async def test_the_example_serves_beside_clients_that_end_or_freeze(transport, python, fate):
    specification = importlib.util.spec_from_file_location("kv_cache", EXAMPLE)
    example = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(example)
    server = example.Server(blocks=100, timeout=1)
    listener = ucxx.create_listener(server.serve, ip="127.0.0.1")
    for name in "ab":
        free = len(server.free)
        victim = python(STORES_FOR_EVER, listener.port, name)
        await until(lambda free=free: len(server.free) < free)
        victim.send_signal(fate)
        await until(lambda: len(server.free) + len(server.slots) == 100)
    server.timeout = None
    client = await example.Client.connect("127.0.0.1", listener.port)
    names = [f"good-{index}" for index in range(32)]
    assert await client.store(names, NUMBERS.reshape(32, -1))
    victim.send_signal(signal.SIGCONT)
    found = await client.fetch([*server.slots, "absent"])
    assert numpy.array_equal(numpy.concatenate([found.pop(name) for name in names]), NUMBERS)
    assert all((block == 7).all() for block in found.values())
