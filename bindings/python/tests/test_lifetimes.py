"""Cancelling, closing, dying and exiting."""

import asyncio
import functools
import gc
import random
import signal

import pytest
import ucxx
from conftest import STUCK, until
from ucxx import exceptions


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def send_without_yielding(client, *messages):
    """They are matched before any task runs again."""
    for message in messages:
        client._ep.tag_send(message, client._send_tag(None, False))
    for _ in range(100):
        ucxx.progress()


@pytest.mark.parametrize("cancelled", [1, 3])
@pytest.mark.parametrize("way", ["obj", "am"])
async def test_cancellation_keeps_the_order(pair, way, cancelled):
    client, server = await pair()
    receive = server.am_recv if way == "am" else server.recv_obj
    tasks = [asyncio.create_task(receive()) for _ in range(cancelled)]
    await asyncio.sleep(0)
    for message in (b"1", b"2", b"3"):
        if way == "am":
            client._ep.am_send(message)
        else:
            client._ep.tag_send_multi([message], client._send_tag(None, False))
    send_without_yielding(client)
    for task in tasks:
        task.cancel()
    assert [bytes(await receive()) for _ in range(3)] == [b"1", b"2", b"3"]


async def test_a_cancelled_receives_buffer_may_be_reused_for_another_tag(pair):
    client, server = await pair()
    buffer, other = bytearray(32 << 20), bytearray(32 << 20)
    first, second = b"1" * len(buffer), b"2" * len(buffer)
    sends = asyncio.gather(client.send(first, tag=1), client.send(second, tag=2))
    await until(lambda: server.tag_probe(2))
    task = asyncio.create_task(server.recv(buffer, tag=1))
    await asyncio.sleep(0)
    await cancel(task)
    await server.recv(buffer, tag=2)
    await server.recv(other, tag=1)
    await sends
    assert (other == first, buffer == second) == (True, True)


@pytest.mark.parametrize("is_aborted", [True, False])
async def test_an_endpoints_unread_messages_go_with_it(pair, is_aborted):
    client, server = await pair()
    await client.send_obj(bytes(7000))
    await client.send(b"unread", tag="t")
    await until(functools.partial(server.tag_probe, "t"))
    if is_aborted:
        server.abort()
    del server
    await until(lambda: gc.collect() >= 0 and client.closed)
    assert "unexpected: 0 bytes" in ucxx.get_ucp_worker_info()


async def test_a_handler_outlives_its_listener():
    async def echo(ep):
        await ep.am_send(await ep.am_recv())

    listener = ucxx.create_listener(echo, ip="127.0.0.1")
    ep = await ucxx.create_endpoint(listener.ip, listener.port)
    await asyncio.sleep(0)
    del listener
    gc.collect()
    await ep.am_send(b"alive")
    assert bytes(await ep.am_recv()) == b"alive"


async def test_a_probe_of_an_earlier_worker_is_refused(pair):
    client, server = await pair()
    await client.send(b"stale")
    await until(server.tag_probe)
    probed = server.tag_probe(remove=True)
    ucxx.core._shut_down()
    _client, server = await pair()
    with pytest.raises(ValueError, match="another worker"):
        await server.recv_with_handle(bytearray(5), probed)


@pytest.mark.parametrize("way", ["plain", "frames", "am"])
async def test_random_cancellation_loses_no_message(pair, way):
    client, server = await pair()
    chance = random.Random(1)
    messages = [chance.randbytes(chance.choice([9, 6000, 3_000_000])) for _ in range(60)]
    buffer = bytearray(3_000_000)

    async def receive():
        if way == "plain":
            return buffer[: await server.recv(buffer)]
        return bytes(await server.am_recv()) if way == "am" else b"".join(await server.recv_multi())

    async def send_all():
        for message in messages:
            await {
                "plain": client.send,
                "am": client.am_send,
                "frames": lambda m: client.send_multi([m[:5], m[5:]]),
            }[way](message)
            await asyncio.sleep(0)

    sending = asyncio.create_task(send_all())
    got, cancelled = [], 0
    while len(got) < len(messages):
        task = asyncio.create_task(receive())
        for _ in range(chance.randrange(1, 6)):
            await asyncio.sleep(0)
        task.cancel()
        try:
            got.append(await task)
        except asyncio.CancelledError:
            cancelled += 1
    await sending
    assert got == messages and cancelled > 0


async def test_a_cancelled_tasks_message_goes_to_a_receive_that_is_already_waiting(pair):
    client, server = await pair()
    got = bytearray(4)
    first, second = (
        asyncio.create_task(server.recv(bytearray(4))),
        asyncio.create_task(server.recv(got)),
    )
    await asyncio.sleep(0)
    send_without_yielding(client, b"only")
    await cancel(first)
    assert await second == 4 and got == b"only"


async def test_a_cancelled_tasks_message_is_probed_and_cut_like_any_other(pair):
    client, server = await pair()
    tasks = [asyncio.create_task(server.recv(bytearray(6))) for _ in range(2)]
    await asyncio.sleep(0)
    send_without_yielding(client, b"probed", b"longer")
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    got = bytearray(6)
    assert server.tag_probe().length == 6
    assert await server.recv_with_handle(got, server.tag_probe(remove=True)) == 6
    assert got == b"probed"
    with pytest.raises(exceptions.UCXMessageTruncatedError, match="6 bytes was cut to 2"):
        await server.recv(bytearray(2))


async def test_a_timeout_withdraws_a_send_that_nobody_receives(pair):
    client, server = await pair()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await client.send(bytes(1_000_000))
    await until(lambda: not client._ep.unfinished_sends)
    await client.send_obj(b"next")
    assert await server.recv_obj() == b"next"


async def test_what_arrived_before_the_peer_closed_can_be_read(pair):
    client, server = await pair()
    calls = []
    server.set_close_callback(calls.append, cb_args=("closed",))
    async with client:
        await client.send_obj(b"last")
        await client.am_send(b"words")
    await until(lambda: server.closed)
    assert await server.recv_obj() == b"last"
    assert (await server.am_recv()).tobytes() == b"words"
    for call in (server.recv_obj, server.am_recv, lambda: server.send(b"")):
        with pytest.raises(exceptions.UCXConnectionResetError, match="127.0.0.1"):
            await call()
    await server.close()
    assert calls == ["closed"]
    with pytest.raises(exceptions.UCXCloseError):
        await client.send(b"")


async def test_close_lets_sends_finish_and_cancels_receives(pair):
    client, server = await pair()
    sending, receiving = (
        asyncio.create_task(client.send(bytes(1_000_000))),
        asyncio.create_task(client.recv(bytearray(1))),
    )
    await until(lambda: client._ep.unfinished_sends)
    await asyncio.gather(client.close(), server.recv(bytearray(1_000_000)), sending)
    with pytest.raises(exceptions.UCXCanceled):
        await receiving


async def test_close_after_n_recv_counts(pair):
    client, server = await pair()
    server.close_after_n_recv(2)
    for is_closed in (False, True):
        await asyncio.gather(client.send(b""), server.recv(bytearray()))
        assert server.closed == is_closed


@pytest.mark.parametrize("transport", ["sm", "tcp"])
async def test_a_killed_peer_raises_in_each_waiter(python, transport):
    peer = python(
        """
        import asyncio, ucxx
        async def main():
            listener = ucxx.create_listener(lambda ep: asyncio.sleep(999, ep), ip="127.0.0.1")
            print(listener.port, flush=True)
            await asyncio.sleep(999)
        asyncio.run(main())
        """,
        UCX_TLS=transport,
    )
    ep = await ucxx.create_endpoint("localhost", int(peer.stdout.readline()))
    waiters = asyncio.gather(
        ep.recv(bytearray(1)),
        ep.recv_multi(tag=1),
        ep.am_recv(),
        ep.send(bytes(1_000_000)),
        return_exceptions=True,
    )
    await until(lambda: ep._ep.unfinished_sends)
    peer.kill()
    assert [type(result) for result in await waiters] == [exceptions.UCXConnectionResetError] * 4


async def test_listeners_count_clients_and_report_failures(caplog):
    async def fail_on_message(ep):
        await ep.recv(bytearray())
        raise KeyError("mine")

    listener = ucxx.create_listener(fail_on_message, ip="127.0.0.1")
    ep = await ucxx.create_endpoint(listener.ip, listener.port)
    assert listener.active_clients == 1
    with pytest.raises(exceptions.UCXBusyError, match="port is in use"):
        ucxx.create_listener(print, listener.port, ip="127.0.0.1")
    with pytest.raises(
        exceptions.UCXError, match=f"<Endpoint .*<Listener on 127.0.0.1:{listener.port}>"
    ):
        ucxx.reset()
    await ep.send(b"")
    await until(lambda: ep.closed and listener.active_clients == 0)
    assert "KeyError: 'mine'" in caplog.text
    listener.close()
    with pytest.raises(exceptions.UCXNotConnectedError, match=str(listener.port)):
        await ucxx.create_endpoint("127.0.0.1", listener.port)
    ucxx.reset()


async def test_a_server_that_never_answers_times_out():
    server = await asyncio.start_server(
        lambda reader, writer: asyncio.sleep(STUCK, writer), "127.0.0.1", 0
    )
    with pytest.raises(TimeoutError, match="did not answer"):
        await ucxx.create_endpoint(*server.sockets[0].getsockname(), connect_timeout=0.05)
    server.close()


WAIT_FOREVER = """
    import asyncio, os, signal, sys, ucxx
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    async def main():
        listener = ucxx.create_listener(lambda ep: ep.recv(bytearray(1)), ip="127.0.0.1")
        ep = await ucxx.create_endpoint("127.0.0.1", listener.port)
        main.left_open = listener, ep
        if os.fork() == 0:
            ucxx.get_worker_address()
            os._exit(0)
        print(os.wait()[1], flush=True)
        await ep.recv(bytearray(1))
    try:
        asyncio.run(main())
    except KeyboardInterrupt:
        print("interrupted")
"""


@pytest.mark.parametrize("mode", ["blocking", "polling", "thread", "thread-polling"])
def test_ctrl_c_works_and_exit_prints_nothing(python, mode):
    process = python(WAIT_FOREVER, UCXPY_PROGRESS_MODE=mode, PYTHONWARNINGS="ignore:This process")
    assert process.stdout.readline() == "0\n"
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=STUCK) == ("interrupted\n", "")
    assert process.returncode == 0


@pytest.mark.parametrize("transport", ["sm", "tcp"])
def test_an_inherited_endpoint_raises_in_the_child_and_still_serves_the_parent(python, transport):
    process = python(
        """
        import asyncio, multiprocessing, ucxx
        async def misuse(ep):
            room = bytearray(8)
            calls = ep.send(room), ep.recv(room), ep.recv_obj(), ep.am_send(b''), ep.am_recv()
            for call in *calls, ep.close():
                try:
                    await call
                except ucxx.exceptions.UCXCloseError as error:
                    print("forked child" in str(error), flush=True)
            ep.abort()
        async def main():
            accepted = asyncio.Queue()
            listener = ucxx.create_listener(accepted.put, ip="127.0.0.1")
            client = await ucxx.create_endpoint("127.0.0.1", listener.port)
            server = await accepted.get()
            await client.send_obj(b"before")
            fork = multiprocessing.get_context("fork")
            child = fork.Process(target=lambda: asyncio.run(misuse(server)))
            child.start()
            child.join()
            await server.send_obj(await server.recv_obj())
            print((await client.recv_obj()).decode(), child.exitcode)
        asyncio.run(main())
        """,
        UCX_TLS=transport,
    )
    assert process.communicate() == ("True\n" * 6 + "before 0\n", "")
