"""Runs of the one ucx_perftest binary, on either library."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .session import TAGWIRE, Session, notes_of, run_on

WINDOW = 64


class Case(NamedTuple):
    transport: str
    test: str
    size: int
    options: str = ""

    @property
    def labels(self) -> tuple[str, str, int]:
        return self.transport, f"{self.test} {self.options}".strip(), self.size


class Run(NamedTuple):
    microseconds: float
    startup_ms: float
    startup_mib: float


def measure(
    session: Session,
    library: Path,
    case: Case,
    iterations: int | None,
    settings: Mapping[str, str] | None = None,
) -> Run:
    command: list[object] = [TAGWIRE / "bin" / "ucx_perftest", "--local", "-f", "-v"]
    command += ["-c", ",".join(session.cpus), "-t", case.test, "-s", case.size]
    command += case.options.split()
    if iterations:
        command += ["-n", iterations, "-w", max(iterations // 4, window_of(case))]
    output = run_on(library, command, {**settings_for(case.transport), **(settings or {})})
    final = final_row(output)
    startup = notes_of(output)["start-up"].split()
    return Run(float(final["mean_us"]), float(startup[0]), float(startup[2]))


def final_row(output: str) -> Mapping[str, str]:
    lines = (line for line in output.splitlines() if line.startswith(("stage,", "Final:")))
    return next(csv.DictReader(lines))


def settings_for(transport: str) -> Mapping[str, str]:
    devices = "rxe0:1,rxe1:1" if transport in ("rc", "ud") else "lo"
    return {"UCX_TLS": transport, "UCX_NET_DEVICES": devices}


def window_of(case: Case) -> int:
    return WINDOW if case.test.endswith("_bw") else 1


def iterations_in(seconds: float, case: Case, trial: Run) -> int:
    """Whole windows that take about this long, at the pace of a trial."""
    legs = 2 if case.test.endswith("_lat") else 1
    window = window_of(case)
    return window * (int(seconds * 1e6 / (trial.microseconds * legs)) // window + 1)
