"""When a call has raised, its buffer is the caller's again, and no message is lost or cut."""

import asyncio
import resource
import signal
from pathlib import Path

import numpy
import pytest
import ucxx
from conftest import freeze, make_pair, output_of, unexpected_bytes, until

SIZE = 48 << 20
NUMBERS = numpy.arange(SIZE // 4, dtype=numpy.uint32).view(numpy.uint8)
MAKE_NUMBERS = f"numbers = numpy.arange({SIZE // 4}, dtype='u4').view('u1')"

PATHS = {
    "sm": {"UCX_TLS": "sm"},
    "rings": {"UCX_TLS": "posix"},
    "tcp": {"UCX_TLS": "tcp"},
    "eager": {"UCX_TLS": "tcp", "UCX_RNDV_THRESH": "inf"},
}


@pytest.fixture(params=PATHS)
def path(request, monkeypatch):
    for name, value in PATHS[request.param].items():
        monkeypatch.setenv(name, value)


async def give_up(operation):
    task = asyncio.ensure_future(operation)
    await asyncio.sleep(0)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(task, 0.05)


async def start_upload(client, call):
    """It begins when an empty message tells it to."""
    return await client(
        f"""
        {MAKE_NUMBERS}
        await ep.recv(bytearray())
        await ep.{call}(numbers)
        await ep.recv(bytearray())
        """
    )


@pytest.mark.parametrize("call", ["send", "send_obj"])
async def test_a_receive_that_is_cancelled_midway_writes_no_more(client, path, call):
    process, ep = await start_upload(client, call)
    mine = numpy.zeros(SIZE, numpy.uint8)
    receive = ep.recv(mine) if call == "send" else ep.recv_obj(allocator=lambda _: mine)
    task = asyncio.create_task(receive)
    await ep.send(b"")
    await until(lambda: mine[4] or mine[SIZE // 2 + 4])
    freeze(process)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    mine[:] = 9
    assert unexpected_bytes() >= SIZE
    process.send_signal(signal.SIGCONT)
    again = numpy.zeros(SIZE, numpy.uint8)
    await (ep.recv(again) if call == "send" else ep.recv_obj(allocator=lambda _: again))
    assert (mine == 9).all() and numpy.array_equal(again, NUMBERS)
    await ep.send(b"")
    await output_of(process)
    assert unexpected_bytes() == 0


@pytest.mark.parametrize("is_matched", [False, True])
@pytest.mark.parametrize(
    ("send", "receive"),
    [
        ("send", "ep.recv(room)"),
        ("send_obj", "ep.recv_obj(allocator=lambda _: room)"),
        ("am_send", "ep.am_recv()"),
    ],
)
async def test_a_send_that_timed_out_reads_no_more(client, path, send, receive, is_matched):
    process, ep = await client(
        f"""
        {MAKE_NUMBERS}
        room = numpy.zeros_like(numbers)
        if {is_matched}:
            receiving = asyncio.ensure_future({receive})
            await asyncio.sleep(0)
        await ep.send(b"")
        await ep.recv(bytearray(), "timed out")
        if not {is_matched}:
            receiving = asyncio.ensure_future({receive})
        await ep.send(b"")
        got = await receiving
        got = got if {send == "am_send"} else room
        print("whole" if (got == numbers).all() else "later" if (got == 7).all() else "wrong")
        await ep.recv(bytearray(), "end")
        """
    )
    await ep.recv(bytearray())
    freeze(process)
    mine = NUMBERS.copy()
    await give_up(getattr(ep, send)(mine))
    mine[:] = 7
    process.send_signal(signal.SIGCONT)
    await ep.send(b"", "timed out")
    await ep.recv(bytearray())
    later = asyncio.create_task(getattr(ep, send)(mine))  # in case the first has been withdrawn
    assert await asyncio.to_thread(process.stdout.readline) in ("whole\n", "later\n")
    later.cancel()
    process.kill()


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.mark.parametrize("call", ["send", "send_obj", "am_send"])
async def test_sends_to_a_frozen_peer_time_out_without_a_copy(transport, client, call):
    process, ep = await client("await ep.send(b'')\nawait asyncio.sleep(999)")
    await ep.recv(bytearray())
    freeze(process)
    mine = numpy.ones(4 << 20, numpy.uint8)
    before = resident_bytes()
    for _ in range(300):  # more than the ring has cells
        sending = asyncio.create_task(getattr(ep, call)(mine))
        await asyncio.sleep(0)
        sending.cancel()
        await asyncio.wait([sending])
    assert resident_bytes() - before < 5 * mine.nbytes


@pytest.mark.parametrize("closes", [False, True])
async def test_frames_that_timed_out_are_passed_over(pair, closes):
    client, server = await pair()
    await give_up(client.send_multi([b"small", bytearray(1 << 20), bytes(1 << 20)]))
    await client.send_multi([b"commit"])
    if closes:
        await client.close()
    assert [bytes(frame) for frame in await server.recv_multi()] == [b"commit"]


async def test_a_put_that_timed_out_stops_and_is_not_signalled(client):
    ucxx.init({"TLS": "tcp"})
    process, ep = await client(
        f"""
        data, word = numpy.zeros({SIZE}, "u1"), ucxx.allocate(8, True)
        await ep.send_multi([ucxx.expose(data, True).key, word.key])
        await ep.recv(bytearray())
        print(data.all(), word.read_signal())
        """
    )
    key, word = await ep.recv_multi()
    freeze(process)
    await give_up(ep.put_signal(numpy.ones(SIZE, numpy.uint8), key, signal_key=word))
    process.send_signal(signal.SIGCONT)
    await ep.flush()
    await ep.send(b"")
    assert await output_of(process) == "False 0\n"


async def test_a_flush_that_timed_out_leaves_its_refusal_to_the_next(transport, client):
    process, ep = await client(
        """
        with ucxx.expose(bytearray(8), True) as memory:
            key = memory.key
        await ep.send_obj(key)
        await asyncio.sleep(999)
        """
    )
    key = await ep.recv_obj()
    freeze(process)
    await ep.put(bytes(8), key)
    await give_up(ep.flush())
    process.send_signal(signal.SIGCONT)
    with pytest.raises(ucxx.exceptions.UCXRejectedError):
        await ep.flush()


@pytest.mark.parametrize("are_frames", [False, True])
async def test_a_frozen_client_holds_up_only_its_own_forced_messages(client, are_frames):
    ucxx.init({"TLS": "tcp"})
    call = "ep.send_multi([{}], 1, True)" if are_frames else "ep.send({}, 1, True)"
    process, slow = await client(
        f"""
        first = asyncio.create_task({call.format("bytes(1 << 20)")})
        await asyncio.sleep(0)
        await {call.format("bytes(2)")}
        await ep.send(b"")
        await first
        """
    )
    await slow.recv(bytearray())
    freeze(process)
    quick, server = await make_pair()

    async def next_length():
        if are_frames:
            return len((await server.recv_multi(1, True))[0])
        return await ucxx.recv(bytearray(1 << 20), 1)

    await give_up(next_length())
    await (quick.send_multi([bytes(3)], 1, True) if are_frames else quick.send(bytes(3), 1, True))
    assert await next_length() == 3
    waiting = asyncio.create_task(next_length())
    await asyncio.sleep(0)
    process.send_signal(signal.SIGCONT)
    assert [await waiting, await next_length()] == [1 << 20, 2]


@pytest.mark.parametrize("are_frames", [False, True])
async def test_a_forced_receive_outlives_another_clients_death(transport, client, are_frames):
    call = (
        "send_multi([bytes(1 << 20)], 1, True)" if are_frames else "send(bytes(1 << 20), 1, True)"
    )
    process, doomed = await client(f"await ep.{call}")
    await until(lambda: doomed.tag_probe(1, True))
    process.kill()
    await until(lambda: doomed.closed)
    healthy, server = await make_pair()
    if are_frames:
        await healthy.send_multi([bytes(3)], 1, True)
        assert len((await server.recv_multi(1, True))[0]) == 3
    else:
        await healthy.send(bytes(3), 1, True)
        assert await server.recv(bytearray(1 << 20), 1, True) == 3
    assert server.alive


async def test_forced_messages_of_closed_endpoints_can_be_discarded(pair):
    client, server = await pair()
    for tag in "aabc":
        await client.send(bytes(1000), tag, force_tag=True)
    await until(lambda: server.tag_probe("c", True))
    server.abort()
    assert unexpected_bytes() >= 4000
    assert (ucxx.discard("a"), ucxx.discard(), unexpected_bytes()) == (2, 2, 0)


async def test_sends_beside_one_that_timed_out_stay_right(pair):
    client, server = await pair()
    first, second = NUMBERS.copy(), NUMBERS[::-1].copy()
    other = asyncio.create_task(client.send(second, "other"))
    await give_up(client.send_obj(first))
    first[:] = 0
    await server.recv(first, "other")
    assert numpy.array_equal(first, second)
    await asyncio.gather(other, client.send_obj(b"next"))
    assert await server.recv_obj() == b"next"


async def test_a_frozen_client_does_not_keep_a_staging_buffer_from_the_next(client, path):
    process, frozen = await start_upload(client, "send")
    staging = numpy.zeros(SIZE, numpy.uint8)
    task = asyncio.create_task(frozen.recv(staging))
    await frozen.send(b"")
    await until(lambda: staging[4] or staging[SIZE // 2 + 4])
    freeze(process)
    task.cancel()
    await asyncio.wait([task])
    second, served = await make_pair()
    await second.send(b"small")
    assert staging[: await served.recv(staging)].tobytes() == b"small"
    frozen.abort()
    assert unexpected_bytes() == 0


async def test_a_peer_that_may_still_write_loses_its_connection(client, caplog):
    ucxx.init({"TLS": "sm", "RNDV_SCHEME": "put_zcopy"})
    process, ep = await start_upload(client, "send")
    await ep.send(b"")
    await until(ep.tag_probe)
    freeze(process)
    mine = numpy.zeros(SIZE, numpy.uint8)
    await give_up(ep.recv(mine))
    process.send_signal(signal.SIGCONT)
    await asyncio.to_thread(process.wait)
    assert not mine.any() and ep.closed and "cancelled operation's buffer" in caplog.text


async def test_a_task_that_is_destroyed_lets_go_of_its_buffer(pair):
    client, server = await pair()
    mine = NUMBERS.copy()
    sending = client.send_obj(mine)
    sending.send(None)
    sending.close()
    mine[:] = 0
    await client.send_obj(b"next")
    assert await server.recv_obj() == b"next"


@pytest.mark.parametrize("size", [100, 1_000_000])
@pytest.mark.parametrize("send", ["send", "send_obj"])
async def test_what_waits_on_a_tag_can_be_discarded(pair, send, size):
    client, server = await pair()
    sends = asyncio.gather(*(getattr(client, send)(bytes(size), "old") for _ in range(3)))
    await asyncio.sleep(0)
    await client.send(b"", "sent")
    await server.recv(bytearray(), "sent")
    room = bytearray(size + 100)
    ucxx.core._ctx.driver.attach(asyncio.get_running_loop()).spinner.start_turn(
        0
    )  # so that it suspends
    receiving = asyncio.create_task(server.recv(room, "old"))
    await asyncio.sleep(0)
    receiving.cancel()
    await asyncio.wait([receiving])
    assert unexpected_bytes() > 0 and server.discard("old") == 3
    await sends
    await until(lambda: unexpected_bytes() == 0)
    await client.send_obj(b"new", "old")
    assert await server.recv_obj("old") == b"new"


@pytest.mark.parametrize("size", [4000, 1 << 20])
@pytest.mark.parametrize("at_once", [False, True])
async def test_unread_active_messages_count_against_the_budget(transport, size, at_once):
    ucxx.reset()
    ucxx.init({"TLS": transport, "MAX_UNEXPECTED": "8m"})
    client, server = await make_pair()
    messages = [bytes([index % 256]) * size for index in range((24 << 20) // size)]

    async def in_turn():
        for message in messages:
            await client.am_send(message)

    sending = asyncio.gather(*map(client.am_send, messages) if at_once else [in_turn()])
    await until(lambda: ucxx.get_stats()["tagwire_slowed_peers"]["samples"][0]["value"])
    await client.send_obj(b"other services go on")
    assert await server.recv_obj() == b"other services go on"
    assert 8 << 20 <= unexpected_bytes() < 13 << 20 and not sending.done()
    for message in messages:
        assert (await server.am_recv()).tobytes() == message
    await sending
    assert unexpected_bytes() == 0
