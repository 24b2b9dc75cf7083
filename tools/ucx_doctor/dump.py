"""The objects of docs/dump-format.md, checked and typed."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ucx_doctor import members, tags
from ucx_doctor.groups import Group
from ucx_doctor.members import Json

DUMP_FORMAT = "tagwire-dump"
REPORT_FORMAT = "tagwire-doctor"
VERSION = 1
PEER_HOST_BYTES = 20
MOVING_STEPS = ("sending", "copying", "receiving")


def _identifier(text: str) -> str:
    if not re.fullmatch(r"[a-zA-Z_]\w*", text, re.ASCII):
        raise ValueError(f'"{text}" cannot name a metric or a label')
    return text


class Endpoint:
    def __init__(self, source: Json) -> None:
        self.connection = members.bits(source, "connection")
        self.name = members.optional(source, "name", str)
        self.peer = members.required(source, "peer", str)
        self.state = members.required(source, "state", str)
        self.transport = members.optional(source, "transport", str)
        self.device = members.optional(source, "device", str)
        self.passed_over = members.optional(source, "passed_over", str)
        self.no_single_copy = members.optional(source, "no_single_copy", str)
        self.slow_path = members.optional(source, "slow_path", str)
        self.sent = members.count(source, "sent")
        self.received = members.count(source, "received")
        self.unread = members.count(source, "unread")
        self.being_read = bool(source.get("being_read"))


class Loss:
    def __init__(self, source: Json) -> None:
        self.connection = members.bits(source, "connection")
        self.peer = members.required(source, "peer", str)
        self.reason = members.required(source, "reason", str)
        self.age = members.number(source, "age")


class Operation:
    def __init__(self, source: Json) -> None:
        self.kind = members.required(source, "kind", str)
        self.step = members.required(source, "step", str)
        self.size = members.count(source, "size")
        self.moved = members.count(source, "moved")
        self.age = members.number(source, "age")
        self.connection = members.bits(source, "connection")
        self.peer = members.optional(source, "peer", str)
        self.tag = members.bits(source, "tag")
        self.mask = members.bits(source, "mask")
        self.number = members.optional(source, "number", int)
        self.moving = members.optional(source, "moving", bool)  # known only after two looks
        self.label = tags.plain(self.tag or 0)

    @property
    def is_transferring(self) -> bool:
        return self.step in MOVING_STEPS and self.moved > 0

    @property
    def is_posted_receive(self) -> bool:
        return self.step == "unmatched" and self.kind.endswith("receive")

    @property
    def is_announced_send(self) -> bool:
        return self.step == "unmatched" and self.kind.endswith("send")

    @property
    def awaits_fetch(self) -> bool:
        return (self.kind, self.step, self.moved) == ("am send", "awaiting the answer", 0)

    def differing_bits(self, tag: int) -> int:
        """Those that keep this receive from matching the tag."""
        return ((self.tag or 0) ^ tag) & (self.mask or 0)


class Message:
    def __init__(self, source: Json, connections: set[int | None]) -> None:
        self.connection = members.bits(source, "connection")
        self.tag = members.bits(source, "tag") or 0
        self.size = members.count(source, "size")
        self.age = members.number(source, "age")
        # An envelope outlasts its connection, and the send does not.
        self.sender_waits = bool(source.get("sender_waits")) and self.connection in connections
        self.is_lost = bool(source.get("sender_waits")) and not self.sender_waits
        self.label = tags.plain(self.tag)


class ActiveMessage(Message):
    def __init__(self, source: Json, connections: set[int | None]) -> None:
        super().__init__(source, connections)
        self.id = members.count(source, "id")


class Caller:
    """A client whose request has been neither accepted nor rejected."""

    def __init__(self, source: Json) -> None:
        self.connection = members.bits(source, "connection")
        self.peer = members.required(source, "peer", str)
        self.age = members.number(source, "age")


class Drop:
    """Active messages for which there was no handler."""

    def __init__(self, source: Json) -> None:
        self.connection = members.bits(source, "connection")
        self.peer = members.required(source, "peer", str)
        self.id = members.count(source, "id")
        self.count = members.count(source, "count")
        self.age = members.number(source, "age")
        self.first_age = members.number(source, "first_age")


@dataclass
class Ending:
    """An operation, a message or a client's request whose wait is over."""

    connection: int | None
    is_outgoing: bool
    sender_waited: bool
    age: float  # of its start
    waited: float  # at least
    ago: float = 0  # 0 if it ended between two looks


def _ending_from(source: Json) -> Ending:
    return Ending(
        members.bits(source, "connection"),
        bool(source.get("is_outgoing")),
        bool(source.get("sender_waited")),
        members.number(source, "age"),
        members.number(source, "waited"),
    )


def _tag_names(source: Json) -> dict[int, str]:
    return {
        members.bits(item, "tag") or 0: name
        for member in ("tag_names", "operations", "unmatched")
        for item in members.items(source, member, dict)
        if (name := members.optional(item, "tag_name", str))
    }


class Event:
    def __init__(self, source: Json) -> None:
        self.source = source
        self.event = members.required(source, "event", str)
        self.time = members.number(source, "time")
        self.connection = members.bits(source, "connection")
        self.what = members.optional(source, "kind", str) or members.optional(
            source, "service", str
        )
        self.tag = members.bits(source, "tag")
        self.number = members.optional(source, "number", int)
        self.size = members.count(source, "size")
        self.label = tags.plain(self.tag or 0)
        self.stack = members.items(source, "stack", str)


class Sample:
    def __init__(self, source: Json) -> None:
        labels = members.optional(source, "labels", dict) or {}
        self.labels = {_identifier(name): members.required(labels, name, str) for name in labels}
        self.value = members.number(source, "value")


class Metric:
    def __init__(self, source: Json) -> None:
        self.name = _identifier(members.required(source, "name", str))
        self.type = _identifier(members.required(source, "type", str))
        self.help = members.required(source, "help", str)
        self.samples = [Sample(item) for item in members.items(source, "samples", dict)]


class Worker:
    def __init__(self, source: Json, time: float) -> None:
        self.source = source
        self.time = time
        self.name = members.optional(source, "name", str) or ""
        self.id = members.required(source, "id", str)
        self.busy = bool(source.get("busy"))
        self.asleep = bool(source.get("asleep"))
        self.since_progress = members.number(source, "since_progress", 0)
        self.moving = members.optional(source, "moving", bool)  # known only after two looks
        self.endpoints = [Endpoint(item) for item in members.items(source, "endpoints", dict)]
        self.lost = [Loss(item) for item in members.items(source, "lost", dict)]
        self.operations = [Operation(item) for item in members.items(source, "operations", dict)]
        self.operation_count = max(members.count(source, "operation_count"), len(self.operations))
        lasting = {each.connection for each in self.endpoints if each.state != "ended"}
        self.unmatched = [
            Message(item, lasting) for item in members.items(source, "unmatched", dict)
        ]
        self.unmatched_count = max(members.count(source, "unmatched_count"), len(self.unmatched))
        self.unaccepted = [Caller(item) for item in members.items(source, "unaccepted", dict)]
        self.unfetched = [
            ActiveMessage(item, lasting) for item in members.items(source, "unfetched", dict)
        ]
        self.unhandled = [Drop(item) for item in members.items(source, "unhandled", dict)]
        self.ended = [_ending_from(item) for item in members.items(source, "ended", dict)]
        self.tag_names = _tag_names(source)
        self.events = [Event(item) for item in members.items(source, "events", dict)]
        self.metrics = [Metric(item) for item in members.items(source, "metrics", dict)]
        self.serves_groups = "groups" in source
        self.groups = [Group(item) for item in members.items(source, "groups", dict)]
        self.is_transferring = bool(source.get("transferring"))  # known only after two looks
        self.group_tags = [message.tag for message in self.unmatched if self.serves_groups]
        if self.serves_groups:
            # Its operations and messages are the library's own. The groups tell what they are for.
            self.operations, self.operation_count = [], 0
            self.unmatched, self.unmatched_count = [], 0

    @property
    def wait_ages(self) -> list[float]:
        calls = (call for group in self.groups for call in group.waits)
        return [each.age for each in self.operations] + [call.age for call in calls]

    def label_tags(self, job_names: dict[int, str]) -> None:
        labeller = tags.Labeller(self.tag_names, job_names)
        for operation in self.operations:
            operation.label = labeller.label(operation.tag or 0, operation.mask)
        for message in self.unmatched:
            message.label = labeller.label(message.tag)
        for event in self.events:
            if (event.what or "").startswith("tag"):
                event.label = labeller.label(event.tag or 0)

    def total(self, metric: str) -> int:
        samples = (
            sample for each in self.metrics if each.name == metric for sample in each.samples
        )
        return int(sum(sample.value for sample in samples))

    def to_json(self) -> Json:
        return self.source | {"since_progress": self.since_progress, "moving": self.moving}


@dataclass
class Silence:
    """Workers of a live process that were asked, and did not answer."""

    workers: int
    seconds: float
    state: str  # "running", "sleeping", "stopped" or "traced"

    @property
    def is_stopped(self) -> bool:
        return self.state in ("stopped", "traced")


@dataclass(eq=False)
class Process:
    host: str
    pid: int
    time: float
    cause: str = "asked"
    workers: list[Worker] = field(default_factory=list)
    silence: Silence | None = None

    @property
    def name(self) -> str:
        return f"{self.host}:{self.pid}"

    def short_name(self, host_bytes: int = PEER_HOST_BYTES) -> str:
        """As its peers know it."""
        host = self.host.encode(errors="replace")[:host_bytes]
        return f"{host.decode(errors='replace')}:{self.pid}"

    @property
    def is_from_watchdog(self) -> bool:
        return self.cause not in ("asked", "pipe")

    def to_json(self) -> Json:
        return {
            "format": DUMP_FORMAT,
            "version": VERSION,
            "host": self.host,
            "pid": self.pid,
            "time": self.time,
            "cause": self.cause,
            "silence": self.silence and vars(self.silence),
            "workers": [worker.to_json() for worker in self.workers],
        }


def process_from(source: Json) -> Process:
    time = members.number(source, "time")
    process = Process(
        members.required(source, "host", str),
        members.required(source, "pid", int),
        time,
        members.required(source, "cause", str),
        [Worker(item, time) for item in members.items(source, "workers", dict)],
    )
    if silence := members.optional(source, "silence", dict):
        process.silence = Silence(
            members.count(silence, "workers"),
            members.number(silence, "seconds"),
            members.required(silence, "state", str),
        )
    return process
