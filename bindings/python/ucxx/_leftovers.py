"""Messages that were matched but not delivered, which wait for a later receive."""

import bisect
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
    """They count against the worker's budget for unexpected messages."""

    def __init__(self, worker: UCXWorker) -> None:
        self._worker = worker
        self.by_slot: dict[Slot, list[Leftover]] = {}

    def add(self, leftover: Leftover, slot: Slot) -> None:
        leftover.charge = BudgetCharge(self._worker, leftover.measure())
        bisect.insort(
            self.by_slot.setdefault(slot, []), leftover, key=lambda item: item.request.number
        )
        leftover.request.add_done_callback(lambda _: self._count_again(leftover))

    def _count_again(self, leftover: Leftover) -> None:
        if not leftover.request.has_message():
            leftover.data = Array(b"")
        if leftover.charge is not None:
            leftover.charge = BudgetCharge(self._worker, leftover.measure())

    def take(self, slot: Slot) -> Leftover:
        leftover = self.by_slot[slot].pop(0)
        if not self.by_slot[slot]:
            del self.by_slot[slot]
        leftover.charge = None
        return leftover

    def disown(self, endpoint: UCXEndpoint) -> None:
        """For one that is about to close: no other endpoint may get its messages."""
        for slot in [slot for slot in self.by_slot if slot[0] is endpoint or slot[0] is None]:
            for leftover in self.by_slot.pop(slot, ()):
                if slot[0] is None:
                    is_orphan = leftover.request.sender == endpoint.handle
                    self.add(leftover, (ORPHANS, slot[1]) if is_orphan else slot)
                else:
                    leftover.charge = None
