"""Tagged receives that lose no message, and change no order, when their tasks are cancelled."""

import asyncio
import bisect
import collections
import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import numpy

from ucxx import _tags
from ucxx._driver import Driver
from ucxx._lib.arr import Array
from ucxx._lib.libucxx import TagProbeResult, UCXEndpoint, UCXRequest, UCXWorker
from ucxx.exceptions import UCXError, UCXMessageTruncatedError
from ucxx.types import Tag

# What a receive matches: the endpoint whose messages it takes, or None for any, and the tag.
Slot = tuple[UCXEndpoint | None, int]


def after_matching(slot: Slot) -> Hashable:
    """The key of receives that have their message, and so cannot be withdrawn like the others."""
    return (slot,)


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
    slot: Slot | None = None

    def __bool__(self) -> bool:
        return self.matched


def _probe_result(found: TagProbeResult, slot: Slot) -> ProbeResult:
    handle = found if found.handle else None
    return ProbeResult(found.matched, found.sender_tag, found.length, handle, slot)


class Mailbox:
    """One for a worker, because a forced tag belongs to no endpoint."""

    def __init__(self, worker: UCXWorker, driver: Driver) -> None:
        self._worker = worker
        self._driver = driver
        self._holders: dict[Hashable, dict[UCXRequest, asyncio.Task[Any] | None]] = {}
        self._leftovers: dict[Slot, list[_Leftover]] = {}
        self._arriving: set[_Leftover] = set()
        # Forced messages that closed endpoints left unread. No other endpoint may get them.
        self._orphans: dict[int, collections.deque[TagProbeResult]] = {}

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

    def put_back(self, request: UCXRequest, array: Array, slot: Slot) -> None:
        """Keeps the request's message, if it has matched one, for the next receive on this tag."""
        if request.cancel():
            self._recall_a_receive(slot)
            return
        leftover = _Leftover(request, array)

        def copy_out(_: UCXRequest) -> None:
            leftover.data()
            self._arriving.discard(leftover)

        self._arriving.add(leftover)
        request.add_done_callback(copy_out)
        self._keep(leftover, slot)

    def _keep(self, leftover: _Leftover, slot: Slot) -> None:
        bisect.insort(
            self._leftovers.setdefault(slot, []), leftover, key=lambda item: item.request.number
        )
        self._recall_a_receive(slot)

    def _recall_a_receive(self, slot: Slot) -> None:
        """A receive that is already waiting is withdrawn, and so looks at the leftovers again."""
        if slot in self._leftovers:
            any(waiting.cancel() for waiting in list(self._holders.get(slot, ())))

    def _take_leftover(self, slot: Slot) -> _Leftover:
        leftover = self._leftovers[slot].pop(0)
        if not self._leftovers[slot]:
            del self._leftovers[slot]
        return leftover

    async def _vacate(self, array: Array) -> None:
        for leftover in list(self._arriving):
            if leftover.occupies(array):
                await self._driver.wait(leftover.request)
                leftover.data()

    async def _deliver(self, leftover: _Leftover, array: Array, slot: Slot) -> UCXRequest:
        self.hold(after_matching(slot), leftover.request)
        try:
            array.require_fillable()
            await self._driver.wait(leftover.request)
        except (asyncio.CancelledError, ValueError):
            self._keep(leftover, slot)
            raise
        finally:
            self.let_go(after_matching(slot), leftover.request)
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
        slot: Slot,
        post: Callable[[], UCXRequest] | None = None,
    ) -> UCXRequest:
        """Returns the request that has filled the array. `post` stands in for the usual receive."""
        if (
            post is None
            and self._holders
            and (self.is_being_put_back(slot) or self.is_being_put_back(after_matching(slot)))
        ):
            await asyncio.sleep(0)
        if post is None and self._arriving:
            await self._vacate(array)
        while post is not None or slot not in self._leftovers:
            if post is not None:
                request = post()
            elif slot[0] is not None:
                request = slot[0].tag_recv_own(array, slot[1])
            else:
                request = source.tag_recv(array, slot[1])
            self.hold(slot, request)
            try:
                await self._driver.wait(request)
            except BaseException:
                self.let_go(slot, request)
                self.put_back(request, array, slot)
                raise
            self.let_go(slot, request)
            if not request.cancelled:
                request.check_error()
                return request
        return await self._deliver(self._take_leftover(slot), array, slot)

    async def receive_from_any(self, array: Array, tag: int) -> UCXRequest:
        slot = None, tag
        while tag in self._orphans and slot not in self._leftovers:
            array.require_fillable()
            orphan = self._orphans[tag].popleft()
            if not self._orphans[tag]:
                del self._orphans[tag]
            try:
                return await self.receive_probed(array, _probe_result(orphan, slot))
            except UCXMessageTruncatedError:
                raise
            except UCXError:
                continue  # its data was still with the sender, whose send has failed
        return await self.receive(self._worker, array, slot)

    def probe(self, slot: Slot, remove: bool) -> ProbeResult:
        owner, tag = slot
        self._worker.progress()
        if slot not in self._leftovers:
            probe = self._worker.tag_probe if owner is None else owner.tag_probe_own
            return _probe_result(probe(tag, remove=remove), slot)
        request = self._leftovers[slot][0].request
        if not request.completed:
            return ProbeResult(False)
        return ProbeResult(
            True, Tag(tag), request.length, self._take_leftover(slot) if remove else None, slot
        )

    async def receive_probed(self, array: Array, probed: ProbeResult) -> UCXRequest:
        await self._vacate(array)
        handle = probed.handle
        if handle is None or probed.slot is None:
            raise ValueError("the probe removed no message, or that has been received already")
        array.require_fillable()
        probed.handle = None
        if isinstance(handle, _Leftover):
            return await self._deliver(handle, array, probed.slot)
        return await self.receive(
            self._worker,
            array,
            probed.slot,
            lambda: self._worker.tag_recv_with_handle(array, handle),
        )

    def close(self, endpoint: UCXEndpoint) -> None:
        """Closes it, and drops its unread private messages, which would use up the budget."""
        unread = []
        while message := endpoint.tag_probe_own(0, 0, remove=True):
            unread.append(message)
        endpoint.close()
        for slot in list(self._leftovers):
            if slot[0] is endpoint:
                del self._leftovers[slot]
        for message in unread:
            assert message.sender_tag is not None and message.length is not None
            tag = message.sender_tag.value
            if _tags.is_private(tag):
                room = min(message.length, self._worker.max_message_size)
                self._worker.tag_recv_with_handle(numpy.empty(room, numpy.uint8), message)
            else:
                self._orphans.setdefault(tag, collections.deque()).append(message)
