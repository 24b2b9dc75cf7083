"""Dask's comm interface. What also runs on tcp:// there shows that it is Dask's own behaviour."""

import asyncio
import errno
import sys
import tracemalloc
from types import SimpleNamespace

import dask
import numpy
import pytest
import ucxx
from conftest import until
from distributed.comm import CommClosedError, connect, listen
from distributed.comm.addressing import get_local_address_for, resolve_address
from distributed.core import Server
from distributed.protocol import to_serialize
from distributed_ucxx import config

like_tcp = pytest.mark.parametrize("scheme", ["tcp", "ucx"])


async def comm_pair(scheme):
    accepted = asyncio.Queue()
    async with listen(f"{scheme}://127.0.0.1:0", accepted.put) as listener:
        return await connect(listener.contact_address), await accepted.get()


@pytest.mark.parametrize("scheme", ["ucx", "ucxx"])
async def test_a_comm_carries_messages_and_notices_its_end(scheme):
    async def echo_once(comm):
        await comm.write({"back": to_serialize((await comm.read())["there"])})
        await comm.close()

    async with listen(f"{scheme}://127.0.0.1:0", echo_once) as listener:
        comm = await connect(listener.contact_address)
        assert comm.peer_address == listener.contact_address and comm.same_host
        await comm.write({"there": to_serialize(numpy.arange(1_000_000))})
        back = (await comm.read())["back"]
        assert numpy.array_equal(back, numpy.arange(1_000_000)) and back.flags.writeable
        with pytest.raises(CommClosedError):
            await comm.read()
        assert comm.closed()
    with pytest.raises(OSError, match="Timed out"):
        await connect(listener.contact_address, timeout=0.05)


@pytest.mark.parametrize("section", ["distributed-ucxx", "distributed.comm.ucx"])
async def test_dasks_settings_reach_the_library(section):
    settings = {"tcp": True, "nvlink": True, "environment": {"rndv-thresh": "1m", "ib-sl-typo": 1}}
    with dask.config.set({f"{section}.{key}": value for key, value in settings.items()}):
        async with listen("ucx://127.0.0.1:0", lambda comm: asyncio.sleep(0)):
            assert (
                ucxx.get_config().items()
                >= {"TLS": "tcp,cuda_copy,cuda_ipc", "RNDV_THRESH": "1m"}.items()
            )


def test_a_switch_may_be_a_word():
    with dask.config.set({"distributed-ucxx.tcp": "no", "distributed-ucxx.infiniband": "Off"}):
        assert "TLS" not in config.library_options()
    with dask.config.set({"distributed-ucxx.infiniband": "yes"}):
        assert config.library_options()["TLS"] == "rc,tcp"
    with dask.config.set({"distributed-ucxx.tcp": "nope"}), pytest.raises(ValueError, match="nope"):
        config.library_options()


async def test_dasks_environment_is_taken_as_yaml_gives_it(caplog):
    environment = {"tls": ["sm", "tcp"], "seg-size": None, "frag-mem-type": "host", "tsl": "sm"}
    with dask.config.set({"distributed-ucxx.environment": environment}):
        await comm_pair("ucx")
    expected = {"TLS": "sm,tcp", "SEG_SIZE": "auto", "RNDV_FRAG_MEM_TYPE": "host"}
    assert ucxx.get_config().items() >= expected.items()
    assert caplog.messages == ["ignoring unknown settings: UCX_TSL"]


async def test_dasks_own_key_sizes_the_rmm_pool(monkeypatch):
    given = {}
    monkeypatch.setitem(sys.modules, "rmm", SimpleNamespace(reinitialize=given.update))  # a double
    with dask.config.set({"distributed.rmm.pool-size": "2 MiB"}):
        await comm_pair("ucx")
    assert given == {"pool_allocator": True, "initial_pool_size": 2 << 20}


async def test_a_handler_may_be_a_plain_function(caplog):
    accepted = asyncio.Queue()
    async with listen("ucx://127.0.0.1:0", accepted.put_nowait) as listener:
        client, server = await connect(listener.contact_address), await accepted.get()
    await client.write("open")
    assert await server.read() == "open" and caplog.text == ""


@like_tcp
async def test_a_server_handles_all_that_was_written_before_a_close(scheme):
    handled, has_closed = [], asyncio.Event()

    async def note(number):
        await has_closed.wait()
        handled.append(number)

    async with Server({"note": note}) as server:
        await server.listen(f"{scheme}://127.0.0.1:0")
        comm = await connect(server.address)
        for number in range(3):
            await comm.write({"op": "note", "number": number, "reply": False})
        await comm.close()
        await until(lambda: server._comms)
        [far_end] = server._comms
        await until(lambda: scheme == "tcp" or far_end.ep.closed)
        has_closed.set()
        await until(lambda: not server._comms)
    assert handled == [0, 1, 2]


@like_tcp
async def test_an_idle_comm_learns_that_its_peer_has_closed(scheme):
    client, server = await comm_pair(scheme)
    server.abort()
    await until(client.closed)
    for comm in (client, server):
        with pytest.raises(CommClosedError):
            await comm.write("late")


@like_tcp
async def test_a_long_array_is_received_with_no_second_copy(scheme, monkeypatch):
    monkeypatch.setattr("distributed.protocol.utils.BIG_BYTES_SHARD_SIZE", 1 << 20)
    monkeypatch.setattr("distributed.comm.tcp.TCP.max_shard_size", 1 << 20)
    client, server = await comm_pair(scheme)
    values = numpy.arange(1 << 20)
    tracemalloc.start()
    try:
        _, received = await asyncio.gather(client.write([to_serialize(values)]), server.read())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert numpy.array_equal(received[0], values) and peak < 1.5 * values.nbytes
    client.abort()
    server.abort()


async def test_a_stopped_listener_admits_nobody_who_was_on_the_way():
    async with listen("ucx://127.0.0.1:0", print) as listener:
        connecting = asyncio.create_task(ucxx.create_endpoint(*listener.get_host_port()))
        serve = listener._listener._callback

        def stop_and_serve(ep):
            listener.stop()
            return serve(ep)

        listener._listener._callback = stop_and_serve
        with pytest.raises(ucxx.exceptions.UCXConnectionResetError):
            await (await connecting).recv_multi()


async def test_a_client_that_leaves_in_the_handshake_is_only_logged(caplog):
    caplog.set_level("INFO", "distributed_ucxx")
    async with listen("ucx://127.0.0.1:0", pytest.fail) as listener:
        ep = await ucxx.create_endpoint(*listener.get_host_port())
        await ep.recv_multi()
        ep.abort()
        await until(lambda: "closed before the handshake" in caplog.text)
    assert "Traceback" not in caplog.text


@like_tcp
async def test_a_listener_gives_the_address_that_it_has_bound(scheme):
    async with listen(f"{scheme}://localhost", print) as listener:
        host, port = listener.get_host_port()
        assert host == "127.0.0.1" and listener.listen_address == f"{scheme}://{host}:{port}"
    assert resolve_address(f"{scheme}://localhost:1") == f"{scheme}://127.0.0.1:1"
    assert get_local_address_for(f"{scheme}://localhost:1") == f"{scheme}://127.0.0.1"


@like_tcp
async def test_listening_fails_with_an_os_error(scheme):
    async with listen(f"{scheme}://127.0.0.1:0", print) as listener:
        with pytest.raises(OSError) as taken:
            await listen(listener.listen_address, print)
    assert taken.value.errno == errno.EADDRINUSE
    with pytest.raises(OSError):
        await listen(f"{scheme}://203.0.113.1:0", print)  # not an address of this host


@like_tcp
async def test_required_encryption_and_malformed_addresses_are_refused(scheme):
    with pytest.raises(RuntimeError, match="encryption"):
        listen(f"{scheme}://127.0.0.1:0", print, require_encryption=True)
    with pytest.raises(RuntimeError, match="encryption"):
        await connect(f"{scheme}://127.0.0.1:1", require_encryption=True)
    with pytest.raises(ValueError, match="missing port"):
        await connect(f"{scheme}://127.0.0.1")


@like_tcp
async def test_a_view_that_is_not_contiguous_is_carried(scheme):
    size = 1 << 20
    client, server = await comm_pair(scheme)
    view = memoryview(b"ab" * size)[::2]
    _, received = await asyncio.gather(client.write([to_serialize(view)]), server.read())
    assert bytes(received[0]) == b"a" * size
    client.abort()
    server.abort()


async def test_a_bad_value_in_the_environment_is_not_blamed_on_dasks_settings(monkeypatch, caplog):
    monkeypatch.setenv("UCX_RNDV_THRESH", "8kk")
    settings = dask.config.set({"distributed-ucxx.tcp": True})
    with settings, pytest.raises(ucxx.exceptions.UCXConfigError):
        await comm_pair("ucx")
    assert not any("unknown settings" in message for message in caplog.messages)
