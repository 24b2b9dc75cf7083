"""Messages that were matched but not delivered, which wait for a later receive."""

import bisect
import threading
from collections.abc import Callable
from typing import Any

from ucxx._lib.arr import Array
from ucxx._lib.libucxx import BudgetCharge, IncomingFrames, UCXEndpoint, UCXRequest, UCXWorker

# What a receive matches: the endpoint whose messages it takes, or None for any, and the tag.
Slot = tuple[UCXEndpoint | None, int]

# In place of an endpoint, for the forced messages that closed ones left unread.
ORPHANS: Any = object()


class Leftover:
    """It may still be arriving."""

    def __init__(self, request: UCXRequest, array: Array) -> None:
        self.request = request
        self.data = array
        self.charge: BudgetCharge | None = None

    def release_buffer(self) -> bool:
        """Moves the message out of the caller's array. See UCXRequest's."""
        is_released = self.request.release_buffer(self.data)
        if is_released:
            self.data = self.request.own_buffer or Array(b"")
        return is_released

    def awaited(self) -> UCXRequest | None:
        """The request that its reader would have to wait for, if any."""
        frames: IncomingFrames | None = self.request.attachment
        if not self.request.completed:
            return self.request
        return None if frames is None or self.request.is_lost else frames.awaited()

    def when_arrived(self, callback: Callable[[], None]) -> None:
        if (request := self.awaited()) is None:
            callback()
        else:
            request.add_done_callback(lambda _: self.when_arrived(callback))

    def measure(self) -> int:
        frames = self.request.attachment
        own = self.request.length if self.request.completed else self.data.nbytes
        return own if frames is None else max(own, frames.nbytes)

    def drain(self, endpoint: UCXEndpoint, slot: Slot) -> None:
        """If it is the head of several frames, has those received and dropped too."""

        def on_arrival(request: UCXRequest) -> None:
            frames = request.attachment or IncomingFrames(endpoint, slot[0] is not None)
            frames.head.write(self.data, request.length)
            frames.drain(request)

        self.request.add_done_callback(on_arrival)


class Leftovers:
    """They count against the worker's budget for unexpected messages. Any thread may call."""

    def __init__(self, worker: UCXWorker) -> None:
        self._worker = worker
        self._lock = threading.RLock()
        self.by_slot: dict[Slot, list[Leftover]] = {}

    def _insert(self, leftover: Leftover, slot: Slot) -> None:
        with self._lock:
            line = self.by_slot.setdefault(slot, [])
            bisect.insort(line, leftover, key=lambda item: item.request.number)

    def add(self, leftover: Leftover, slot: Slot) -> None:
        leftover.charge = BudgetCharge(self._worker, leftover.measure())
        self._insert(leftover, slot)
        leftover.request.add_done_callback(lambda _: self._count_again(leftover))

    def _count_again(self, leftover: Leftover) -> None:
        if not leftover.request.has_message():
            leftover.data = Array(b"")
        if leftover.charge is not None:
            leftover.charge = BudgetCharge(self._worker, leftover.measure())

    def _remove(self, leftover: Leftover, slot: Slot) -> bool:
        with self._lock:
            is_here = leftover in self.by_slot.get(slot, ())
            if is_here:
                self.by_slot[slot].remove(leftover)
                if not self.by_slot[slot]:
                    del self.by_slot[slot]
        return is_here

    def peek(self, slot: Slot) -> Leftover | None:
        """The next to deliver. On a forced tag, a slow sender holds up only its own messages."""
        slow_senders = set()
        for leftover in list(self.by_slot.get(slot, ())):
            if slot[0] is not None:
                return leftover
            if leftover.awaited() is not None:
                slow_senders.add(leftover.request.sender)
            elif leftover.request.sender not in slow_senders:
                return leftover
        return None

    def has_older(self, request: UCXRequest, slot: Slot) -> bool:
        """Whether a message that the same sender sent earlier is still waiting."""
        return any(
            each.request.number < request.number and each.request.sender == request.sender
            for each in list(self.by_slot.get(slot, ()))
        )

    def take(self, slot: Slot) -> Leftover | None:
        while (leftover := self.peek(slot)) is not None:
            if self._remove(leftover, slot):
                leftover.charge = None
                break
        return leftover

    def take_all(self, slot: Slot) -> list[Leftover]:
        with self._lock:
            leftovers = self.by_slot.pop(slot, [])
        for leftover in leftovers:
            leftover.charge = None
        return leftovers

    def disown(self, endpoint: UCXEndpoint) -> None:
        """For one that is about to close: no other endpoint may get its messages."""
        for slot in list(self.by_slot):
            if slot[0] is endpoint:
                self.take_all(slot)
            for leftover in list(self.by_slot.get(slot, ())) if slot[0] is None else ():
                if leftover.request.sender == endpoint.handle and self._remove(leftover, slot):
                    self._insert(leftover, (ORPHANS, slot[1]))
