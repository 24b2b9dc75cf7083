"""The flight recorders as one timeline, in the JSON of Chrome's Trace Event Format."""

from __future__ import annotations

import collections
from collections.abc import Iterator

from ucx_doctor import words
from ucx_doctor.dump import Event, Operation, Worker
from ucx_doctor.groups import Group
from ucx_doctor.job import Job
from ucx_doctor.members import Json

MICROSECONDS = 1e6
WIDTH = 0.1  # microseconds: an event is an instant, but an arrow needs a slice to hold on to


def _arrivals(workers: list[Worker]) -> dict[Event, Event]:
    """For each send, its arrival. Both directions of a connection count from the same start."""
    arrived = collections.defaultdict(list)
    for worker in workers:
        for event in worker.events:
            if event.event == "arrive":
                arrived[event.connection, event.number, event.tag].append((worker, event))
    arrivals = {}
    for worker in workers:
        ends = collections.Counter(endpoint.connection for endpoint in worker.endpoints)
        ends.update(each.connection for each in worker.endpoints if each.transport == "self")
        for send in (event for event in worker.events if event.event == "send"):
            matches = arrived.get((send.connection, send.number, send.tag), [])
            for index, (receiver, _) in enumerate(matches):
                if receiver is not worker or ends[send.connection] > 1:
                    arrivals[send] = matches.pop(index)[1]
                    break
    return arrivals


def _times(workers: list[Worker], arrivals: dict[Event, Event], start: float) -> dict[Event, float]:
    """Stamps are often late or equal, so an event moves back until it precedes its effects."""
    times: dict[Event, float] = {}
    tracks = collections.deque((list(worker.events), float("inf")) for worker in workers)
    blocked = 0
    while tracks:
        events, limit = tracks.popleft()
        blocked += 1
        while events:
            event = events[-1]
            arrival = arrivals.get(event)
            if arrival in times:
                limit = min(limit, times[arrival])
            elif arrival is not None and blocked <= len(tracks) + 1:  # else the dumps disagree
                tracks.append((events, limit))
                break
            limit = min(limit - 2 * WIDTH, (event.time - start) * MICROSECONDS)
            times[events.pop()] = limit
            blocked = 0
    earliest = min([0, *times.values()])
    return {event: round(time - earliest, 3) for event, time in times.items()}


def _title(*parts: str | None, of: Event | Operation) -> str:
    tag = None if of.tag is None else of.label.cell
    return words.printable(" ".join(filter(None, [*parts, tag])))


def _calls(group: Group, now: float, start: float) -> Iterator[tuple[str, float, float, Json]]:
    """Collectives that were not timed cannot be placed, so one slice at the end lists them."""
    place = {"group": str(group), "rank": group.rank}
    pending = {call.number for call in group.pending}
    starts = {each.number: (each.time - start) * MICROSECONDS for each in group.recent if each.time}
    for each in group.recent:
        if each.time and each.number not in pending:
            end = starts[each.number] + max(each.duration * MICROSECONDS, WIDTH)
            yield words.printable(each.text), starts[each.number], end, place | each.source
    if untimed := {str(each.number): each.text for each in group.recent if not each.time}:
        yield "recent collectives", now, now + WIDTH, place | untimed
    for call in group.pending:
        begin = max(0, now - call.age * MICROSECONDS)
        details = place | {"number": call.number, "awaits": call.awaits}
        begin = begin if call.number is None else starts.get(call.number, begin)
        yield words.printable(f"pending {call.text}"), begin, max(begin, now), details


def _spans(worker: Worker, times: dict[Event, float], start: float) -> Iterator[Json]:
    """Operations overlap, so they are asynchronous slices. Pending ones last until the dump."""
    starts = {event.number: event for event in worker.events if event.event == "start"}
    now = max([(worker.time - start) * MICROSECONDS, *(times[e] for e in worker.events[-1:])])
    spans = [
        (_title(end.what, of=end), times[starts[end.number]], times[end], end.source)
        for end in worker.events
        if end.event == "end" and end.number in starts
    ]
    for each in worker.operations:
        event = starts.get(each.number)
        begin = times[event] if event else max(0, now - each.age * MICROSECONDS)
        details = {"step": each.step, "peer": each.peer, "size": each.size}
        spans.append((_title("pending", each.kind, of=each), begin, now, details))
    for group in worker.groups:
        spans += _calls(group, (worker.time - start) * MICROSECONDS, start)
    for number, (name, begin, end, details) in enumerate(spans):
        common = {"cat": "operation", "name": name, "id": f"{worker.id}.{number}"}
        yield common | {"ph": "b", "ts": begin, "args": details}
        yield common | {"ph": "e", "ts": end}


def _track(
    worker: Worker, times: dict[Event, float], flows: dict[Event, int], start: float
) -> Iterator[Json]:
    yield {"ph": "M", "name": "thread_name", "args": {"name": words.printable(worker.name)}}
    for event in worker.events:
        name = _title(event.event, event.what, of=event)
        yield {"ph": "X", "name": name, "ts": times[event], "dur": WIDTH, "args": event.source}
        if event in flows:
            end = {"ph": "s"} if event.event == "send" else {"ph": "f", "bp": "e"}
            yield end | {
                "cat": "message",
                "name": "message",
                "id": flows[event],
                "ts": times[event],
            }
    yield from _spans(worker, times, start)


def trace(job: Job) -> Json:
    workers = [worker for _, worker in job.workers]
    moments = [event.time for worker in workers for event in worker.events[:1]]
    moments += [worker.time - max(worker.wait_ages, default=0) for worker in workers]
    groups = (group for worker in workers for group in worker.groups)
    moments += [each.time for group in groups for each in group.recent[:1] if each.time]
    start = min(moments, default=0)
    arrivals = _arrivals(workers)
    times = _times(workers, arrivals, start)
    flows = {event: number for number, pair in enumerate(arrivals.items(), 1) for event in pair}
    # Processes on two hosts may have the same id, so all get new ones.
    pids = {process: pid for pid, process in enumerate(job.processes, 1)}
    events: list[Json] = [
        {
            "ph": "M",
            "name": "process_name",
            "pid": pid,
            "args": {"name": words.printable(each.name)},
        }
        for each, pid in pids.items()
    ]
    for tid, (process, worker) in enumerate(job.workers, len(pids) + 1):
        place = {"pid": pids[process], "tid": tid}
        events += [event | place for event in _track(worker, times, flows, start)]
    return {"traceEvents": events, "displayTimeUnit": "ns"}
