import asyncio
import concurrent.futures
import ctypes
import select
import struct
import threading
import time

import psutil
import pytest
import ucxx
import uvloop
from conftest import STUCK, make_pair, until


async def ping_pong(rounds=200):
    client, server = await make_pair()

    async def play(ep, serves):
        for index in range(rounds):
            message = bytes([index % 256]) * (300_000 if index % 20 == 0 else 8)
            if serves:
                await ep.send_obj(message)
            assert await ep.recv_obj() == message
            if not serves:
                await ep.send_obj(message)

    async with asyncio.timeout(STUCK), client, server:
        await asyncio.gather(play(client, True), play(server, False))


@pytest.mark.parametrize("mode", ["blocking", "polling", "thread", "thread-polling"])
def test_one_loop_after_another_and_several_at_once(mode):
    ucxx.init(progress_mode=mode)
    for run in (asyncio.run, uvloop.run, asyncio.run):
        run(ping_pong())
    with concurrent.futures.ThreadPoolExecutor() as threads:
        for result in [
            threads.submit(run, ping_pong(40)) for run in (asyncio.run, uvloop.run, asyncio.run)
        ]:
            result.result()


async def test_a_thread_keeps_transfers_moving_while_the_loop_is_busy():
    ucxx.init(progress_mode="thread")
    client, server = await make_pair()
    done = threading.Event()
    server._ep.tag_recv(bytearray(5_000_000), 1)
    client._ep.tag_send(bytes(5_000_000), 1).add_done_callback(lambda _: done.set())
    assert done.wait(STUCK)


async def test_an_immediate_operation_makes_no_trip_round_the_loop(pair, monkeypatch):
    monkeypatch.setattr(ucxx._driver, "TIME_SLICE", STUCK)
    client, _server = await pair()
    await asyncio.sleep(0.002)
    await client.send(b"")
    ucxx.progress()
    with pytest.raises(StopIteration):
        client.send(b"at once").send(None)


async def test_a_busy_endpoint_starves_no_other_task(pair):
    client, server = await pair()
    other = asyncio.create_task(asyncio.sleep(0.01))
    give_up = time.monotonic() + STUCK
    while not other.done():
        await client.send(b"busy")
        await server.recv(bytearray(4))
        assert time.monotonic() < give_up


@pytest.mark.parametrize("mode", ["blocking", "thread"])
async def test_an_idle_process_sleeps(mode):
    ucxx.init(progress_mode=mode)
    client, _server = await make_pair()
    waiting = asyncio.create_task(client.recv(bytearray(1)))
    await asyncio.sleep(0.1)
    before = sum(psutil.Process().cpu_times()[:2])
    await asyncio.sleep(1)
    assert sum(psutil.Process().cpu_times()[:2]) - before < 0.1
    waiting.cancel()


@pytest.mark.parametrize(
    ("here", "there"),
    [
        ("recv", "ep.send(block)"),
        ("recv_obj", "ep.send_obj(block)"),
        ("recv_multi", "ep.send_multi([bytes(3000)] * 5 + [block])"),
        ("am_recv", "ep.am_send(block)"),
        ("send", "ep.recv(block)"),
        ("send_obj", "ep.recv_obj()"),
        (None, "ep.am_send(block)"),
        (None, "ep.get(block, key)"),
    ],
)
async def test_transfers_go_on_while_the_program_computes(transport, client, here, there):
    process, ep = await client(
        f"""
        block, key = bytearray(20 << 20), await ep.recv_obj("key")
        input()
        await {there}
        print("done", flush=True)
        await ep.recv(bytearray(), "end")
        """
    )
    block = bytearray(20 << 20)
    await ep.send_obj(ucxx.expose(block).key, "key")
    arguments = [block] if here in ("recv", "send", "send_obj") else []
    mine = asyncio.ensure_future(getattr(ep, here)(*arguments) if here else asyncio.sleep(0))
    await asyncio.sleep(0.01)
    print(file=process.stdin, flush=True)
    assert select.select([process.stdout], [], [], STUCK)[0]
    assert process.stdout.readline() == "done\n"
    await mine


async def test_transfers_go_on_while_the_program_holds_the_gil(transport, client):
    process, ep = await client(
        """
        input()
        for _ in range(3):
            await ep.send(bytes(20 << 20))
        print(flush=True)
        await ep.recv(bytearray())
        """
    )
    receives = asyncio.gather(*(ep.recv(bytearray(20 << 20)) for _ in range(3)))
    await asyncio.sleep(0.01)
    print(file=process.stdin, flush=True)
    request = struct.pack("ihh", process.stdout.fileno(), select.POLLIN, 0)
    assert ctypes.PyDLL(None).poll(ctypes.create_string_buffer(request), 1, STUCK * 1000) == 1
    assert await receives == [20 << 20] * 3


async def test_a_close_callback_waits_for_the_loops_own_thread(client):
    process, ep = await client("input()\nawait ep.close()")
    threads = []
    ep.set_close_callback(lambda: threads.append(threading.current_thread()))
    process.communicate("\n", STUCK)
    await until(lambda: threads)
    assert threads == [threading.current_thread()]
