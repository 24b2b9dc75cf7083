"""Who has waited long, for whom, and which of those waits go round in a circle."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ucx_doctor import words
from ucx_doctor.dump import Operation, Process, Worker
from ucx_doctor.job import Job, Peer

# Small tags are a program's own numbers, and two senders' tags can differ by mere chance.
USER_TAG_BITS = 0xFFFF
LEAST_RANKS = 3


@dataclass(eq=False)
class Wait:
    """A worker's old operations that are at one step, and wait for one peer."""

    process: Process
    worker: Worker
    operations: list[Operation]  # oldest first
    peer: Peer | None
    inference: str  # why that peer, if the operations do not name it
    candidates: list[Peer]  # those that it may be waiting for

    @property
    def oldest(self) -> Operation:
        return self.operations[0]

    @property
    def target(self) -> Process | None:
        return self.peer.process if self.peer else None

    def __str__(self) -> str:
        age = words.duration(self.oldest.age)
        text = f"{self.process.name} has waited {age} to {words.task(self.oldest)}"
        if self.peer is not None:
            link = {"send": "to", "receive": "from"}.get(self.oldest.kind.split(" ")[-1], "with")
            text += f" {link} {self.peer.name}" + (f", {self.inference}" if self.inference else "")
        others = len(self.operations) - 1
        return text + (f" (and {others:,} more like it)." if others else ".")


class _Ranks:
    """MPI puts the sender's rank in every tag. Such bits are fixed for each sender, and differ."""

    def __init__(self, job: Job) -> None:
        samples: dict[Process, int] = {}
        varying = USER_TAG_BITS
        for process, worker in job.workers:
            for event in worker.events:
                if (event.event, event.what) == ("send", "tag"):
                    varying |= samples.setdefault(process, event.tag or 0) ^ (event.tag or 0)
        first = next(iter(samples.values()), 0)
        self._bits = 0
        for tag in samples.values():
            self._bits |= (tag ^ first) & ~varying
        senders = {tag & self._bits: process for process, tag in samples.items()}
        self._senders = senders if len(senders) == len(samples) >= LEAST_RANKS else {}

    def sender(self, receive: Operation) -> Peer | None:
        process = self._senders.get((receive.tag or 0) & self._bits)
        is_wild = self._bits & ~(receive.mask or 0)
        return None if process is None or is_wild else Peer(process.name, process)


class _Senders:
    """A tagged receive names no peer, so its sender is inferred."""

    def __init__(self, job: Job, process: Process, worker: Worker) -> None:
        ends: list[tuple[int | None, str | None]] = []
        ends += [(endpoint.connection, endpoint.peer) for endpoint in worker.endpoints]
        ends += [(loss.connection, loss.peer) for loss in worker.lost]
        ends += [(event.connection, None) for event in worker.events if event.event == "disconnect"]
        peers = dict.fromkeys(job.peer(process, *end) for end in ends)
        self.peers = [peer for peer in peers if peer.process is not process]
        self._arrivals = [
            (tag, job.peer(process, connection))
            for tag, connection in {
                (event.tag or 0, event.connection)
                for event in worker.events
                if (event.event, event.what) == ("arrive", "tag")
            }
        ]
        self._by_mask: dict[int, dict[int, set[Peer]]] = {}

    def infer(self, receive: Operation, ranks: _Ranks) -> tuple[Peer | None, str]:
        mask = receive.mask or 0
        if mask not in self._by_mask:
            self._by_mask[mask] = {}
            for tag, peer in self._arrivals:
                self._by_mask[mask].setdefault(tag & mask, set()).add(peer)
        earlier = self._by_mask[mask].get((receive.tag or 0) & mask, set())
        if len(self.peers) == 1:
            return self.peers[0], "its only peer"
        if len(earlier) == 1 and earlier <= set(self.peers):
            return next(iter(earlier)), "which sent the earlier ones"
        if not earlier and (sender := ranks.sender(receive)) in self.peers:
            return sender, "whose rank seems to be in the tag"
        return None, ""


def long_waits(job: Job) -> Iterator[Wait]:
    ranks = _Ranks(job)
    for process, worker in job.workers:
        old = [operation for operation in worker.operations if operation.age >= job.patience]
        if not old:
            continue
        senders = _Senders(job, process, worker)
        waits: dict[object, Wait] = {}
        for operation in old:
            peer: Peer | None
            if operation.peer is not None:
                peer, inference = job.peer(process, operation.connection, operation.peer), ""
            elif operation.is_posted_receive:
                peer, inference = senders.infer(operation, ranks)
            else:
                peer, inference = None, ""
            wait = Wait(process, worker, [], peer, inference, [peer] if peer else senders.peers)
            key = (operation.kind, operation.step, peer)
            waits.setdefault(key, wait).operations.append(operation)
        yield from waits.values()


Graph = dict[Process, dict[Process, Wait]]


def _graph(waits: Iterable[Wait]) -> Graph:
    graph: Graph = {}
    for wait in waits:
        if wait.target is not None and wait.target is not wait.process:
            graph.setdefault(wait.process, {}).setdefault(wait.target, wait)
    return graph


def _take_cycles(graph: Graph) -> Iterator[list[Wait]]:
    """Leaves the graph without any."""
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            ring = error.args[1][::-1]  # it lists each awaited process before its waiter
            yield [graph[waiter][target] for waiter, target in zip(ring, ring[1:])]
            for process in ring[1:]:
                del graph[process]


def cycles(waits: Iterable[Wait]) -> list[list[Wait]]:
    """No process is in two of them."""
    return list(_take_cycles(_graph(waits)))


def depths(waits: Iterable[Wait]) -> dict[Process, int]:
    """How many waits lie between each process and one that waits for no other."""
    graph = _graph(waits)
    list(_take_cycles(graph))
    depth: dict[Process, int] = {}
    for process in graphlib.TopologicalSorter(graph).static_order():
        depth[process] = max((depth[target] + 1 for target in graph.get(process, ())), default=0)
    return depth
