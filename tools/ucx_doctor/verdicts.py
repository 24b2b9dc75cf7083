"""What a check finds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from ucx_doctor.waits import Wait


@dataclass
class Verdict:
    kind: str
    hang: bool  # else only a note: nothing is held up, or traffic shows that the wait may end
    processes: list[str]  # the one at fault first
    summary: str
    details: list[str] = field(default_factory=list)


def process_names(first: Iterable[str], held_up: Iterable[Wait] = ()) -> list[str]:
    return list(dict.fromkeys([*first, *(wait.process.name for wait in held_up)]))
