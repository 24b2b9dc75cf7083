"""The long waits and old messages. Each check takes those that it accounts for."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable

from ucx_doctor import waits
from ucx_doctor.dump import Message, Process, Worker
from ucx_doctor.job import Job, Peer
from ucx_doctor.waits import Wait


class Ledger:
    def __init__(self, job: Job) -> None:
        self.job = job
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

    def is_stuck(self, wait: Wait) -> bool:
        involved = [wait.process, *(peer.process for peer in wait.candidates)]
        return not any(map(self.job.is_active, involved))

    def waits_in_turn(self, process: Process | None, waiter: Process | None) -> list[str]:
        further = [] if process is None else self.waits_of[process]
        return [f"In turn, {wait}" for wait in further if wait.target not in (None, waiter)][:1]
