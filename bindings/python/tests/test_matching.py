"""A message reaches only the receive that it was meant for."""

import asyncio

import pytest
import ucxx
from conftest import until
from ucxx import _tags

# The first three pairs are alike in 31 bits of their hashes.
NEIGHBOURS = [
    ("block-33867", "block-52289"),
    (4294988473, 4295051813),
    ((224, 3), (684, 5)),
    (0, None),
    (1, 1 + 2**32),
    (-1, 2**56 - 1),
    (5, 5 + 2**56),
    (-(2**56), -(2**56) - 1),
]


async def test_tags_that_are_nearly_alike_do_not_match(pair):
    client, server = await pair()
    for tags in NEIGHBOURS:
        for tag in tags:
            await client.send_obj(repr(tag).encode(), tag=tag)
        for tag in reversed(tags):
            assert await server.recv_obj(tag=tag) == repr(tag).encode()


async def test_no_forced_number_matches_another_kind_of_tag(pair):
    client, server = await pair()
    got = bytearray(6)
    for tag, force, number in (
        (7, False, _tags.private(7)),
        (7, False, 7),
        (None, False, _tags.DEFAULT),
        ("name", True, _tags.forced("name")),
    ):
        await client.send(b"number", number, force_tag=True)
        await client.send(b"tagged", tag, force)
        await server.recv(got, tag, force)
        assert got == b"tagged"
        await server.recv(got, number, force_tag=True)
        assert got == b"number"


@pytest.mark.parametrize("size", [8, 1_000_000])
async def test_endpoints_to_one_address_keep_their_messages_apart(size):
    address = ucxx.get_worker_address()
    ends = [await ucxx.create_endpoint_from_worker_address(address) for _ in range(20)]
    sends = asyncio.gather(*(ep.send(bytes([i]) * size) for i, ep in enumerate(ends)))
    got = bytearray(size)
    for i, ep in reversed(list(enumerate(ends))):
        await ep.recv(got)
        assert got == bytes([i]) * size
    await sends


@pytest.mark.parametrize("force", [False, True])
async def test_what_a_closed_endpoint_left_reaches_no_other(pair, force):
    client, server = await pair()
    await client.send(b"first ", 7, force)
    await until(lambda: server.tag_probe(7, force))
    await server.close()
    client, server = await pair()
    await client.send(b"second", 7, force)
    got = bytearray(6)
    await server.recv(got, 7, force)
    assert got == b"second" and not server.tag_probe(7, force)


async def test_the_worker_still_receives_what_a_closed_endpoint_left_forced(pair):
    client, server = await pair()
    long = asyncio.ensure_future(client.send(bytes(1_000_000), 7, force_tag=True))
    await until(lambda: server.tag_probe(7, force_tag=True))
    await client.send(b"first ", 7, force_tag=True)
    await client.send(b"", "last")
    await until(lambda: server.tag_probe("last"))
    server.abort()
    with pytest.raises(ucxx.exceptions.UCXError):
        await long
    got = bytearray(1_000_000)
    assert got[: await ucxx.recv(got, 7)] == b"first "


async def test_a_forced_message_of_several_frames_reaches_another_endpoint_whole(pair):
    (client, _server), (_other_client, other_server) = await pair(), await pair()
    frames = [b"a" * 3000] * 4 + [b"b" * 100_000]
    _, got = await asyncio.gather(
        client.send_multi(frames, 7, force_tag=True), other_server.recv_multi(7, force_tag=True)
    )
    assert [bytes(frame) for frame in got] == frames


async def test_closing_gives_back_what_unread_messages_held(pair, caplog):
    client, server = await pair()
    await client.send_multi([bytes(3000)] * 5)
    long = asyncio.ensure_future(client.send(bytes(1_000_000), "long"))
    await until(lambda: server.tag_probe("long"))
    server.abort()
    await asyncio.gather(long, return_exceptions=True)
    assert not ucxx.core._ctx.worker.tag_probe(0, 0) and caplog.text == ""
