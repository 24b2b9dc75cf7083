"""Several buffers, whose sizes the receiver does not know, as one message.

A head goes on the caller's tag. The table of sizes and the small frames are packed together, inside
the head if they fit. What does not fit, and each large frame, follows on a fresh tag that the head
names, so that concurrent messages cannot mix. The packed bytes go in pieces too short to wait for
the receiver. A frame of device memory has the top bit of its size set, and is never packed.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from ucxx import _cuda_memory, _tags
from ucxx._driver import Driver
from ucxx._lib.arr import Array
from ucxx._lib.libucxx import UCXEndpoint, UCXRequest
from ucxx.exceptions import UCXIOError, over_limit

MAGIC = b"TWF2"  # the digit is the format's version
HEAD = struct.Struct("<4sIQQ")  # magic, frames, packed bytes, the tag of the rest
HEAD_ROOM = 8000  # below the default rendezvous threshold
LONGEST_PACKED = 4096
ALIGNMENT = 8
ON_DEVICE = 1 << 63
NOT_FRAMES = "the message did not come from this version's send_multi or send_obj"
SIZES_DISAGREE = "the peer sent frames that do not agree with their sizes"

Allocator = Callable[[int], Any]


def _pieces(packed: memoryview) -> list[memoryview]:
    return [packed[start : start + HEAD_ROOM] for start in range(0, len(packed), HEAD_ROOM)]


def post(endpoint: UCXEndpoint, arrays: Sequence[Array], tag: int) -> list[UCXRequest]:
    sizes = [array.nbytes | ON_DEVICE if array.cuda else array.nbytes for array in arrays]
    parts = [struct.pack(f"<{len(sizes)}Q", *sizes)]
    rest: list[object] = []
    for array, size in zip(arrays, sizes, strict=True):
        if size <= LONGEST_PACKED:
            parts += array.read(size), bytes(-size % ALIGNMENT)
        else:
            array.require_sendable()
            rest.append(array)
    packed = b"".join(parts)
    fits = HEAD.size + len(packed) <= HEAD_ROOM
    if not fits:
        rest[:0] = _pieces(memoryview(packed))
    rest_tag = _tags.new_rest() if rest else 0
    head = HEAD.pack(MAGIC, len(sizes), len(packed), rest_tag)
    requests = [endpoint.tag_send(head + packed if fits else head, tag)]
    return requests + [endpoint.tag_send(part, rest_tag) for part in rest]


def allocate_bytes(size: int) -> Any:
    return numpy.empty(size, numpy.uint8)


class Incoming:
    """A message whose head has arrived. After a cancelled `finish`, another can carry on."""

    def __init__(
        self,
        receive: Callable[[object, int], UCXRequest],
        head: memoryview,
        max_frames: int,
        max_size: int,
    ) -> None:
        if len(head) < HEAD.size or head[: len(MAGIC)] != MAGIC:
            raise UCXIOError(NOT_FRAMES)
        _, self.count, packed_size, self._rest_tag = HEAD.unpack_from(head)
        if self.count > max_frames:
            raise over_limit(self.count, "frames", max_frames, "max_frames")
        if packed_size - 2 * ALIGNMENT * self.count > max_size:
            raise over_limit(packed_size, "bytes", max_size, "max_message_size")
        if packed_size > (8 + LONGEST_PACKED) * self.count:
            raise UCXIOError(SIZES_DISAGREE)
        self._receive = receive
        self._max_size = max_size
        self._frames: list[Any] | None = None
        self._parts: list[tuple[UCXRequest, int]] = []
        if len(head) == HEAD.size + packed_size:
            self._packed = numpy.frombuffer(bytearray(head[HEAD.size :]), numpy.uint8)
        else:
            self._packed = allocate_bytes(packed_size)
            for piece in _pieces(self._packed.data):
                self._parts.append((receive(piece, self._rest_tag), len(piece)))

    def _expect(self, allocate: Allocator, size: int) -> Any:
        buffer = allocate(size)
        self._parts.append((self._receive(buffer, self._rest_tag), size))
        return buffer

    def _unpack(self, allocate: Allocator) -> list[Any]:
        start = 8 * self.count
        sizes = (
            struct.unpack_from(f"<{self.count}Q", self._packed.data)
            if start <= len(self._packed)
            else ()
        )
        total = sum(size & ~ON_DEVICE for size in sizes)
        if total > self._max_size:
            raise over_limit(total, "bytes", self._max_size, "max_message_size")
        frames = []
        allocate_for_device = _cuda_memory.allocate if allocate is allocate_bytes else allocate
        for size in sizes:
            if size >= ON_DEVICE:
                frames.append(self._expect(allocate_for_device, size - ON_DEVICE))
                continue
            if size > LONGEST_PACKED:
                frames.append(self._expect(allocate, size))
                continue
            frames.append(self._packed[start : start + size])
            start += size + -size % ALIGNMENT
            if allocate is not allocate_bytes:
                small, frames[-1] = frames[-1], allocate(size)
                Array(frames[-1]).write(small)
        if start != len(self._packed):
            raise UCXIOError(SIZES_DISAGREE)
        return frames

    async def finish(self, driver: Driver, allocate: Allocator) -> list[Any]:
        while True:
            for request, size in self._parts:
                await driver.wait(request)
                request.check_error()
                if request.length != size:
                    raise UCXIOError(SIZES_DISAGREE)
            if self._frames is not None:
                return self._frames
            self._frames = self._unpack(allocate)
