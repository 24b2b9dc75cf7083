"""The report for a terminal: each process, and then the verdicts, where they stay in sight."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Sequence

from ucx_doctor import words
from ucx_doctor.dump import Endpoint, Message, Operation, Process, Worker
from ucx_doctor.groups import Group
from ucx_doctor.job import Job
from ucx_doctor.verdicts import Verdict
from ucx_doctor.words import LONGEST_LIST, counted, duration


def _table(title: str, headings: str, rows: Sequence[Sequence[str]], rest: str) -> Iterator[str]:
    if not rows:
        return
    cells = [headings.split(), *([words.printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    yield f"    {title}"
    for row in cells:
        yield "      " + "  ".join(map(str.ljust, row, widths)).rstrip()
    if rest:
        yield f"      {rest}"


def _rest(count: int, groups: Sequence[str]) -> str:
    """`groups` has a description of each item in the dump, which may hold fewer than `count`."""
    if count <= LONGEST_LIST:
        return ""
    commonest = collections.Counter(groups[LONGEST_LIST:]).most_common()
    parts = [f"{number:,} {group}" for group, number in commonest]
    if count > len(groups):
        parts.append(f"{count - len(groups):,} not in the dump")
    return f"... and {count - LONGEST_LIST:,} more: {words.listed(parts)}"


def _hex(value: int | None) -> str:
    return "-" if value is None else f"{value:#x}"


def _why(endpoint: Endpoint) -> str:
    reasons = [endpoint.passed_over and f"passed over {endpoint.passed_over}"]
    reasons.append(endpoint.no_single_copy and f"no single copy: {endpoint.no_single_copy}")
    return "; ".join(filter(None, reasons)) or ("the fastest" if endpoint.transport else "-")


def _endpoints(job: Job, process: Process, worker: Worker) -> Iterator[str]:
    awaited = {operation.connection for operation in worker.operations}
    endpoints = sorted(
        worker.endpoints, key=lambda each: (each.connection not in awaited, each.state == "idle")
    )
    rows = [
        [
            job.peer(process, each.connection, each.peer).name,
            each.name or "-",
            each.state,
            "/".join(filter(None, [each.transport, each.device])) or "-",
            f"{each.sent:,}",
            f"{each.received:,}",
            _why(each),
        ]
        for each in endpoints[:LONGEST_LIST]
    ]
    groups = [" over ".join(filter(None, [each.state, each.transport])) for each in endpoints]
    headings = "PEER NAME STATE TRANSPORT SENT RECEIVED WHY"
    return _table("Endpoints", headings, rows, _rest(len(endpoints), groups))


def _stack(frames: list[str] | None) -> Iterator[str]:
    if frames:
        yield "    The oldest was started from"
        yield from (f"      {frame}" for frame in frames)


def _operations(job: Job, process: Process, worker: Worker) -> Iterator[str]:
    def row(each: Operation) -> list[str]:
        peer = job.peer(process, each.connection, each.peer).name if each.peer else "-"
        size = f"{each.moved:,} of {each.size:,}" if each.moved else f"{each.size:,}"
        return [
            duration(each.age),
            each.kind,
            peer,
            "-" if each.tag is None else each.label.cell,
            "-" if each.label.is_python else _hex(each.mask),
            size,
            each.step,
        ]

    rows = list(map(row, worker.operations[:LONGEST_LIST]))
    rest = _rest(worker.operation_count, [f"{o.kind} ({o.step})" for o in worker.operations])
    yield from _table("Pending operations", "AGE KIND PEER TAG MASK BYTES STEP", rows, rest)
    stacks = {event.number: event.stack for event in worker.events if event.event == "start"}
    if worker.operations:
        yield from _stack(stacks.get(worker.operations[0].number))


def _sender(message: Message) -> str:
    return "waits" if message.sender_waits else "gone" if message.is_lost else "done"


def _unmatched(job: Job, process: Process, worker: Worker) -> Iterator[str]:
    senders = [job.peer(process, message.connection).name for message in worker.unmatched]
    rows = [
        [
            duration(message.age),
            sender,
            message.label.cell,
            f"{message.size:,}",
            _sender(message),
        ]
        for message, sender in zip(worker.unmatched[:LONGEST_LIST], senders)
    ]
    rest = _rest(worker.unmatched_count, [f"from {sender}" for sender in senders])
    return _table("Unmatched messages", "AGE FROM TAG BYTES SENDER", rows, rest)


def _unserved(job: Job, process: Process, worker: Worker) -> Iterator[str]:
    def table(title: str, headings: str, rows: list[list[str]]) -> Iterator[str]:
        rest = _rest(len(rows), [f"from {sender}" for _, sender, *_ in rows])
        return _table(title, f"AGE FROM {headings}", rows[:LONGEST_LIST], rest)

    def origin(age: float, connection: int | None, name: str | None = None) -> list[str]:
        return [duration(age), job.peer(process, connection, name).name]

    callers = [origin(each.age, each.connection, each.peer) for each in worker.unaccepted]
    yield from table("Connections not accepted", "", callers)
    kept = [
        [*origin(each.age, each.connection), str(each.id), f"{each.size:,}", _sender(each)]
        for each in worker.unfetched
    ]
    yield from table("Active messages kept", "ID BYTES SENDER", kept)
    dropped = [
        [*origin(each.age, each.connection, each.peer), str(each.id), f"{each.count:,}"]
        for each in worker.unhandled
    ]
    yield from table("Active messages dropped", "ID COUNT", dropped)


def _group(group: Group) -> Iterator[str]:
    made = f"{counted(group.calls, 'collective')} made" + (", broken" if group.fault else "")
    hosts = counted(group.hosts, "host")
    yield f"    Rank {group.rank} of {group.size} in {group}, {hosts}, {made}"
    rows = [
        [
            "queued" if call.is_queued else duration(call.age),
            "-" if call.number is None else str(call.number),
            call.text,
            call.algorithm or "-",
            words.listed(list(map(str, call.awaits))) or "-",
        ]
        for call in group.pending[:LONGEST_LIST]
    ]
    rest = _rest(len(group.pending), [call.kind for call in group.pending])
    yield from _table("Pending calls", "AGE NUMBER CALL ALGORITHM AWAITS", rows, rest)
    stacks = {record.number: record.stack for record in group.recent}
    if group.pending and (number := group.pending[0].number) is not None:
        yield from _stack(stacks.get(number))


def _process(job: Job, process: Process) -> Iterator[str]:
    yield f"Process {process.name}"
    if process.silence is not None:
        yield f"  {counted(process.silence.workers, 'worker')} did not answer"
    for worker in process.workers:
        if worker.busy:
            state = "held by a call or a callback"
        elif worker.serves_groups:
            state = "serves groups"
        elif worker.asleep:
            state = "asleep"
        else:
            state = f"last progress {duration(worker.since_progress)} ago"
        yield f'  Worker "{worker.name}" ({worker.id}), {state}'
        yield from _endpoints(job, process, worker)
        yield from _operations(job, process, worker)
        yield from _unmatched(job, process, worker)
        yield from _unserved(job, process, worker)
        for group in worker.groups:
            yield from _group(group)
    yield ""


def _verdicts(verdicts: list[Verdict]) -> Iterator[str]:
    for kind, run in itertools.groupby(verdicts, key=lambda verdict: verdict.kind):
        alike = list(run)
        for verdict in alike[:LONGEST_LIST]:
            yield f"  * {verdict.summary}"
            yield from (f"    {line}" for line in verdict.details)
        if len(alike) > LONGEST_LIST:
            yield f"  * ... and {len(alike) - LONGEST_LIST:,} more ({kind}); --json has them all."


def report(job: Job, verdicts: list[Verdict]) -> str:
    lines = [line for process in job.processes for line in _process(job, process)]
    hangs = [verdict for verdict in verdicts if verdict.hang]
    notes = [verdict for verdict in verdicts if not verdict.hang]
    if hangs:
        lines += ["Verdict, likeliest cause first", *_verdicts(hangs)]
    elif any(worker.moving for _, worker in job.workers):
        lines.append("No hang found: messages are moving.")
    elif any(age < job.patience for _, worker in job.workers for age in worker.wait_ages):
        lines.append(
            f"No hang found. Waits under {duration(job.patience)} are not judged (--wait)."
        )
    else:
        lines.append("No hang found.")
    if notes:
        lines += ["Notes", *_verdicts(notes)]
    return "".join(f"{words.printable(line)}\n" for line in lines)
