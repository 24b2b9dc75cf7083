"""Tagged receives that lose no message when their task is cancelled."""

import asyncio
import collections
import dataclasses
from collections.abc import Callable

from ucxx._driver import Driver
from ucxx._lib.arr import Array
from ucxx._lib.libucxx import TagProbeResult, UCXEndpoint, UCXRequest, UCXWorker
from ucxx.exceptions import UCXMessageTruncatedError
from ucxx.types import Tag


class _Leftover:
    """A message that a cancelled task had matched. It may still be arriving in its buffer."""

    def __init__(self, request: UCXRequest, array: Array) -> None:
        self.request = request
        self._source: Array | bytes = array
        request.add_done_callback(lambda _: self.data())

    def data(self) -> bytes:
        source = self._source
        if isinstance(source, Array):
            source = self._source = source.read(self.request.length)
        return source


@dataclasses.dataclass
class ProbeResult:
    matched: bool
    sender_tag: Tag | None = None
    length: int | None = None
    handle: TagProbeResult | _Leftover | None = None

    def __bool__(self) -> bool:
        return self.matched


class Mailbox:
    def __init__(self, source: UCXEndpoint | UCXWorker, worker: UCXWorker, driver: Driver) -> None:
        self._source = source
        self._worker = worker
        self._driver = driver
        self._waiting: dict[UCXRequest, int] = {}
        self._leftovers: dict[int, collections.deque[_Leftover]] = {}

    def put_back(self, request: UCXRequest, array: Array, tag: int) -> None:
        """Makes the request's message, if it has matched one, the next on this tag."""
        if not request.cancel():
            self._leftovers.setdefault(tag, collections.deque()).appendleft(
                _Leftover(request, array)
            )
        self._call_next(tag)

    def _call_next(self, tag: int) -> None:
        """A receive that is already waiting is withdrawn, and so looks at the leftovers again."""
        if tag in self._leftovers:
            any(
                waiting.cancel()
                for waiting, its_tag in list(self._waiting.items())
                if its_tag == tag
            )

    def _take_leftover(self, tag: int) -> _Leftover:
        leftover = self._leftovers[tag].popleft()
        if not self._leftovers[tag]:
            del self._leftovers[tag]
        return leftover

    async def _deliver(self, leftover: _Leftover, array: Array, tag: int) -> UCXRequest:
        try:
            array.write(b"")  # refuses an unfit buffer
            await self._driver.wait(leftover.request)
        except (asyncio.CancelledError, ValueError):
            self._leftovers.setdefault(tag, collections.deque()).appendleft(leftover)
            self._call_next(tag)
            raise
        leftover.request.check_error()
        array.write(leftover.data())
        if leftover.request.length > array.nbytes:
            raise UCXMessageTruncatedError(
                f"a message of {leftover.request.length} bytes was cut to {array.nbytes}"
            )
        return leftover.request

    async def receive(
        self, array: Array, tag: int, post: Callable[[], UCXRequest] | None = None
    ) -> UCXRequest:
        """Returns the request that has filled the array. `post` stands in for the usual receive."""
        while post is not None or tag not in self._leftovers:
            request = self._source.tag_recv(array, tag) if post is None else post()
            self._waiting[request] = tag
            try:
                await self._driver.wait(request)
            except BaseException:
                del self._waiting[request]
                self.put_back(request, array, tag)
                raise
            del self._waiting[request]
            if not request.cancelled:
                request.check_error()
                return request
        return await self._deliver(self._take_leftover(tag), array, tag)

    def probe(self, tag: int, remove: bool) -> ProbeResult:
        self._worker.progress()
        if tag not in self._leftovers:
            found = self._worker.tag_probe(tag, remove=remove)
            return ProbeResult(
                found.matched, found.sender_tag, found.length, found if found.handle else None
            )
        request = self._leftovers[tag][0].request
        if not request.completed:
            return ProbeResult(False)
        return ProbeResult(
            True, Tag(tag), request.length, self._take_leftover(tag) if remove else None
        )

    async def receive_probed(self, array: Array, probed: ProbeResult) -> UCXRequest:
        handle = probed.handle
        if handle is None or probed.sender_tag is None:
            raise ValueError(
                "the probe did not remove a message, or that has been received already"
            )
        array.write(b"")
        probed.handle = None
        if isinstance(handle, _Leftover):
            return await self._deliver(handle, array, probed.sender_tag.value)
        return await self.receive(
            array, probed.sender_tag.value, lambda: self._worker.tag_recv_with_handle(array, handle)
        )
