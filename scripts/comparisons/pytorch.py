"""The backend of torch.distributed beside Gloo: single calls, and whole jobs."""

import statistics
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from .groups import SIZES
from .session import ROOT, RunFailed, Session, run
from .table import Table

Row = tuple[str, int]

# For two ranks in shared memory. In every other case the target is to be no slower.
PAIR_TARGETS: dict[Row, float] = {
    (call, size): target
    for call, targets in {
        "all_reduce": (10.0, 10.0, 10.0, 7.0, 3.5),
        "reduce_scatter": (10.0, 10.0, 10.0, 7.0, 3.5),
        "all_gather": (10.0, 10.0, 10.0, 7.0, 3.0),
        "broadcast": (8.0, 8.0, 8.0, 6.0, 2.0),
        "all_to_all": (8.0, 8.0, 8.0, 4.0, 2.0),
    }.items()
    for size, target in zip(SIZES, targets, strict=True)
} | {("barrier", 0): 10.0}
NO_SLOWER = dict.fromkeys(PAIR_TARGETS, 1.0)
JOBS = dict.fromkeys((("ddp_step", 0), ("decode_token", 0)), 1.0)


class Case(NamedTuple):
    name: str
    title: str
    ranks: int
    targets: Mapping[Row, float]
    transports: str = "all"


CASES = (
    Case("sm-2", "2 ranks on two cores", 2, PAIR_TARGETS),
    Case("tcp-2", "2 ranks with UCX_TLS=tcp", 2, NO_SLOWER, "tcp"),
    Case("sm-8", "8 ranks on two cores", 8, NO_SLOWER),
    Case("jobs", "whole jobs, 2 ranks on two cores", 2, JOBS),
)


def environment() -> str:
    made = subprocess.run([ROOT / "scripts/torch-environment"], stdout=subprocess.PIPE, text=True)
    if made.returncode != 0:
        raise RunFailed("PyTorch's environment could not be made")
    return made.stdout.strip()


def beside_gloo(session: Session) -> None:
    """The ratio is Gloo's median over ours. `--rows sm-2` chooses a case."""
    prefix = None
    for case in CASES:
        if not (rows := [row for row in case.targets if session.wants(case.name, *row)]):
            continue
        prefix = prefix or environment()
        command: list[object] = ["taskset", "-c", ",".join(session.cpus), f"{prefix}/bin/python"]
        command += [ROOT / "test/bench/torch_bench.py", case.ranks, session.pairs or 3]
        command += [f"{call}:{size}" for call, size in rows]
        times: dict[tuple[str, ...], list[float]] = {}
        for line in run(command, {"UCX_TLS": case.transports}).splitlines():
            *key, microseconds = line.split()
            times.setdefault(tuple(key), []).append(float(microseconds))

        title = f"PyTorch, {case.name}: {case.title}"
        columns = ["Gloo us", "Tagwire us", "Ratio", "Target"]
        table = Table(session, title, ["Call", "Bytes"], columns)
        for call, size in rows:
            # Each backend counts with the better of pinned and unpinned ranks.
            gloo, ours = (
                min(
                    statistics.median(samples)
                    for key, samples in times.items()
                    if key[:3] == (call, str(size), backend)
                )
                for backend in ("gloo", "tagwire")
            )
            target = case.targets[call, size]
            cells = [f"{gloo:.1f}", f"{ours:.1f}", gloo / ours, target]
            table.add((call, size or "-"), cells, gloo / ours >= target)
