"""Reads the format of docs/dump-format.md. What comes out has been checked, and is typed."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import Any, TextIO, TypeVar

DUMP_FORMAT = "tagwire-dump"
REPORT_FORMAT = "tagwire-doctor"
VERSION = 1
HEAD_LENGTH = 4096  # enough to refuse a file of another kind without reading it all
LARGEST_NUMBER = 2**64
PEER_HOST_BYTES = 20

Json = dict[str, Any]
Value = TypeVar("Value")


class InputError(Exception):
    """Its text continues a sentence that begins with the name of the process or file."""


def _optional(source: Json, name: str, kind: type[Value]) -> Value | None:
    value = source.get(name)
    if value is None or type(value) is kind:
        return value
    raise ValueError(f'"{name}" has the wrong type')


def _required(source: Json, name: str, kind: type[Value]) -> Value:
    value = _optional(source, name, kind)
    if value is None:
        raise ValueError(f'"{name}" is missing')
    return value


def _number(source: Json, name: str, default: float | None = None) -> float:
    value = default if source.get(name) is None else source[name]
    if not isinstance(value, (int, float)) or not abs(value) <= LARGEST_NUMBER:
        raise ValueError(f'"{name}" is not a number')
    return value + 0


def _count(source: Json, name: str) -> int:
    return int(_number(source, name, 0))


def _bits(source: Json, name: str) -> int | None:
    text = _optional(source, name, str)
    return None if text is None else int(text, 16)


def _list(source: Json, name: str, kind: type[Value]) -> list[Value]:
    items = _optional(source, name, list) or []
    if not all(isinstance(item, kind) for item in items):
        raise ValueError(f'an item of "{name}" has the wrong type')
    return items


def _identifier(text: str) -> str:
    if not re.fullmatch(r"[a-zA-Z_]\w*", text, re.ASCII):
        raise ValueError(f'"{text}" cannot name a metric or a label')
    return text


class Endpoint:
    def __init__(self, source: Json) -> None:
        self.connection = _bits(source, "connection")
        self.name = _optional(source, "name", str)
        self.peer = _required(source, "peer", str)
        self.state = _required(source, "state", str)
        self.transport = _optional(source, "transport", str)
        self.device = _optional(source, "device", str)
        self.passed_over = _optional(source, "passed_over", str)
        self.no_single_copy = _optional(source, "no_single_copy", str)
        self.slow_path = _optional(source, "slow_path", str)
        self.sent = _count(source, "sent")
        self.received = _count(source, "received")


class Loss:
    def __init__(self, source: Json) -> None:
        self.connection = _bits(source, "connection")
        self.peer = _required(source, "peer", str)
        self.reason = _required(source, "reason", str)
        self.age = _number(source, "age")


class Operation:
    def __init__(self, source: Json) -> None:
        self.kind = _required(source, "kind", str)
        self.step = _required(source, "step", str)
        self.size = _count(source, "size")
        self.moved = _count(source, "moved")
        self.age = _number(source, "age")
        self.connection = _bits(source, "connection")
        self.peer = _optional(source, "peer", str)
        self.tag = _bits(source, "tag")
        self.mask = _bits(source, "mask")
        self.number = _optional(source, "number", int)

    @property
    def is_posted_receive(self) -> bool:
        return self.step == "unmatched" and self.kind.endswith("receive")

    @property
    def is_announced_send(self) -> bool:
        return self.step == "unmatched" and self.kind.endswith("send")

    def differing_bits(self, tag: int) -> int:
        """Those that keep this receive from matching the tag."""
        return ((self.tag or 0) ^ tag) & (self.mask or 0)


class Message:
    def __init__(self, source: Json, connections: set[int | None]) -> None:
        self.connection = _bits(source, "connection")
        self.tag = _bits(source, "tag") or 0
        self.size = _count(source, "size")
        self.age = _number(source, "age")
        # An envelope outlasts its connection, and the send does not.
        self.sender_waits = bool(source.get("sender_waits")) and self.connection in connections


class Event:
    def __init__(self, source: Json) -> None:
        self.source = source
        self.event = _required(source, "event", str)
        self.time = _number(source, "time")
        self.connection = _bits(source, "connection")
        self.what = _optional(source, "kind", str) or _optional(source, "service", str)
        self.tag = _bits(source, "tag")
        self.number = _optional(source, "number", int)
        self.stack = _list(source, "stack", str)


class Sample:
    def __init__(self, source: Json) -> None:
        labels = _optional(source, "labels", dict) or {}
        self.labels = {_identifier(name): _required(labels, name, str) for name in labels}
        self.value = _number(source, "value")


class Metric:
    def __init__(self, source: Json) -> None:
        self.name = _identifier(_required(source, "name", str))
        self.type = _identifier(_required(source, "type", str))
        self.help = _required(source, "help", str)
        self.samples = [Sample(item) for item in _list(source, "samples", dict)]


class Worker:
    def __init__(self, source: Json, time: float) -> None:
        self.source = source
        self.time = time
        self.name = _optional(source, "name", str) or ""
        self.id = _required(source, "id", str)
        self.busy = bool(source.get("busy"))
        self.asleep = bool(source.get("asleep"))
        self.since_progress = _number(source, "since_progress", 0)
        self.moving = _optional(source, "moving", bool)  # known only after two looks
        self.endpoints = [Endpoint(item) for item in _list(source, "endpoints", dict)]
        self.lost = [Loss(item) for item in _list(source, "lost", dict)]
        self.operations = [Operation(item) for item in _list(source, "operations", dict)]
        self.operation_count = max(_count(source, "operation_count"), len(self.operations))
        lasting = {each.connection for each in self.endpoints if each.state != "ended"}
        self.unmatched = [Message(item, lasting) for item in _list(source, "unmatched", dict)]
        self.unmatched_count = max(_count(source, "unmatched_count"), len(self.unmatched))
        self.events = [Event(item) for item in _list(source, "events", dict)]
        self.metrics = [Metric(item) for item in _list(source, "metrics", dict)]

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

    @property
    def name_to_peers(self) -> str:
        host = self.host.encode(errors="replace")[:PEER_HOST_BYTES]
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


def _process(source: Json) -> Process:
    time = _number(source, "time")
    process = Process(
        _required(source, "host", str),
        _required(source, "pid", int),
        time,
        _required(source, "cause", str),
        [Worker(item, time) for item in _list(source, "workers", dict)],
    )
    if silence := _optional(source, "silence", dict):
        process.silence = Silence(
            _count(silence, "workers"),
            _number(silence, "seconds"),
            _required(silence, "state", str),
        )
    return process


def read(stream: TextIO) -> list[Process]:
    """A dump gives one process, and the output of `--json` those that it covered."""
    not_a_dump = InputError("is not a Tagwire dump, which is JSON in UTF-8")
    head = stream.read(HEAD_LENGTH)
    if not head:
        raise InputError("is empty")
    if not head.lstrip().startswith("{"):
        raise not_a_dump
    try:
        source = json.loads(head + stream.read())
    except (ValueError, RecursionError) as error:
        if DUMP_FORMAT not in head and REPORT_FORMAT not in head:
            raise not_a_dump from None
        raise InputError(f"is cut short or damaged: {error}") from None
    if source.get("format") not in (DUMP_FORMAT, REPORT_FORMAT):
        raise not_a_dump
    try:
        if (version := _required(source, "version", int)) > VERSION:
            raise InputError(
                f"has version {version} of the format, and this ucx_doctor reads up to {VERSION}; "
                "use the one from the Tagwire that wrote it"
            )
        dumps = [source] if source["format"] == DUMP_FORMAT else _list(source, "dumps", dict)
        return [_process(item) for item in dumps]
    except ValueError as error:
        raise InputError(f"is damaged: {error}") from None


def read_file(file: str | int) -> list[Process]:
    """Takes a path, or a descriptor, which it closes."""
    try:
        with open(file, encoding="utf-8-sig", errors="replace") as stream:
            return read(stream)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
