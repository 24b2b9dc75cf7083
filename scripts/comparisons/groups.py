"""Collectives on Tagwire's groups, on MPICH and on Open MPI. Neither MPI runs on Tagwire."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from . import conda, programs
from .session import KIB, MIB, ROOT, TAGWIRE, RunFailed, Session, run
from .speed import LEVEL
from .table import Table, median_time

SIZES = (8, KIB, 64 * KIB, MIB, 16 * MIB)
WINDOW = "window_all_reduce"
# For two ranks in shared memory. In every other case the target is to be no slower.
PAIR_TARGETS = {
    "all_reduce": dict(zip(SIZES, (2.0, 1.5, 2.5, 1.5, 1.7), strict=True)),
    WINDOW: {size: 3.0 for size in SIZES if size >= 64 * KIB},
    "reduce_scatter": dict(zip(SIZES, (1.3, 1.5, 1.5, 1.3, 1.5), strict=True)),
    "all_gather": dict(zip(SIZES, (1.3, 1.4, 1.1, 1.05, 1.05), strict=True)),
    "broadcast": dict(zip(SIZES, (1.0, 1.1, 1.1, 1.6, 1.3), strict=True)),
    "all_to_all": dict(zip(SIZES, (1.1, 1.3, 1.0, 1.0, 1.0), strict=True)),
    "barrier": {0: 1.5},
}
TWO_HOSTS = ROOT / "scripts" / "two-hosts"
HOSTS = ("10.0.0.1", "10.0.0.2")
SECONDS_FOR_A_RUN = 15  # of one call at every size, which usually takes one
TIMED_OUT = 124

Row = tuple[str, int]
Times = dict[Row, float]


class Case(NamedTuple):
    name: str
    title: str
    ranks: int
    spans_hosts: bool = False

    @property
    def is_crowded(self) -> bool:
        return self.ranks > 2

    @property
    def device(self) -> str:
        return "wire" if self.spans_hosts else "lo"

    @property
    def slots(self) -> str:
        hosts = HOSTS if self.spans_hosts else ("localhost",)
        return ",".join(f"{host}:{self.ranks // len(hosts)}" for host in hosts)


PAIR = Case("sm-2", "2 ranks on two cores", 2)
CASES = (
    PAIR,
    Case("sm-4", "4 ranks on two cores", 4),
    Case("sm-8", "8 ranks on two cores", 8),
    Case("tcp-2", "2 ranks over tcp between two network namespaces", 2, spans_hosts=True),
    Case("tcp-4", "4 ranks, two in each of two network namespaces", 4, spans_hosts=True),
)


def hydra(case: Case) -> list[object]:
    mpiexec = conda.mpich() / "bin" / "mpiexec"
    if not case.spans_hosts:
        return [mpiexec, "-launcher", "fork", "-localhost", "127.0.0.1"]
    remote = ["-launcher", "rsh", "-launcher-exec", TWO_HOSTS]
    return [mpiexec, *remote, "-localhost", HOSTS[0], "-hosts", case.slots]


def mpich_settings(case: Case) -> dict[str, str]:
    """Within a host MPICH has shared memory of its own. Between hosts it uses OpenUCX."""
    settings = {"MPIR_CVAR_CH4_NETMOD": "ucx", "MPIR_CVAR_CH4_CMA_ENABLE": "1"}
    if case.spans_hosts:
        settings["UCX_TLS"] = "self,tcp"
    if case.is_crowded:
        # Its settings for yielding do not give up the CPU, but this one sleeps when idle.
        settings["MPIR_CVAR_CH4_PROGRESS_THROTTLE"] = "1"
        settings["MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT"] = "16"
    return settings


def mpirun(case: Case) -> list[object]:
    parameters: dict[str, object] = {"pml": "ob1", "osc": "^ucx", "oob_tcp_if_include": case.device}
    parameters["mpi_yield_when_idle"] = int(case.is_crowded)
    if case.spans_hosts:
        parameters |= {"btl": "self,vader,tcp", "btl_tcp_if_include": case.device}
        parameters["plm_rsh_agent"] = TWO_HOSTS
    else:
        parameters |= {"btl": "self,vader", "plm": "isolated"}
    options = [word for name, value in parameters.items() for word in ("--mca", name, value)]
    options += ["--allow-run-as-root", "--bind-to", "none", "--host", case.slots]
    return ["mpirun.openmpi", *options]


@dataclass
class Contender:
    command: list[object]
    settings: dict[str, str]
    is_stopped: bool = False

    def __call__(self) -> Times:
        """A run that takes too long keeps the rows that it has finished, and is not repeated."""
        if self.is_stopped:
            return {}
        try:
            output = run(self.command, self.settings)
        except RunFailed as failure:
            if failure.status != TIMED_OUT:
                raise
            output, self.is_stopped = failure.output, True
        lines = (line.split() for line in output.splitlines())
        return {(it[0], int(it[1])): float(it[2]) for it in lines if it and it[0] in PAIR_TARGETS}


def as_in_mpi(row: Row) -> Row:
    return ("all_reduce", row[1]) if row[0] == WINDOW else row


def arguments(rows: Sequence[Row]) -> list[object]:
    return [*{call for call, _ in rows}, *sorted({size for _, size in rows if size > 0})]


def contenders(session: Session, case: Case, rows: Sequence[Row]) -> list[Contender]:
    """MPICH, Open MPI and Tagwire."""
    start: list[object] = [TWO_HOSTS, "run"] if case.spans_hosts else []
    start += ["timeout", "--foreground", "--kill-after=5", SECONDS_FOR_A_RUN]
    ranks = ["-n", case.ranks, "taskset", "-c", ",".join(session.cpus)]
    theirs = arguments([as_in_mpi(row) for row in rows])
    on_tagwire = {"LD_LIBRARY_PATH": str(TAGWIRE / "lib")}
    return [
        Contender(
            [*start, *launcher, *ranks, *program], {"UCX_NET_DEVICES": case.device} | settings
        )
        for launcher, program, settings in (
            (hydra(case), [programs.collectives_on_mpich(), *theirs], mpich_settings(case)),
            (mpirun(case), [programs.collectives_on_openmpi(), *theirs], {}),
            (hydra(case), [programs.collectives(), *arguments(rows)], on_tagwire),
        )
    ]


def add_row(table: Table, case: Case, row: Row, results: list[list[Times]]) -> None:
    *theirs, ours = times = [
        [each[key] for each in runs if key in each]
        for runs, key in zip(results, (as_in_mpi(row), as_in_mpi(row), row), strict=True)
    ]
    target = PAIR_TARGETS[row[0]][row[1]] if case == PAIR else LEVEL
    cells = [median_time(each) if each else "stopped" for each in times]
    if ours and any(theirs):
        ratio = min(statistics.median(each) for each in theirs if each) / statistics.median(ours)
        table.add(row, [*cells, ratio, target], ratio >= target)
    else:
        table.add(row, [*cells, "-", target], False)


def collectives(session: Session) -> None:
    """The ratio is the faster MPI's median over ours. `--rows sm-2` chooses a case."""
    columns = ["MPICH us", "Open MPI us", "Tagwire us", "Ratio", "Target"]
    for case in CASES:
        table = Table(
            session, f"Collectives, {case.name}: {case.title}", ["Call", "Bytes"], columns
        )
        # Each call has runs of its own, so a peer that is hopeless at one still gets the others.
        rows_of: dict[str, list[Row]] = {}
        for row in ((call, size) for call, sizes in PAIR_TARGETS.items() for size in sizes):
            if session.wants(case.name, *row):
                rows_of.setdefault(as_in_mpi(row)[0], []).append(row)
        for rows in rows_of.values():
            results = session.alternate(contenders(session, case, rows), 3)
            for row in rows:
                add_row(table, case, row, results)
