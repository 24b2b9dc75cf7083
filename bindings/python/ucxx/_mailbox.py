"""Tagged receives that lose no message, and change no order, when their tasks are cancelled."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

from ucxx import _tags
from ucxx._driver import Driver
from ucxx._leftovers import ORPHANS, Leftover, Leftovers
from ucxx._leftovers import Slot as Slot
from ucxx._lib.arr import Array
from ucxx._lib.libucxx import (
    NOT_FRAMES,
    IncomingFrames,
    TagProbeResult,
    UCXEndpoint,
    UCXRequest,
    UCXWorker,
    allocate_bytes,
)
from ucxx.exceptions import (
    UCXBusyError,
    UCXIOError,
    UCXMessageTruncatedError,
    UCXNoMessageError,
    cut_short,
)
from ucxx.types import Tag

NO_HANDLE = "the probe removed no message, or that has been received already"


def _after_matching(slot: Slot) -> Hashable:
    """The key of receives that have their message, and so cannot be withdrawn like the others."""
    return (slot,)


@dataclasses.dataclass
class ProbeResult:
    matched: bool
    sender_tag: Tag | None = None
    length: int | None = None
    handle: TagProbeResult | Leftover | None = None
    slot: Slot | None = None

    def __bool__(self) -> bool:
        return self.matched


class Mailbox:
    """One for a worker, because a forced tag belongs to no endpoint."""

    def __init__(self, worker: UCXWorker, driver: Driver) -> None:
        self._worker = worker
        self._driver = driver
        self._holders: dict[Hashable, dict[UCXRequest, asyncio.Task[Any] | None]] = {}
        self._leftovers = Leftovers(worker)
        self._waiting = self._leftovers.by_slot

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

    def require_no_leftover(self, slot: Slot) -> None:
        """For a receive that takes its message straight from the library, past any leftover."""
        keys = slot, _after_matching(slot)
        if slot in self._waiting or any(map(self.is_being_put_back, keys)):
            raise UCXBusyError(
                "a cancelled receive has left, or may yet leave, a message on this tag; "
                "take that with a recv that is on no stream"
            )

    def _keep(self, leftover: Leftover, slot: Slot, source: UCXEndpoint | UCXWorker) -> None:
        is_closed = isinstance(source, UCXEndpoint) and not source.is_usable
        if not is_closed:
            self._leftovers.add(leftover, slot)
            self._recall_a_receive(slot)
            if slot[0] is None:
                leftover.when_arrived(lambda: self._recall_a_receive(slot))
        elif slot[0] is None:
            self._leftovers.add(leftover, (ORPHANS, slot[1]))

    def _recall_a_receive(self, slot: Slot) -> None:
        """A receive that is already waiting is withdrawn, and so looks at the leftovers again."""
        if self._leftovers.peek(slot) is not None:
            any(waiting.cancel() for waiting in list(self._holders.get(slot, ())))

    async def _deliver(
        self, leftover: Leftover, array: Array, slot: Slot, source: UCXEndpoint | UCXWorker
    ) -> bool:
        """False if the message has been lost with its sender."""
        request = leftover.request
        self.hold(_after_matching(slot), request)
        try:
            array.require_fillable()
            await self._driver.wait(request)
            array.require_order(request.order)
        except BaseException:
            self._keep(leftover, slot, source)
            raise
        finally:
            self.let_go(_after_matching(slot), request)
        if request.has_message():
            request.check_status()
            array.write(leftover.data, request.length)
            if request.length > array.nbytes:
                raise cut_short(request.length, array.nbytes)
        return request.has_message()

    async def receive(
        self,
        source: UCXEndpoint | UCXWorker,
        array: Array,
        slot: Slot,
        frames: IncomingFrames | None = None,
        probed: TagProbeResult | None = None,
    ) -> UCXRequest:
        """Returns the request that has filled the array. With `frames`, that is their head."""
        if (
            probed is None
            and self._holders
            and (self.is_being_put_back(slot) or self.is_being_put_back(_after_matching(slot)))
        ):
            await asyncio.sleep(0)
        while True:
            if probed is not None:
                request = self._worker.tag_recv_with_handle(array, probed)
            elif self._waiting and (leftover := self._leftovers.take(slot)) is not None:
                self._recall_a_receive(slot)  # for what has waited behind this one
                if await self._deliver(leftover, array, slot, source):
                    return leftover.request
                continue
            elif slot[0] is None:
                request = source.tag_recv(array, slot[1])
            else:
                request = slot[0].tag_recv_own(array, slot[1])
            if frames is not None:
                request.attachment = frames
                request.add_done_callback(frames.on_head)
            try:
                if not self._driver.spinner.settle(request):
                    await self._sleep_on(request, slot)
                is_early = self._waiting and probed is None and self._has_overtaken(request, slot)
                if request.is_misordered and not is_early:
                    array.require_order(request.order)
            except BaseException as cause:
                await self._put_back(request, array, slot, source, cause)
                raise
            if is_early:
                await self._put_back(request, array, slot, source, None)
                if frames is not None:
                    raise UCXNoMessageError  # the leftover keeps `frames`, so start anew
            elif not request.is_lost or not self._may_try_again(request, slot, source, probed):
                request.check_status()
                return request

    def _has_overtaken(self, request: UCXRequest, slot: Slot) -> bool:
        return slot[0] is None and not request.is_lost and self._leftovers.has_older(request, slot)

    @staticmethod
    def _may_try_again(
        request: UCXRequest,
        slot: Slot,
        source: UCXEndpoint | UCXWorker,
        probed: TagProbeResult | None,
    ) -> bool:
        """An endpoint's forced receive does not fail for the death of another endpoint's peer."""
        is_foreign = slot[0] is None and isinstance(source, UCXEndpoint) and source.alive
        return request.cancelled or (
            probed is None
            and (request.is_withdrawn or (is_foreign and request.has_lost_its_sender))
        )

    async def _sleep_on(self, request: UCXRequest, slot: Slot) -> None:
        self.hold(slot, request)
        try:
            self._recall_a_receive(slot)  # another thread may have put a message back by now
            await self._driver.sleep_on(request)
        finally:
            self.let_go(slot, request)

    async def _put_back(
        self,
        request: UCXRequest,
        array: Array,
        slot: Slot,
        source: UCXEndpoint | UCXWorker,
        cause: BaseException | None,
    ) -> None:
        """Keeps the request's message, if it has matched one, for the next receive on this tag."""
        if request.cancel():
            self._recall_a_receive(slot)
            return
        leftover = Leftover(request, array)
        self._keep(leftover, slot, source)
        if request.attachment is None:  # or the array is no caller's
            await self._driver.release(leftover.release_buffer, cause)

    async def receive_frames(
        self,
        endpoint: UCXEndpoint,
        slot: Slot,
        allocate: Callable[[int], Any],
        only_one: bool,
    ) -> list[Any]:
        while True:
            with contextlib.suppress(UCXNoMessageError):
                return await self._try_frames(endpoint, slot, allocate, only_one)

    async def _try_frames(
        self, endpoint: UCXEndpoint, slot: Slot, allocate: Callable[[int], Any], only_one: bool
    ) -> list[Any]:
        fresh = IncomingFrames(endpoint, slot[0] is not None, allocate)
        try:
            head = await self.receive(endpoint, fresh.head, slot, fresh)
        except UCXMessageTruncatedError:
            raise UCXMessageTruncatedError(NOT_FRAMES) from None
        frames: IncomingFrames = head.attachment or fresh
        head.attachment, frames.allocate = frames, allocate
        is_sound = False
        self.hold(_after_matching(slot), head)
        try:
            frames.on_head(head)
            frames.advance(False)
            if only_one and frames.count != 1:
                is_sound = True
                raise UCXIOError(
                    f"recv_obj got {frames.count} frames, which are kept for recv_multi"
                )
            while (request := frames.advance()) is not None:
                await self._driver.wait(request)
            is_sound = True
            return frames.take_frames()
        except BaseException as cause:
            if is_sound or not isinstance(cause, Exception):
                self._keep(Leftover(head, fresh.head), slot, endpoint)
            elif frames.endpoint.alive and not isinstance(cause, UCXNoMessageError):
                self.close(frames.endpoint, force=True)  # or the rest holds up its sender for ever
            await self._driver.release(frames.release_buffer, cause)
            raise
        finally:
            self.let_go(_after_matching(slot), head)

    async def receive_from_any(self, array: Array, tag: int) -> UCXRequest:
        while (orphan := self._leftovers.take((ORPHANS, tag))) is not None:
            if await self._deliver(orphan, array, (ORPHANS, tag), self._worker):
                return orphan.request
        return await self.receive(self._worker, array, (None, tag))

    def probe(self, slot: Slot, remove: bool) -> ProbeResult:
        owner, tag = slot
        self._worker.progress()
        if (leftover := self._leftovers.peek(slot)) is None:
            probe = self._worker.tag_probe if owner is None else owner.tag_probe_own
            found = probe(tag, remove=remove)
            handle = found if found.handle else None
            return ProbeResult(found.matched, found.sender_tag, found.length, handle, slot)
        if not leftover.request.completed:
            return ProbeResult(False)
        taken = self._leftovers.take(slot) if remove else None
        return ProbeResult(True, Tag(tag), (taken or leftover).request.length, taken, slot)

    async def receive_probed(self, array: Array, probed: ProbeResult) -> UCXRequest:
        handle, slot = probed.handle, probed.slot
        if handle is None or slot is None:
            raise ValueError(NO_HANDLE)
        array.require_fillable()
        probed.handle = None
        source = slot[0] or self._worker
        if not isinstance(handle, Leftover):
            return await self.receive(source, array, slot, probed=handle)
        await self._deliver(handle, array, slot, source)
        handle.request.check_status()
        return handle.request

    def _set_aside(self, message: TagProbeResult) -> Leftover:
        assert message.length is not None
        array = Array(allocate_bytes(min(message.length, self._worker.max_message_size)))
        return Leftover(self._worker.tag_recv_with_handle(array, message), array)

    def discard(self, endpoint: UCXEndpoint, slot: Slot) -> int:
        unwanted = self._leftovers.take_all(slot)
        while isinstance(message := self.probe(slot, True).handle, TagProbeResult):
            unwanted.append(self._set_aside(message))
        for leftover in unwanted:
            leftover.drain(endpoint, slot)
        return len(unwanted)

    def discard_orphans(self, tag: int | None) -> int:
        slots = [slot for slot in list(self._waiting) if slot[0] is ORPHANS]
        return sum(len(self._leftovers.take_all(slot)) for slot in slots if tag in (None, slot[1]))

    def close(self, endpoint: UCXEndpoint, force: bool) -> None:
        """Closing drops what is unread, so forced messages are first set aside for ucxx.recv."""
        self._leftovers.disown(endpoint)
        unread = list(iter(lambda: endpoint.tag_probe_own(0, 0, remove=True) or None, None))
        endpoint.close_when_delivered(force)
        for message in unread:
            assert message.sender_tag is not None
            leftover = self._set_aside(message)
            if not _tags.is_private(tag := message.sender_tag.value):
                self._leftovers.add(leftover, (ORPHANS, tag))
