"""The "groups" of a dump, checked and typed. Each is one rank's view of its group."""

from __future__ import annotations

from ucx_doctor import members
from ucx_doctor.members import Json

MEMBER_HOST_BYTES = 28


class Call:
    """One that is pending."""

    def __init__(self, source: Json) -> None:
        self.kind = members.required(source, "kind", str)
        self.text = members.required(source, "call", str)
        self.number = members.optional(source, "number", int)
        self.algorithm = members.optional(source, "algorithm", str)
        self.blocks = bool(source.get("blocks"))
        self.is_queued = source.get("age") is None
        self.age = members.number(source, "age", 0)
        self.awaits = members.items(source, "awaits", int)

    def __str__(self) -> str:
        return self.text if self.number is None else f"call {self.number}, {self.text}"


class Record:
    """A collective in the flight recorder."""

    def __init__(self, source: Json) -> None:
        self.source = source
        self.number = members.count(source, "number")
        self.text = members.required(source, "call", str)
        self.time = members.number(source, "time", 0)  # 0 without UCX_TRACE_TIMING
        self.duration = members.number(source, "duration", 0)
        self.stack = members.items(source, "stack", str)


class Group:
    def __init__(self, source: Json) -> None:
        self.id = members.bits(source, "id") or 0
        self.rank = members.count(source, "rank")
        self.size = members.count(source, "size")
        self.hosts = members.count(source, "hosts")
        self.calls = members.count(source, "calls")
        listed = members.items(source, "members", dict)
        self.names = {rank: members.required(each, "name", str) for rank, each in enumerate(listed)}
        self.gone = {rank: members.optional(each, "gone", str) for rank, each in enumerate(listed)}
        fault = members.optional(source, "fault", dict) or {}
        self.fault = members.optional(fault, "text", str)
        self.has_timed_out = fault.get("kind") == "timed_out"
        self.blamed = members.items(fault, "ranks", int)
        self.pending = [Call(item) for item in members.items(source, "pending", dict)]
        self.recent = [Record(item) for item in members.items(source, "recent", dict)]

    def __str__(self) -> str:
        return f"group {self.id >> 32:08x}"

    @property
    def waits(self) -> list[Call]:
        """The collective at work, and the other calls that somebody waits for."""
        return [c for c in self.pending if not c.is_queued and (c.blocks or c.number is not None)]

    def has_reached(self, number: int) -> bool:
        """A call that only waits its turn in the queue has not been reached."""
        unfinished = (call.number for call in self.pending if call.number is not None)
        return number < self.calls and min(unfinished, default=number) >= number

    def is_blocked_by(self, call: Call) -> bool:
        """Whoever waits for a collective waits for those ahead of it too."""
        is_ahead = call.number is not None
        return call.blocks or (is_ahead and any(c.is_queued and c.blocks for c in self.pending))

    def message_tag(self, tag: int) -> int | None:
        """The program's tag, if this UCP tag is that of a message in this group."""
        low = tag ^ (self.id >> 32 << 32)
        return low if low < 1 << 31 else None
