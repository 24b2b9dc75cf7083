"""A cache of an inference server's KV blocks, which survives clients that die or freeze.

Only short requests are messages. The blocks move by one-sided gets, in both directions, so no
client can write to the pool, and whoever gives up on a transfer has its buffers back at once.
"""

import asyncio
import contextlib
import json
from typing import Any

import numpy
import ucxx
from numpy.typing import NDArray

BLOCK_BYTES = 1 << 20

Block = NDArray[numpy.uint8]


async def send_json(ep: ucxx.Endpoint, **fields: object) -> None:
    await ep.send_obj(json.dumps(fields).encode())


class Server:
    def __init__(self, blocks: int, timeout: float) -> None:
        self.exposed = ucxx.allocate(blocks * BLOCK_BYTES)
        self.pool = numpy.frombuffer(self.exposed.buffer, numpy.uint8).reshape(blocks, BLOCK_BYTES)
        self.free = list(range(blocks))
        self.slots: dict[str, int] = {}
        self.timeout = timeout

    async def serve(self, ep: ucxx.Endpoint) -> None:
        with contextlib.suppress(ucxx.exceptions.UCXError, TimeoutError):
            async with ep:
                await ep.send_obj(self.exposed.key)
                while True:
                    request = json.loads(await ep.recv_obj())
                    async with asyncio.timeout(self.timeout):
                        await self.answer(ep, request)

    async def answer(self, ep: ucxx.Endpoint, request: dict[str, Any]) -> None:
        names = request["names"]
        if request["store"]:
            await self.store(ep, names, await ep.recv_obj())
        await send_json(ep, slots=[self.slots.get(name) for name in names])

    async def store(self, ep: ucxx.Endpoint, names: list[str], key: bytes) -> None:
        """Takes as many new blocks as there is room for."""
        new = [index for index, name in enumerate(names) if name not in self.slots]
        taken = {index: self.free.pop() for index in new[: len(self.free)]}
        try:
            rows = [self.pool[slot] for slot in taken.values()]
            await ep.get(rows, key, [index * BLOCK_BYTES for index in taken])
            for index in list(taken):
                if names[index] not in self.slots:  # another client may have been quicker
                    self.slots[names[index]] = taken.pop(index)
        finally:
            self.free += taken.values()


class Client:
    """One call at a time. After a call has raised, connect again."""

    def __init__(self, ep: ucxx.Endpoint, pool_key: bytes) -> None:
        self.ep = ep
        self.pool_key = pool_key

    @classmethod
    async def connect(cls, host: str, port: int) -> "Client":
        ep = await ucxx.create_endpoint(host, port)
        return cls(ep, bytes(await ep.recv_obj()))

    async def store(self, names: list[str], blocks: Block) -> bool:
        """`blocks` has a row for each name. False if the cache is full."""
        with ucxx.expose(blocks) as exposed:
            await send_json(self.ep, store=True, names=names)
            await self.ep.send_obj(exposed.key)
            return None not in json.loads(await self.ep.recv_obj())["slots"]

    async def fetch(self, names: list[str]) -> dict[str, Block]:
        """Those of the blocks that the cache has."""
        await send_json(self.ep, store=False, names=names)
        slots = json.loads(await self.ep.recv_obj())["slots"]
        hits = {name: slot for name, slot in zip(names, slots, strict=True) if slot is not None}
        blocks = {name: numpy.empty(BLOCK_BYTES, numpy.uint8) for name in hits}
        offsets = [slot * BLOCK_BYTES for slot in hits.values()]
        await self.ep.get(list(blocks.values()), self.pool_key, offsets)
        return blocks


async def main() -> None:
    server = Server(blocks=8, timeout=5)
    blocks = numpy.random.default_rng().integers(256, size=(2, BLOCK_BYTES), dtype=numpy.uint8)
    async with ucxx.create_listener(server.serve, ip="127.0.0.1") as listener:
        client = await Client.connect("127.0.0.1", listener.port)
        async with client.ep, asyncio.timeout(30):
            await client.store(["layer-0", "layer-1"], blocks)
            found = await client.fetch(["layer-1", "layer-2"])
    print(list(found), numpy.array_equal(found["layer-1"], blocks[1]))


if __name__ == "__main__":
    asyncio.run(main())
