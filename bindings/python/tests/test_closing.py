"""A close delivers or raises, and the peer can tell it from a crash."""

import asyncio
import signal

import numpy
import pytest
import ucxx
from conftest import STUCK, freeze, make_pair, unexpected_bytes, until
from ucxx import exceptions

SLOW_LINK = "ip link set lo mtu 1500; tc qdisc add dev lo root tbf rate 20mbit burst 32k latency 1s"


def test_all_arrives_from_a_process_that_exits_right_after_its_close(in_own_network):
    script = """
        import asyncio, contextlib, multiprocessing, ucxx
        async def report(port):
            async with await ucxx.create_endpoint("127.0.0.1", port) as ep:
                for _ in range(200):
                    await ep.send(bytes(4000))
        async def main():
            accepted = asyncio.Queue()
            listener = ucxx.create_listener(accepted.put, ip="127.0.0.1")
            port, count = listener.port, 0
            child = multiprocessing.get_context("fork").Process(
                target=lambda: asyncio.run(report(port))
            )
            child.start()
            ep = await accepted.get()
            with contextlib.suppress(ucxx.exceptions.UCXPeerClosedError):
                while await ep.recv(bytearray(4000)):
                    count += 1
                    with contextlib.suppress(ucxx.exceptions.UCXError):
                        await ep.send(b"ack", "ack")
            child.join()
            print(count, child.exitcode)
        asyncio.run(main())
    """
    assert in_own_network(SLOW_LINK, script, UCX_TLS="tcp") == "200 0\n"


async def frozen_peer(client):
    process, ep = await client("await ep.send(b'')\nawait asyncio.sleep(999)")
    await ep.recv(bytearray())
    freeze(process)
    return process, ep


async def fill_the_window(ep):
    """With completed sends that the peer's kernel has no room for."""
    for _ in range(60):
        await ep.send(bytes(8000))


@pytest.mark.parametrize("is_killed", [False, True])
async def test_a_close_raises_if_the_peers_host_has_not_taken_everything(client, is_killed):
    ucxx.init({"TLS": "tcp"})
    process, ep = await frozen_peer(client)
    await fill_the_window(ep)
    closing = asyncio.create_task(ep.close(0 if is_killed else 10**8))
    await until(lambda: ep.closed)
    if is_killed:
        process.kill()
    error = exceptions.UCXConnectionResetError if is_killed else exceptions.UCXTimedOutError
    with pytest.raises(error, match="undelivered"):
        await closing
    await ep.close()


@pytest.mark.parametrize("how", ["abort", "cancel"])
async def test_a_close_after_another_end_still_tells_of_undelivered_data(client, how):
    ucxx.init({"TLS": "tcp"})
    _process, ep = await frozen_peer(client)
    await fill_the_window(ep)
    if how == "abort":
        ep.abort()
    else:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ep.close(), 0.01)
    with pytest.raises(exceptions.UCXError, match="undelivered"):
        await ep.close(10**8)


@pytest.mark.parametrize("is_noticed", [False, True])
async def test_a_close_raises_for_a_message_to_a_peer_that_had_died(transport, client, is_noticed):
    process, ep = await frozen_peer(client)
    if transport == "sm":  # the takeover thread could otherwise notice the death before the send
        await ep.send(b"result")
    process.kill()
    process.wait()
    with pytest.raises(exceptions.UCXConnectionResetError):
        if transport == "tcp":
            await ep.send(b"result")
        await until(lambda: not is_noticed or ep.closed)
        await ep.close()


async def test_a_close_is_quiet_if_the_peer_read_everything_before_it_died(transport, client):
    process, ep = await client("await ep.recv(bytearray(6))\nos._exit(0)")
    await ep.send(b"result")
    await until(lambda: ep.closed)
    await ep.close()
    assert process.wait() == 0


async def test_a_close_waits_for_the_flush_of_another_task(client):
    ucxx.init({"TLS": "tcp"})
    process, ep = await client(
        "await ep.send_obj(ucxx.expose(bytearray(8), True).key)\nawait asyncio.sleep(999)"
    )
    key = await ep.recv_obj()
    freeze(process)
    await ep.put(bytes(8), key)
    flushing = asyncio.create_task(ep.flush())
    await asyncio.sleep(0)
    with pytest.raises(exceptions.UCXTimedOutError, match="undelivered"):
        await ep.close(10**8)
    with pytest.raises(exceptions.UCXCanceledError):
        await flushing


async def test_a_close_raises_if_a_send_is_never_received(pair):
    client, server = await pair()
    sending = asyncio.create_task(client.send(bytes(1_000_000)))
    await until(server.tag_probe)
    with pytest.raises(exceptions.UCXTimedOutError, match="undelivered"):
        await client.close(10**7)
    with pytest.raises(exceptions.UCXCanceledError):
        await sending


@pytest.mark.parametrize("call", ["send", "send_obj", "am_send"])
async def test_a_close_does_not_wait_for_ever_for_a_send_that_timed_out(transport, client, call):
    _process, ep = await frozen_peer(client)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(getattr(ep, call)(bytearray(1_000_000)), 0.01)
    await ep.close(0)
    assert ep.closed


async def test_a_close_succeeds_when_a_frozen_peers_ring_holds_everything(client):
    ucxx.init({"TLS": "sm"})
    _process, ep = await frozen_peer(client)
    with pytest.raises(TimeoutError):
        while True:
            await asyncio.wait_for(ep.send(b"x"), 0.1)
    await ep.close(0)
    assert ep.closed


def test_a_frozen_client_does_not_hold_up_the_servers_exit_and_still_gets_all(python):
    server = python(
        """
        import asyncio, ucxx
        async def main():
            accepted = asyncio.Queue()
            listener = ucxx.create_listener(accepted.put, ip="127.0.0.1")
            print(listener.port, flush=True)
            main.ep = await accepted.get()
            await main.ep.recv(bytearray())
            print(flush=True)
            input()
            for _ in range(60):
                await main.ep.send(bytes(8000))
        asyncio.run(main())
        """,
        UCX_TLS="tcp",
    )
    client = python(
        """
        import asyncio, contextlib, sys, ucxx
        async def main():
            ep = await ucxx.create_endpoint("127.0.0.1", int(sys.argv[1]))
            await ep.send(b"")
            await ep.recv(bytearray(8000))
            with contextlib.suppress(ucxx.exceptions.UCXError):
                await ep.send(b"a heartbeat, to a process that has gone")
            print(1 + sum([await ep.recv(bytearray(8000)) == 8000 for _ in range(59)]))
        asyncio.run(main())
        """,
        int(server.stdout.readline()),
    )
    server.stdout.readline()
    freeze(client)
    assert "after 1 s without headway" in server.communicate("\n", STUCK)[1]
    client.send_signal(signal.SIGCONT)
    assert client.communicate(timeout=STUCK)[0] == "60\n"


@pytest.mark.parametrize("end", ["await ep.close()", "ep.abort()", "pass", "os._exit(0)"])
async def test_an_orderly_end_is_told_from_a_crash(transport, client, end):
    _process, ep = await client(f"await ep.recv(bytearray(), 'go')\n{end}")
    waiters = [ep.recv(bytearray(1)), ep.recv_multi(1), ep.am_recv(), ep.send(bytes(10**6))]
    waiters += [ep.recv(bytearray(1), 2, force_tag=True), ep.send(b"", "go")]
    *errors, _ = await asyncio.gather(*waiters, return_exceptions=True)
    for error in errors:
        assert isinstance(error, exceptions.UCXConnectionResetError)
        assert isinstance(error, exceptions.UCXCanceledError) == ("_exit" not in end)
    await ep.close()


async def test_closing_an_endpoint_to_an_address_ends_it_for_the_peer(client):
    process, first = await client(
        """
        other = await ucxx.create_endpoint_from_worker_address(
            ucxx.get_ucx_address_from_buffer(await ep.recv_obj())
        )
        await ep.send_obj(ucxx.get_worker_address())
        await other.send_obj(await other.recv_obj())
        await other.close()
        await ep.recv(bytearray())
        """
    )
    await first.send_obj(ucxx.get_worker_address())
    address = ucxx.get_ucx_address_from_buffer(await first.recv_obj())
    ep = await ucxx.create_endpoint_from_worker_address(address)
    await ep.send_obj(b"echo")
    assert await ep.recv_obj() == b"echo"
    with pytest.raises(exceptions.UCXPeerClosedError):
        await ep.recv_obj()
    assert process.poll() is None


async def test_both_ends_and_several_tasks_may_close_at_once(pair):
    for _ in range(30):
        client, server = await pair()
        await client.send(b"unread"), await server.send(b"unread")
        await asyncio.gather(client.close(), server.close(), client.close())
    await until(lambda: unexpected_bytes() == 0)


@pytest.mark.parametrize("force", [False, True])
async def test_what_is_sent_to_an_end_that_has_closed_reaches_no_other(transport, client, force):
    process, first = await client(
        f"""
        await ep.send(b"", "ready")
        await ep.recv(bytearray())
        while True:
            await ep.send(b"first ", 7, {force})
        """
    )
    await first.recv(bytearray(), "ready")
    await first.send(b"")
    await until(lambda: first.tag_probe(7, force))
    first.abort()
    await asyncio.to_thread(process.wait)
    second, served = await make_pair()
    await second.send(b"second", 7, force)
    got = bytearray(6)
    await served.recv(got, 7, force)
    assert got == b"second" and (force or unexpected_bytes() == 0)


async def test_a_forced_message_that_a_cancelled_receive_had_goes_with_its_endpoint(pair):
    client, server = await pair()
    receiving = asyncio.create_task(server.recv(bytearray(6), 7, force_tag=True))
    await asyncio.sleep(0)
    client._ep.tag_send(b"first ", 7)
    while not next(iter(ucxx.core._ctx.mailbox._holders[None, 7])).completed:
        ucxx.progress()
    receiving.cancel()
    await asyncio.wait([receiving])
    server.abort()
    client, server = await pair()
    await client.send(b"second", 7, force_tag=True)
    got = numpy.empty(6, numpy.uint8)
    await server.recv(got, 7, force_tag=True)
    assert got.tobytes() == b"second"
    await ucxx.recv(got, 7)
    assert got.tobytes() == b"first "
