"""Misuse, and peers that do not keep to the formats."""

import asyncio
import gc
import socket
import struct
import sys

import numpy
import pytest
import ucxx
from conftest import make_pair, until
from ucxx import _tags, exceptions
from ucxx._lib import libucxx
from ucxx._lib.arr import Array


def test_an_array_in_a_cycle_lets_go_of_its_view(monkeypatch):
    unraisable = []
    monkeypatch.setattr(sys, "unraisablehook", unraisable.append)
    memory = bytearray(8)
    cycle = [Array(memoryview(memory))]
    cycle.append(cycle)
    del cycle
    gc.collect()
    memory.clear()  # refused while any view of it is left
    assert unraisable == []


async def test_unfit_tags_are_refused():
    client, _server = await make_pair()
    for tag, cause in ((None, "needs a tag"), (1 << 64, "64 bits"), (-(1 << 63) - 1, "64 bits")):
        with pytest.raises(ValueError, match=cause):
            await client.send(b"", tag, force_tag=True)


async def test_an_unfit_host_or_port_is_named(monkeypatch):
    def resolver_double(*_):
        raise socket.gaierror(socket.EAI_NONAME, "not known")

    monkeypatch.setattr(socket, "getaddrinfo", resolver_double)
    with pytest.raises(ValueError, match="65536 is not a port"):
        await ucxx.create_endpoint("127.0.0.1", 65536)
    with pytest.raises(exceptions.UCXUnreachableError, match="resolve 'absent': not known"):
        await ucxx.create_endpoint("absent", 1)


async def test_a_port_that_is_text_or_has_no_listener_is_named():
    with pytest.raises(TypeError, match="not the text '80'"):
        await ucxx.create_endpoint("127.0.0.1", "80")
    with socket.socket() as unheard, pytest.raises(exceptions.UCXError, match="anything listening"):
        unheard.bind(("127.0.0.1", 0))
        await ucxx.create_endpoint(*unheard.getsockname())


@pytest.mark.parametrize("frames", [[], [b"a", b"b"], [b"a", bytes(100_000)], [b"abc"] * 1000])
async def test_recv_obj_keeps_several_frames_for_recv_multi(frames):
    client, server = await make_pair()
    sent = asyncio.ensure_future(client.send_multi(frames))
    with pytest.raises(exceptions.UCXIOError, match=f"got {len(frames)} frames"):
        await server.recv_obj()
    assert [bytes(frame) for frame in await server.recv_multi()] == frames
    await sent


@pytest.mark.parametrize("size", [8, 100_000])
async def test_recv_obj_names_a_message_that_came_from_send(size):
    client, server = await make_pair()
    sent = asyncio.ensure_future(client.send(bytes(size)))
    with pytest.raises(exceptions.UCXError, match="did not come from .* send_obj"):
        await server.recv_obj()
    await sent


def test_equal_tags_are_described_alike():
    for plain, other in ((b"x", numpy.bytes_(b"x")), (1.5, numpy.float32(1.5)), (1, numpy.True_)):
        assert _tags._describe(("a", plain)) == _tags._describe(("a", other))


async def test_close_after_n_recv_refuses_what_cannot_be():
    client, server = await make_pair()
    await asyncio.gather(client.send(b""), server.recv(bytearray()))
    with pytest.raises(exceptions.UCXError, match="less than the 1 receives"):
        server.close_after_n_recv(0, count_from_ep_creation=True)
    server.close_after_n_recv(1, count_from_ep_creation=True)
    assert server.closed
    with pytest.raises(exceptions.UCXError, match="set already"):
        server.close_after_n_recv(5)


async def test_an_exception_aborts_the_endpoint_without_waiting_for_its_sends():
    client, _server = await make_pair()
    with pytest.raises(KeyError):
        async with asyncio.timeout(5), client:  # a close would wait for 10 s
            client._ep.tag_send(bytes(1_000_000), 1)
            raise KeyError
    assert client.closed


@pytest.mark.parametrize(
    ("packed", "rest"),
    [(struct.pack("<Q", 16) + bytes(8), None), (struct.pack("<Q", 5000), bytes(4999)), (b"", None)],
)
async def test_frames_that_belie_their_sizes_end_the_endpoint(packed, rest):
    client, server = await make_pair()
    await client.send(libucxx.HEAD.pack(libucxx.MAGIC, 1, len(packed), 9) + packed)
    if rest is not None:
        await client.send(rest, 9, force_tag=True)
    with pytest.raises(exceptions.UCXIOError, match="do not agree with their sizes"):
        await server.recv_multi()
    assert server.closed


async def test_a_listener_drops_a_client_of_another_version_and_serves_the_next(caplog):
    caplog.set_level("INFO", "ucx")
    served = []
    async with ucxx.create_listener(served.append, ip="127.0.0.1") as listener:
        stranger = libucxx.UCXEndpoint.create(ucxx.core._ctx.worker, "127.0.0.1", listener.port)
        stranger.stream_send(b"TWP1" + bytes(8))
        await until(lambda: not stranger.alive)
        assert "not this version of ucxx" in caplog.text and served == []
        _client = await ucxx.create_endpoint("127.0.0.1", listener.port)
        await until(lambda: served)


async def test_a_failing_callback_is_logged_and_the_endpoint_still_closes(caplog):
    client, _server = await make_pair()
    client.set_close_callback(int, cb_args=["no number"])
    client.abort()
    assert client.closed and "a callback failed" in caplog.text


async def test_an_unfit_buffer_keeps_a_probed_message():
    client, server = await make_pair()
    await client.send(b"kept")
    await until(server.tag_probe)
    probed = server.tag_probe(remove=True)
    with pytest.raises(ValueError, match="read-only"):
        await server.recv_with_handle(b"1234", probed)
    got = numpy.zeros(4, numpy.uint8)
    assert await server.recv_with_handle(got, probed) == 4 and got.tobytes() == b"kept"
