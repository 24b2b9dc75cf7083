import asyncio
import concurrent.futures
import threading
import time

import psutil
import pytest
import ucxx
import uvloop
from conftest import STUCK, make_pair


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
