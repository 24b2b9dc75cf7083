"""The inputs taken together: who is at the far end of each connection, and who is active."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Iterable

from ucx_doctor import tags
from ucx_doctor.dump import Process, Worker

# On a crowded host, even a worker that is progressed may be without a CPU for a while.
LEAST_NEGLECT_SECONDS = 2.0
# Messages of one tag that come at least this many seconds apart have a rhythm, which may be slower
# than the wait. It has stopped once the next is late by half. One gap alone may be chance, so it is
# believed only up to a limit.
LEAST_PERIOD_SECONDS = 1.0
LATENESS = 1.5
LONGEST_UNPROVEN_PERIOD_SECONDS = 10.0
SOCKET_ADDRESS = re.compile(r"([\d.]+|\[.*\]):\d+")


@dataclasses.dataclass(frozen=True)
class Peer:
    name: str
    process: Process | None = None  # if it is among the inputs

    @property
    def is_anonymous(self) -> bool:
        """A socket address does not tell which process it is."""
        return SOCKET_ADDRESS.fullmatch(self.name) is not None


DEPARTED = Peer("a peer that has disconnected")


def _merged(dumps: list[Process]) -> Process:
    """Of several dumps of one process, the latest that shows each worker."""
    dumps = sorted(dumps, key=lambda dump: dump.time)
    workers: dict[str, Worker] = {}
    for dump in dumps:
        for worker in dump.workers:
            if not worker.busy or worker.id not in workers:
                workers[worker.id] = worker
    reports = [dump.cause for dump in dumps if dump.is_from_watchdog]
    cause = reports[-1] if reports else dumps[-1].cause
    return dataclasses.replace(dumps[-1], cause=cause, workers=list(workers.values()))


def _keeps_rhythm(worker: Worker) -> bool:
    series = collections.defaultdict(list)
    for event in worker.events:
        if event.event in ("send", "arrive", "end"):
            series[event.event, event.connection, event.tag].append(event.time)
    for times in series.values():
        gaps = [b - a for a, b in zip(times, times[1:]) if b - a >= LEAST_PERIOD_SECONDS]
        period = min([LONGEST_UNPROVEN_PERIOD_SECONDS, *gaps][-2:])
        if gaps and worker.time - times[-1] < LATENESS * period:
            return True
    return False


class Job:
    def __init__(self, dumps: Iterable[Process], patience: float) -> None:
        by_name = collections.defaultdict(list)
        for dump in dumps:
            by_name[dump.name].append(dump)
        self.processes = [_merged(same) for same in by_name.values()]
        self.workers = [(each, worker) for each in self.processes for worker in each.workers]
        # A watchdog with a shorter timeout has already judged its wait too long.
        timed_out = [
            max(worker.wait_ages) / 2
            for process, worker in self.workers
            if process.is_from_watchdog and worker.wait_ages
        ]
        self.patience = min([patience, *timed_out])
        names = tags.pooled(worker.tag_names for _, worker in self.workers)
        for _, worker in self.workers:
            worker.label_tags(names)

        self._named = collections.defaultdict(list)
        for process in self.processes:
            self._named[process.short_name()].append(process)
        self._ends: dict[int, list[Process]] = collections.defaultdict(list)
        self._far_names: dict[tuple[Process, int | None], str] = {}
        self._loopbacks: set[int | None] = set()
        for process, worker in self.workers:
            ends = [(each.connection, each.peer) for each in worker.endpoints]
            ends += [(each.connection, each.peer) for each in worker.unaccepted]
            held = dict(ends)
            ends += [
                (loss.connection, loss.peer) for loss in worker.lost if loss.connection not in held
            ]
            self._loopbacks |= {e.connection for e in worker.endpoints if e.transport == "self"}
            for connection, name in ends:
                if connection:
                    self._ends[connection].append(process)
                    self._far_names[process, connection] = name
        self.neglected = {w for process, w in self.workers if self._is_neglected(process, w)}
        self._active = {process for process, worker in self.workers if self._is_moving(worker)}

    def peer(self, process: Process, connection: int | None, name: str | None = None) -> Peer:
        """The connection decides, since a name may be a socket address, or cut short."""
        name = name or self._far_names.get((process, connection), DEPARTED.name)
        ends = list(self._ends.get(connection or 0, []))
        if process in ends and connection not in self._loopbacks:
            ends.remove(process)
        found = ends or self._named.get(name, [])
        return Peer(found[0].name, found[0]) if len(found) == 1 else Peer(name)

    def is_connected(self, process: Process, peer: Peer) -> bool:
        return any(
            each.state == "open" and self.peer(process, each.connection, each.peer) == peer
            for worker in process.workers
            for each in worker.endpoints
        )

    def _is_moving(self, worker: Worker) -> bool:
        if worker.serves_groups:
            # Ranks that stall ask each other why, by active messages.
            times = [event.time for event in worker.events if event.what == "tag"]
            return bool(worker.moving) or any(worker.time - t < self.patience for t in times[-1:])
        if self.patience > 0 and worker not in self.neglected and _keeps_rhythm(worker):
            return True
        if worker.moving is not None:
            return worker.moving
        ages = [max(0, worker.time - event.time) for event in worker.events[-1:]]
        ages += [operation.age for operation in worker.operations[-1:]]
        return any(age < self.patience for age in ages) and worker not in self.neglected

    def _is_neglected(self, process: Process, worker: Worker) -> bool:
        if worker.serves_groups:
            return False  # it has a thread of its own
        limit = max(self.patience, LEAST_NEGLECT_SECONDS)
        if process.is_from_watchdog and worker.operations:
            is_reported = f"worker {worker.name} has pending operations" in process.cause
            limit = 0 if is_reported else min(limit, worker.operations[0].age / 2)
        return worker.busy or (worker.since_progress > limit and not worker.asleep)

    def is_active(self, process: Process | None) -> bool:
        """It has lately sent or received something, so its waits may yet end."""
        return process in self._active

    def are_quiet(self, *processes: Process | None) -> bool:
        return self._active.isdisjoint(processes)
