"""Arrays in C and in Fortran order are never confused."""

import asyncio
import itertools

import numpy
import pytest
import ucxx
from conftest import until


def matrix(rows, order):
    values = numpy.arange(rows * 3.0).reshape(rows, 3)
    return values.ravel() if order == "flat" else numpy.asarray(values, order=order)


@pytest.mark.parametrize("rows", [3, 50_000])
@pytest.mark.parametrize("way", ["posted", "early", "forced", "probed", "obj"])
async def test_only_opposite_orders_are_refused_and_nothing_is_lost(pair, way, rows):
    client, server = await pair()
    force = way == "forced"

    async def receive(room):
        if way == "obj":
            return await server.recv_obj(1, lambda _: room)
        if way in ("early", "probed"):
            await until(lambda: server.tag_probe(1))
        if way == "probed":
            return await server.recv_with_handle(room, server.tag_probe(1, remove=True))
        return await server.recv(room, 1, force)

    for sent_as, received_as in itertools.product(("C", "F", "flat"), repeat=2):
        sent, room = matrix(rows, sent_as), numpy.zeros_like(matrix(rows, received_as))
        receiving = asyncio.create_task(receive(room))
        await asyncio.sleep(0)
        await (client.send_obj(sent, 1) if way == "obj" else client.send(sent, 1, force))
        if {sent_as, received_as} == {"C", "F"}:
            with pytest.raises(ValueError, match="Fortran order"):
                await receiving
            room[:] = -1
            room = numpy.zeros_like(sent)
            receiving = receive(room)
        await receiving
        assert room.tobytes("A") == sent.tobytes("A")


async def test_one_sided_access_refuses_opposite_orders_too(pair):
    client, _server = await pair()
    with ucxx.expose(matrix(4, "F")) as memory:
        with pytest.raises(ValueError, match="Fortran order"):
            await client.get(matrix(4, "C"), memory.key)
        room = numpy.zeros((4, 3), order="F")
        await client.get(room, memory.key)
    assert numpy.array_equal(room, matrix(4, "C"))
