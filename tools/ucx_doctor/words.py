"""How names, times and operations are put in words."""

from __future__ import annotations

from collections.abc import Sequence

from ucx_doctor.dump import Operation

LONGEST_LIST = 8


def printable(text: str) -> str:
    """Spells out whatever a terminal would act on or hide."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    shown = list(names[:LONGEST_LIST])
    if len(names) > LONGEST_LIST:
        shown.append(f"{len(names) - LONGEST_LIST:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def shortened(lines: Sequence[str]) -> list[str]:
    rest = len(lines) - LONGEST_LIST
    return [*lines[:LONGEST_LIST], f"... and {rest:,} more"] if rest > 1 else list(lines)


def task(operation: Operation) -> str:
    """Completes "waits to ..."."""
    service, _, verb = operation.kind.rpartition(" ")
    if service == "tag":
        size = "" if operation.is_posted_receive else f" ({counted(operation.size, 'byte')})"
        return f"{verb} {operation.label.phrase}{size}"
    if service:
        return f"{verb} {'on a stream' if service == 'stream' else 'an active message'}"
    return f"finish {'an' if verb == 'atomic' else 'a'} {verb}"
