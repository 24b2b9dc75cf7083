import array
import asyncio
import dataclasses
import enum
import gc
import mmap
import pickle
import weakref

import numpy
import pyarrow
import pytest
import ucxx
from conftest import make_pair, until
from ucxx import exceptions

SIZES = [0, 1, 5000, 8192, 100_000, 5_000_000]


def data(size):
    return numpy.random.default_rng(size).bytes(size)


class OnlyDLPack:
    """A test double for a tensor that has no buffer protocol."""

    def __init__(self, values):
        self.__dlpack__ = values.__dlpack__


async def test_every_size_crosses_by_every_call(pair):
    client, server = await pair()
    for size in SIZES:
        sent, got = data(size), bytearray(size + 1)
        assert (await asyncio.gather(client.send(sent), server.recv(got)))[1] == size
        assert got[:size] == sent
        assert (await asyncio.gather(server.send_obj(sent), client.recv_obj()))[1] == sent
        await client.am_send(sent)
        assert (await server.am_recv()).tobytes() == sent


async def test_any_buffer_is_sent_and_filled_in_place(pair):
    client, server = await pair()
    values = numpy.arange(512)
    with mmap.mmap(-1, values.nbytes) as mapped:
        mapped[:] = values.tobytes()
        for source in (
            values,
            values.view("M8[s]"),
            mapped,
            memoryview(values),
            array.array("q", values),
            pyarrow.py_buffer(values),
            pyarrow.array(values),
            OnlyDLPack(values),
        ):
            for wrap in (memoryview, OnlyDLPack, pyarrow.py_buffer):
                target = numpy.zeros_like(values)
                await asyncio.gather(client.send(source), server.recv(wrap(target)))
                assert numpy.array_equal(target, values)


async def test_an_unfit_buffer_is_refused_and_nothing_is_lost(pair):
    client, server = await pair()
    frozen = numpy.zeros(4, numpy.uint8)
    frozen.flags.writeable = False
    await client.send(b"kept")
    for target, cause in (
        (b"1234", "read-only"),
        (OnlyDLPack(frozen), "read-only"),
        (numpy.zeros(8)[::2], "not contiguous"),
        (OnlyDLPack(numpy.zeros(8)[::2]), "not contiguous"),
    ):
        with pytest.raises(ValueError, match=cause):
            await server.recv(target)
    with pytest.raises(ValueError, match="not contiguous"):
        await client.send_multi([b"", numpy.zeros(80_000)[::2]])
    for source, cause in (
        ("text", "a str has neither"),
        (numpy.array([object()]), "only pointers"),
    ):
        with pytest.raises(TypeError, match=cause):
            await client.send(source)
    got = bytearray(4)
    await server.recv(got)
    assert got == b"kept"
    assert not server.tag_probe()


async def test_a_short_buffer_raises(pair):
    client, server = await pair()
    await client.send(b"too long")
    with pytest.raises(exceptions.UCXMsgTruncated):
        await server.recv(bytearray(2))


async def test_a_buffer_lives_as_long_as_its_transfer(pair):
    client, server = await pair()
    values = numpy.ones(1_000_000)
    alive = weakref.ref(values)
    client._ep.tag_send(values, 5)
    del values
    gc.collect()
    got = numpy.zeros(1_000_000)
    await server.recv(got, 5, force_tag=True)
    assert got.all()
    await until(lambda: alive() is None)


async def test_concurrent_frames_do_not_mix(pair):
    client, server = await pair()
    messages = [
        [],
        [data(size) for size in SIZES],
        [data(size % 50) for size in range(3000)],
        [data(70_000)] * 3,
    ]
    results = await asyncio.gather(
        *(server.recv_multi() for _ in messages), *map(client.send_multi, messages)
    )
    assert [
        [frame.tobytes() for frame in frames] for frames in results[: len(messages)]
    ] == messages


async def test_recv_obj_uses_the_allocator(pair):
    client, server = await pair()
    await client.send_obj(b"abc", tag="t")
    got = await server.recv_obj(tag="t", allocator=lambda size: numpy.empty(size, numpy.int8))
    assert got.dtype == numpy.int8 and got.tobytes() == b"abc"


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        ([b""] * 11, "11 frames"),
        ([data(6000)] * 2, "12000 bytes"),
        ([data(4000)] * 5, "UCXPY_MAX_MESSAGE_SIZE"),
    ],
)
async def test_a_claim_over_the_limit_is_refused(frames, cause):
    ucxx.init(max_frames=10, max_message_size=10_000)
    client, server = await make_pair()
    await client.am_send(data(10_001))
    with pytest.raises(exceptions.UCXExceedsLimitError):
        await server.am_recv()
    sending = asyncio.create_task(client.send_multi(frames))
    with pytest.raises(exceptions.UCXExceedsLimitError, match=cause):
        await server.recv_multi()
    assert server.closed
    await asyncio.gather(sending, return_exceptions=True)


async def test_plain_bytes_are_not_taken_for_frames(pair):
    client, server = await pair()
    await client.send(data(100))
    with pytest.raises(exceptions.UCXIOError, match="send_multi"):
        await server.recv_multi()


async def test_tags_are_private_unless_forced(pair):
    (client, server), (other_client, other_server) = await pair(), await pair()
    await other_client.send_obj(b"other", tag=1)
    for tag in (1, -1, -2, "1", b"1", (1, "a"), None):
        await client.send_obj(repr(tag).encode(), tag=tag)
    for tag in (None, (1, "a"), b"1", "1", -2, -1, 1):
        assert await server.recv_obj(tag=tag) == repr(tag).encode()
    assert await other_server.recv_obj(tag=1.0) == b"other"
    got = bytearray(2)
    await client.send(b"hi", tag=7, force_tag=True)
    await ucxx.recv(got, ucxx.types.Tag(7))
    assert got == b"hi"
    with pytest.raises(TypeError, match="cannot be a tag"):
        await client.send(b"", tag=object())


@dataclasses.dataclass(frozen=True)
class Step:
    colour: enum.Enum
    time: float


async def test_equal_values_are_one_tag(pair):
    client, server = await pair()
    red, blue = enum.Enum("Colour", "RED BLUE")
    for step in (Step(blue, 0.5), Step(red, 2), Step(red, 0.5)):
        await client.send(repr(step).encode(), tag=step, force_tag=True)
    got = bytearray(100)
    length = await ucxx.recv(got, Step(red, 0.5))
    assert got[:length] == repr(Step(red, 0.5)).encode()


async def test_a_removed_message_is_received_by_its_handle(pair):
    client, server = await pair()
    assert not server.tag_probe(3, force_tag=True).matched
    await client.send(b"probed", 3, force_tag=True)
    await until(lambda: server.tag_probe(3, force_tag=True))
    probed = server.tag_probe(3, force_tag=True, remove=True)
    got = bytearray(probed.length)
    assert probed.sender_tag.value == 3 and not server.tag_probe(3, force_tag=True)
    await server.recv_with_handle(got, probed)
    assert got == b"probed"
    with pytest.raises(ValueError, match="received already"):
        await server.recv_with_handle(got, probed)


async def test_worker_addresses_connect_two_processes(python):
    peer = python(
        """
        import asyncio, pickle, sys, ucxx
        async def main():
            address = pickle.loads(bytes.fromhex(sys.argv[1]))
            ep = await ucxx.create_endpoint_from_worker_address(address)
            await ep.am_send(b"early")
            await ep.send(ucxx.get_worker_address(), tag=0, force_tag=True)
            await ep.send_obj(await ep.recv_obj(tag=("salted", frozenset("hash"))))
        asyncio.run(main())
        """,
        pickle.dumps(ucxx.get_worker_address()).hex(),
    )
    buffer = bytearray(1024)
    length = await ucxx.recv(buffer, tag=0)
    ep = await ucxx.create_endpoint_from_worker_address(
        ucxx.get_ucx_address_from_buffer(buffer[:length])
    )
    await ep.send_obj(data(100_000), tag=("salted", frozenset("hash")))
    assert await ep.recv_obj() == data(100_000)
    assert (await ep.am_recv()).tobytes() == b"early"
    assert await asyncio.to_thread(peer.communicate) == ("", "")
    with pytest.raises(exceptions.UCXInvalidAddrError, match="cut short"):
        ucxx.get_ucx_address_from_buffer(buffer[: length - 9])


@pytest.mark.parametrize("sizes", [[8191], [3000] * 3, [4096] * 100, [1] * 5000])
async def test_both_ends_may_send_short_frames_before_they_receive(pair, sizes):
    ends = await pair()
    frames = [data(size) for size in sizes]
    for ep in ends:
        await ep.send_multi(frames)
    for ep in ends:
        assert [bytes(frame) for frame in await ep.recv_multi()] == frames


async def test_a_client_that_spends_a_set_budget_leaves_room_for_another():
    ucxx.init({"MAX_UNEXPECTED": "128m"})
    (flooder, _flooded), (client, server) = await make_pair(), await make_pair()

    async def flood():
        while True:
            await flooder.send(bytes(8000))

    flooding = asyncio.ensure_future(flood())
    await until(lambda: ucxx.get_stats()["tagwire_slowed_peers"]["samples"][0]["value"])
    for _ in range(100):
        await client.send_obj(data(4000))
    for _ in range(100):
        assert await server.recv_obj() == data(4000)
    flooding.cancel()
