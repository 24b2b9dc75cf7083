"""Calls on groups that cannot end: who is missing from them, and what those ranks do instead."""

from __future__ import annotations

import collections
import graphlib
from collections.abc import Iterator
from dataclasses import dataclass

from ucx_doctor import words
from ucx_doctor.dump import Process, Worker
from ucx_doctor.groups import MEMBER_HOST_BYTES, Call, Group
from ucx_doctor.job import Job
from ucx_doctor.verdicts import Verdict
from ucx_doctor.words import duration


@dataclass(eq=False)
class Seat:
    """A rank whose dump we have."""

    process: Process
    worker: Worker
    group: Group

    def __str__(self) -> str:
        return f"rank {self.group.rank} ({self.process.name})"


@dataclass(eq=False)
class Stall:
    """A stuck call: one rank's, or a collective with all the ranks that wait in it."""

    waiters: list[tuple[Seat, Call]]  # the longest wait first
    missing: list[int]


def _ranks(ranks: list[int]) -> str:
    return f"rank{'' if len(ranks) == 1 else 's'} {words.listed(list(map(str, ranks)))}"


class Roll:
    """Every group of the job, put together from its ranks' views."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.seats: dict[int, dict[int, Seat]] = collections.defaultdict(dict)
        for process, worker in job.workers:
            for group in worker.groups:
                self.seats[group.id][group.rank] = Seat(process, worker, group)
        self._named = {each.short_name(MEMBER_HOST_BYTES): each for each in job.processes}
        self.stalls = [stall for seats in self.seats.values() for stall in self._stalls(seats)]

    def _is_stuck(self, seat: Seat, call: Call) -> bool:
        if seat.group.fault is not None and call.kind != "shrink":
            return seat.group.has_timed_out  # any other fault is about to end the call
        # A receive that waits beside other work is how servers idle.
        is_idle = call.kind in ("receive", "signal") and self.job.is_active(seat.process)
        # A collective goes in pieces, but any other call ages while one long transfer lasts.
        seats = self.seats[seat.group.id]
        ends = [seat, *(seats[rank] for rank in call.awaits if rank in seats)]
        is_long = call.number is None and any(end.worker.is_transferring for end in ends)
        return call.age >= self.job.patience and not is_idle and not is_long

    def _stalls(self, seats: dict[int, Seat]) -> Iterator[Stall]:
        collectives = collections.defaultdict(list)
        for seat in seats.values():
            for call in seat.group.waits:
                if call.number is not None:
                    collectives[call.number].append((seat, call))
                elif self._is_stuck(seat, call):
                    yield Stall([(seat, call)], call.awaits)
        for number, waiters in sorted(collectives.items()):
            if any(self._is_stuck(*waiter) for waiter in waiters):
                late = {rank for rank, seat in seats.items() if not seat.group.has_reached(number)}
                # A rank with no dump is blamed only on the word of one that has.
                named = {rank for seat, call in waiters for rank in call.awaits + seat.group.blamed}
                waiters.sort(key=lambda waiter: -waiter[1].age)
                yield Stall(waiters, sorted(late | (named - seats.keys())))

    def process_name(self, group: Group, rank: int) -> str:
        seat = self.seats[group.id].get(rank)
        name = group.names.get(rank) or "its process is unknown"
        process = seat.process if seat else self._named.get(name)
        return process.name if process else name

    def activity(self, group: Group, rank: int) -> str:
        """Completes "Rank 2 ..."."""
        seats = self.seats[group.id]
        if rank in seats:
            return _activity(seats[rank])
        gone = {seat.group.gone.get(rank) for seat in seats.values()}
        if gone & {"left", "dead"}:
            return "has left the group" if "left" in gone else "is dead, or cut off"
        process = self._named.get(group.names.get(rank, ""))
        if process is None:
            return "is not among the inputs; give its process id or its dump too"
        if process.silence is not None:
            return "is stopped" if process.silence.is_stopped else "does not answer"
        if any(worker.busy for worker in process.workers):
            return "is held inside a library call or a callback"
        return "does not have the group: it has not joined yet, or has left"


def _activity(seat: Seat) -> str:
    group = seat.group
    others = [each for worker in seat.process.workers for each in worker.groups]
    waits = [(each, call) for each in [group, *others] for call in each.waits]
    if waits:
        where, call = max(waits, key=lambda wait: wait[0].is_blocked_by(wait[1]))
        verb = "waits in" if where.is_blocked_by(call) else "has started, and does not wait for,"
        elsewhere = f", as rank {where.rank} of {where} ({words.counted(where.size, 'rank')})"
        return f"{verb} {call}{'' if where is group else elsewhere}"
    last = "".join(f"; its last was call {r.number}, {r.text}" for r in group.recent[-1:])
    return f"is busy outside the group{last}"


def _describe(roll: Roll, stall: Stall) -> Verdict:
    seat, call = stall.waiters[0]
    group = seat.group
    waiting = sorted(each.group.rank for each, _ in stall.waiters)
    verb = "has" if len(waiting) == 1 else "have"
    waited = f"{_ranks(waiting).capitalize()} {verb} waited up to {duration(call.age)}"
    names = [roll.process_name(group, rank) for rank in stall.missing]
    details = words.shortened(
        [f"Rank {r} ({name}) {roll.activity(group, r)}." for r, name in zip(stall.missing, names)]
    )
    if call.number is not None and stall.missing:
        kind, verb = "missing_ranks", "is" if len(stall.missing) == 1 else "are"
        summary = f"{_ranks(stall.missing).capitalize()} {verb} missing from {call}, of {group}."
        details.append(f"{waited} in it.")
    else:
        kind, summary = "stuck_call", f"{waited} in {call}, of {group}."
    if call.kind == "receive":
        tags = {group.message_tag(tag) for tag in seat.worker.group_tags} - {None}
        if tags:
            listed = words.listed(sorted(map(str, tags)))
            details.append(f"Rank {group.rank} holds unreceived messages, with tag {listed}.")
    names += [each.process.name for each, _ in stall.waiters]
    return Verdict(kind, True, list(dict.fromkeys(names)), summary, details)


def _deadlocks(roll: Roll) -> Iterator[Verdict]:
    """Only a rank that is blocked can be part of one. No process is in two."""
    graph: dict[Process, dict[Process, str]] = collections.defaultdict(dict)
    for stall in roll.stalls:
        for seat, call in stall.waiters:
            seats = roll.seats[seat.group.id]
            for far in (seats[rank] for rank in stall.missing if rank in seats):
                if seat.group.is_blocked_by(call) and far.process is not seat.process:
                    line = f"In {seat.group}, {seat} waits in {call}, for {far}."
                    graph[seat.process].setdefault(far.process, line)
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            ring = error.args[1][::-1]  # it lists each awaited process before its waiter
        names = [process.name for process in ring[1:]]
        lines = [graph[waiter][awaited] for waiter, awaited in zip(ring, ring[1:])]
        summary = f"{words.listed(names)} wait for each other in calls on groups."
        yield Verdict("group_deadlock", True, names, summary, words.shortened(lines))
        for process in ring[1:]:
            del graph[process]


def _faults(roll: Roll) -> Iterator[Verdict]:
    """A program that has had the error may well go on, so only pending calls make it a hang."""
    for seats in roll.seats.values():
        broken = [seat for seat in seats.values() if seat.group.fault is not None]
        if broken:
            group = broken[0].group
            names = [roll.process_name(group, rank) for rank in group.blamed]
            names += [seat.process.name for seat in broken]
            yield Verdict(
                "broken_group",
                any(call.kind != "shrink" for seat in broken for call in seat.group.waits),
                list(dict.fromkeys(names)),
                f"{str(group).capitalize()} is broken: {group.fault}.",
            )


def diagnose(job: Job) -> list[Verdict]:
    roll = Roll(job)
    stalled = {seat.process.name for stall in roll.stalls for seat, _ in stall.waiters}
    stalls = [_describe(roll, stall) for stall in roll.stalls]
    # A rank that is missing, and waits for nobody, is the likeliest cause.
    stalls.sort(key=lambda verdict: verdict.processes[0] in stalled)
    return [*_deadlocks(roll), *stalls, *_faults(roll)]
