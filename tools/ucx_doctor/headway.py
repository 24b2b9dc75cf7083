"""Whether a wait is on its way to an end, whatever other traffic passes it.

A message that waits for its receiver stands in a line. The line moves when the receiver takes a
message that came earlier, or one that has waited about as long. A heartbeat does neither.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator

from ucx_doctor.dump import Ending, Message, Process, Worker
from ucx_doctor.job import Job, Peer

SAME_MOMENT = 0.02  # seconds; ages are good to a tick of the kernel's clock
# A receiver may pick from its backlog in any order. What it takes counts as part of the backlog if
# it has waited at least this share as long as the message in question.
BACKLOG_SHARE = 0.25
# A receiver that is slow is given this many times the longest of its last few turns.
PACE_FACTOR = 2
PACE_SAMPLES = 8
LEAST_BULK_BYTES = 64 << 10  # no heartbeat is this long


def _recorded_endings(worker: Worker) -> Iterator[Ending]:
    """Sends that had to wait. Those that left at once have no such events."""
    starts = {event.number: event.time for event in worker.events if event.event == "start"}
    for end in worker.events:
        if end.event != "end" or (end.what or "").endswith("receive"):
            continue
        age = worker.time - starts.get(end.number, worker.events[0].time)
        if end.number not in starts:
            later = (op for op in worker.operations if (op.number or 0) > (end.number or 0))
            age = max(age, next((operation.age for operation in later), 0))
        ago = worker.time - end.time
        yield Ending(end.connection, True, True, age, waited=age - ago, ago=ago)


def _transfers(worker: Worker) -> Iterator[Ending]:
    """A receiver that is busy with a long message is working, as is one that has just ended it."""
    for each in worker.operations:
        if each.is_transferring and each.moving is not False:
            is_outgoing = not each.kind.endswith("receive")
            yield Ending(each.connection, is_outgoing, True, each.age, waited=each.age)


def _longest_turn(endings: list[Ending]) -> float:
    """`endings` are oldest first. A turn begins when the one before it ends, or with its send."""
    before = [float("inf"), *(each.ago for each in endings)]
    turns = [min(each.waited, start - each.ago) for start, each in zip(before, endings)]
    return max(turns[-PACE_SAMPLES:], default=0)


class Headway:
    def __init__(self, job: Job) -> None:
        self._patience = job.patience
        self._recorded: dict[Peer, list[Ending]] = collections.defaultdict(list)
        self._seen: dict[Peer, list[Ending]] = collections.defaultdict(list)
        self._bulky: set[int | None] = set()
        for process, worker in job.workers:
            for lines, endings in (
                (self._recorded, _recorded_endings(worker)),
                (self._seen, [*worker.ended, *_transfers(worker)]),
            ):
                for each in endings:
                    own = Peer(process.name, process)
                    receiver = job.peer(process, each.connection) if each.is_outgoing else own
                    lines[receiver].append(each)
            self._bulky |= {
                event.connection
                for event in worker.events
                if event.event in ("send", "arrive")
                and event.size >= LEAST_BULK_BYTES
                and worker.time - event.time < job.patience
            }
        for recorded in self._recorded.values():
            recorded.sort(key=lambda each: -each.ago)

    def line_moves(self, receiver: Peer, age: float, sender_waits: bool = True) -> bool:
        """For something that has waited `age` seconds for this receiver."""

        def is_in_line(each: Ending) -> bool:
            is_alike = each.sender_waited or not sender_waits
            return each.age >= age - SAME_MOMENT or (
                is_alike and each.waited >= age * BACKLOG_SHARE
            )

        if self._patience == 0:
            return False
        if any(map(is_in_line, self._seen[receiver])):
            return True
        line = list(filter(is_in_line, self._recorded[receiver]))
        limit = max(self._patience, PACE_FACTOR * _longest_turn(line))
        return bool(line) and min(age, line[-1].ago) < limit

    def carries_work(self, connection: int | None) -> bool:
        """Its ends are exchanging more than a heartbeat, so a message may only be early."""
        return connection in self._bulky


def has_other_senders(receiver: Process | None, connection: int | None) -> bool:
    return any(
        message.sender_waits and message.connection != connection
        for worker in (receiver.workers if receiver else [])
        for message in [*worker.unmatched, *worker.unfetched]
    )


def is_unwanted(worker: Worker, backlog: list[Message]) -> bool:
    """Whether the worker has shown no use for messages like the oldest of one sender's backlog."""
    message = backlog[0]
    arrivals = [
        event
        for event in worker.events
        if (event.event, event.what, event.connection) == ("arrive", "tag", message.connection)
    ]
    unread = collections.Counter(
        each.tag for each in worker.unmatched if each.connection == message.connection
    )
    same = [index for index, event in enumerate(arrivals) if event.tag == message.tag]
    if not same:
        return worker.moving is not None  # the recorder has forgotten, so it takes two looks
    if len(same) > unread[message.tag]:
        return False
    # A queue of jobs may have a tag for each job. A tag that comes again is not one of those.
    recurring = {event.tag for event in arrivals[same[0] :]}
    earlier = [event for event in arrivals[: same[0]] if event.tag not in recurring]
    return not (len(backlog) > 1 and earlier and earlier[-1].size == message.size)
