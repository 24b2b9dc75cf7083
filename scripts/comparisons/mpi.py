"""One MPI program on Open MPI: over Tagwire, over OpenUCX, and over its own shared memory."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from . import programs
from .session import KIB, MIB, TAGWIRE, Session, median_ratio, notes_of, run, run_on
from .speed import FIGURES, LEVEL, figures
from .table import Table, median_time

# With two slots, Open MPI knows that eight ranks must yield, however many cores the machine has.
LAUNCHER = """mpirun.openmpi --allow-run-as-root --host localhost:2 --oversubscribe --bind-to none
    --mca plm isolated --mca oob_tcp_if_include lo --mca osc ^ucx"""
OVER_UCX = """--mca pml ucx --mca btl self
    --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any"""
OVER_OB1 = "--mca pml ob1 --mca btl self,vader"
CROWDED_RANKS = 8

Notes = dict[str, str]


def launch(library: Path | None, transport: str, ranks: Sequence[object]) -> Notes:
    """With no library, over ob1."""
    if library is None:
        return notes_of(run([*LAUNCHER.split(), *OVER_OB1.split(), *ranks]))
    command = [*LAUNCHER.split(), *OVER_UCX.split(), *ranks]
    return notes_of(run_on(library, command, {"UCX_TLS": f"self,{transport}"}))


def times(runs: Sequence[Notes], pattern: str, size: int) -> list[float]:
    return [float(notes[f"{pattern} {size}"]) for notes in runs]


def pair(session: Session) -> None:
    columns = ["OpenUCX us", "ob1 us", "Tagwire us", "Ratio to OpenUCX", "Ratio to ob1", "Target"]
    table = Table(session, "Open MPI in shared memory", ["Test", "Bytes"], columns)
    rows = [
        (pattern, size)
        for pattern in ("ping-pong", "bandwidth")
        for size in (8, 256, KIB, 8 * KIB, 64 * KIB, MIB)
        if session.wants(pattern, size)
    ]
    if not rows:
        return
    program = [programs.mpi_bench(), "pair", *sorted({size for _, size in rows})]
    first, second = (["-n", 1, "taskset", "-c", cpu, *program] for cpu in session.cpus)
    libraries = (session.openucx, TAGWIRE, None)
    contenders = [partial(launch, each, "sm", [*first, ":", *second]) for each in libraries]
    results = session.alternate(contenders, 25)
    for row in rows:
        theirs, ours, ob1 = (times(runs, *row) for runs in results)
        leads = [median_ratio(theirs, ours), median_ratio(ob1, ours)]
        medians = map(median_time, (theirs, ob1, ours))
        table.add(row, [*medians, *leads, LEVEL], min(leads) >= LEVEL)


def all_to_all(session: Session) -> None:
    title = f"An all-to-all of {CROWDED_RANKS} processes on two cores"
    table = Table(session, title, ["Transport", "Bytes"], [*FIGURES, "Target"])
    for transport in ("sm", "tcp"):
        sizes = [size for size in (8, 8 * KIB, 256 * KIB) if session.wants(transport, size)]
        if not sizes:
            continue
        ranks: list[object] = ["-n", CROWDED_RANKS, "taskset", "-c", ",".join(session.cpus)]
        ranks += [programs.mpi_bench(), "all-to-all", *sizes]
        libraries = (session.openucx, TAGWIRE)
        contenders = [partial(launch, each, transport, ranks) for each in libraries]
        results = session.alternate(contenders, 5)
        for size in sizes:
            theirs, ours = (times(runs, "all-to-all", size) for runs in results)
            met = median_ratio(theirs, ours) >= LEVEL
            table.add([transport, size], [*figures(theirs, ours), LEVEL], met)
