"""Tagged receives that lose no message, and change no order, when their tasks are cancelled."""

import asyncio
import bisect
import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

from ucxx._driver import Driver
from ucxx._lib.arr import Array
from ucxx._lib.libucxx import TagProbeResult, UCXEndpoint, UCXRequest, UCXWorker
from ucxx.exceptions import UCXMessageTruncatedError
from ucxx.types import Tag


def after_matching(tag: int) -> Hashable:
    """The key of receives that have their message, and so cannot be withdrawn like the others."""
    return (tag,)


class _Leftover:
    """A message that a cancelled task had matched. It may still be arriving in its buffer."""

    def __init__(self, request: UCXRequest, array: Array) -> None:
        self.request = request
        self._source: Array | bytes = array

    def data(self) -> bytes:
        source = self._source
        if isinstance(source, Array):
            source = self._source = source.read(self.request.length)
        return source

    def occupies(self, array: Array) -> bool:
        own = self._source
        return (
            isinstance(own, Array)
            and own.ptr < array.ptr + array.nbytes
            and array.ptr < own.ptr + own.nbytes
        )


@dataclasses.dataclass
class ProbeResult:
    matched: bool
    sender_tag: Tag | None = None
    length: int | None = None
    handle: TagProbeResult | _Leftover | None = None

    def __bool__(self) -> bool:
        return self.matched


class Mailbox:
    """One for a worker, because a forced tag belongs to no endpoint."""

    def __init__(self, worker: UCXWorker, driver: Driver) -> None:
        self._worker = worker
        self._driver = driver
        self._holders: dict[Hashable, dict[UCXRequest, asyncio.Task[Any] | None]] = {}
        self._leftovers: dict[int, list[_Leftover]] = {}
        self._arriving: set[_Leftover] = set()

    def hold(self, key: Hashable, request: UCXRequest) -> None:
        """Notes that this task has, or may get, a message that it would put back if cancelled."""
        self._holders.setdefault(key, {})[request] = asyncio.current_task()

    def let_go(self, key: Hashable, request: UCXRequest) -> None:
        del self._holders[key][request]
        if not self._holders[key]:
            del self._holders[key]

    def is_being_put_back(self, key: Hashable) -> bool:
        """Whether a task has been cancelled, and puts its message back when the loop next runs."""
        return key in self._holders and any(
            task is not None and task.cancelling() for task in list(self._holders[key].values())
        )

    def put_back(self, request: UCXRequest, array: Array, tag: int) -> None:
        """Keeps the request's message, if it has matched one, for the next receive on this tag."""
        if request.cancel():
            self._recall_a_receive(tag)
            return
        leftover = _Leftover(request, array)

        def copy_out(_: UCXRequest) -> None:
            leftover.data()
            self._arriving.discard(leftover)

        self._arriving.add(leftover)
        request.add_done_callback(copy_out)
        self._keep(leftover, tag)

    def _keep(self, leftover: _Leftover, tag: int) -> None:
        bisect.insort(
            self._leftovers.setdefault(tag, []), leftover, key=lambda item: item.request.number
        )
        self._recall_a_receive(tag)

    def _recall_a_receive(self, tag: int) -> None:
        """A receive that is already waiting is withdrawn, and so looks at the leftovers again."""
        if tag in self._leftovers:
            any(waiting.cancel() for waiting in list(self._holders.get(tag, ())))

    def _take_leftover(self, tag: int) -> _Leftover:
        leftover = self._leftovers[tag].pop(0)
        if not self._leftovers[tag]:
            del self._leftovers[tag]
        return leftover

    async def _vacate(self, array: Array) -> None:
        for leftover in list(self._arriving):
            if leftover.occupies(array):
                await self._driver.wait(leftover.request)
                leftover.data()

    async def _deliver(self, leftover: _Leftover, array: Array, tag: int) -> UCXRequest:
        self.hold(after_matching(tag), leftover.request)
        try:
            array.require_fillable()
            await self._driver.wait(leftover.request)
        except (asyncio.CancelledError, ValueError):
            self._keep(leftover, tag)
            raise
        finally:
            self.let_go(after_matching(tag), leftover.request)
        leftover.request.check_error()
        array.write(leftover.data())
        if leftover.request.length > array.nbytes:
            raise UCXMessageTruncatedError(
                f"a message of {leftover.request.length} bytes was cut to {array.nbytes}"
            )
        return leftover.request

    async def receive(
        self,
        source: UCXEndpoint | UCXWorker,
        array: Array,
        tag: int,
        post: Callable[[], UCXRequest] | None = None,
    ) -> UCXRequest:
        """Returns the request that has filled the array. `post` stands in for the usual receive."""
        if (
            post is None
            and self._holders
            and (self.is_being_put_back(tag) or self.is_being_put_back(after_matching(tag)))
        ):
            await asyncio.sleep(0)
        if post is None and self._arriving:
            await self._vacate(array)
        while post is not None or tag not in self._leftovers:
            request = source.tag_recv(array, tag) if post is None else post()
            self.hold(tag, request)
            try:
                await self._driver.wait(request)
            except BaseException:
                self.let_go(tag, request)
                self.put_back(request, array, tag)
                raise
            self.let_go(tag, request)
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
        await self._vacate(array)
        handle = probed.handle
        if handle is None or probed.sender_tag is None:
            raise ValueError("the probe removed no message, or that has been received already")
        array.require_fillable()
        probed.handle = None
        if isinstance(handle, _Leftover):
            return await self._deliver(handle, array, probed.sender_tag.value)
        return await self.receive(
            self._worker,
            array,
            probed.sender_tag.value,
            lambda: self._worker.tag_recv_with_handle(array, handle),
        )

    def discard(self, tag: int, mask: int) -> None:
        """Drops a closed endpoint's unread messages, which would use up the worker's budget."""
        for unread in [unread for unread in list(self._leftovers) if unread & mask == tag]:
            del self._leftovers[unread]
        self._worker.tag_discard(tag, mask)
