"""The long waits and old messages. Each check takes those that it accounts for."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable

from ucx_doctor import headway, waits
from ucx_doctor.dump import Message, Process, Worker
from ucx_doctor.job import Job, Peer
from ucx_doctor.waits import Wait


class Ledger:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.headway = headway.Headway(job)
        self.all_waits = list(waits.long_waits(job))
        self.open_waits = dict.fromkeys(self.all_waits)
        self.waits_of = collections.defaultdict(list)
        self.waits_for = collections.defaultdict(list)
        for wait in self.all_waits:
            self.waits_of[wait.process].append(wait)
            for peer in wait.candidates:
                self.waits_for[peer].append(wait)
        self.mistaken: set[Wait] = set()  # receives whose sender has sent another tag
        self.depth = waits.depths(self.all_waits)
        self.unread = self._old_messages()

    def _old_messages(self) -> dict[tuple[Process, Worker, Peer], list[Message]]:
        unread = collections.defaultdict(list)
        for process, worker in self.job.workers:
            for message in worker.unmatched:
                if message.age >= self.job.patience:
                    sender = self.job.peer(process, message.connection)
                    unread[process, worker, sender].append(message)
        return dict(unread)

    def take(self, chosen: Iterable[Wait]) -> list[Wait]:
        taken = [wait for wait in chosen if wait in self.open_waits]
        for wait in taken:
            del self.open_waits[wait]
        return taken

    def take_if(self, is_chosen: Callable[[Wait], bool]) -> list[Wait]:
        chosen = self.take(list(filter(is_chosen, self.open_waits)))
        return sorted(chosen, key=lambda wait: (self.depth.get(wait.process, 0), -wait.oldest.age))

    def is_quiet(self, wait: Wait) -> bool:
        return self.job.are_quiet(wait.process, *(peer.process for peer in wait.candidates))

    def is_served(self, wait: Wait) -> bool:
        """It is moving, or what is ahead of it is."""
        operation = wait.oldest
        far_ends = (
            each
            for worker in (wait.target.workers if wait.target else [])
            for each in worker.endpoints
            if each.connection == operation.connection
        )
        return (
            bool(operation.moving)
            or (operation.kind == "stream send" and any(each.being_read for each in far_ends))
            or (wait.peer is not None and self.headway.line_moves(wait.peer, operation.age))
        )

    def _would_show_headway(self, wait: Wait) -> bool:
        operation = wait.oldest
        if operation.step == "connecting":
            return True
        if not (operation.is_announced_send or operation.awaits_fetch):
            # Credit and room come back in batches, so only two looks at the receiver can tell.
            far = wait.target.workers if wait.target else []
            return operation.moving is False and any(each.moving is not None for each in far)
        # The recorder has this worker's earlier sends, but not those of the receiver's other peers.
        return operation.moving is False or (
            bool(wait.worker.events)
            and not headway.has_other_senders(wait.target, operation.connection)
        )

    def is_stuck(self, wait: Wait) -> bool:
        """A receive that waits beside traffic is never stuck, since that is how servers idle."""
        if wait.oldest.is_posted_receive or wait.oldest.kind == "stream receive":
            return self.is_quiet(wait)
        return not self.is_served(wait) and (
            self.is_quiet(wait)
            or (
                self._would_show_headway(wait)
                and not self.headway.carries_work(wait.oldest.connection)
            )
        )

    def is_left_waiting(
        self, process: Process, worker: Worker, message: Message, sends: list[Wait]
    ) -> bool:
        """As is_stuck, for a message at its receiver. `sends` are from the sender's dump."""
        if self.headway.line_moves(Peer(process.name, process), message.age, message.sender_waits):
            return False
        sender = self.job.peer(process, message.connection).process
        if self.job.are_quiet(process, sender):
            return True
        if self.headway.carries_work(message.connection):
            return False
        return (
            not message.sender_waits or worker.moving is not None or any(map(self.is_stuck, sends))
        )

    def waits_in_turn(self, process: Process | None, waiter: Process | None) -> list[str]:
        further = [] if process is None else self.waits_of[process]
        return [f"In turn, {wait}" for wait in further if wait.target not in (None, waiter)][:1]
