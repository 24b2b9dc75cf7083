"""One MPI program on Open MPI over Tagwire and OpenUCX, and on each MPI's own shared memory."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from . import conda, groups, programs
from .session import KIB, MIB, TAGWIRE, Session, check_library, median_ratio, notes_of, run, run_on
from .speed import FIGURES, LEVEL, figures
from .table import Table, median_time

# With two slots, Open MPI knows that eight ranks must yield, however many cores the machine has.
LAUNCHER = """mpirun.openmpi --allow-run-as-root --host localhost:2 --oversubscribe --bind-to none
    --mca plm isolated --mca oob_tcp_if_include lo --mca osc ^ucx"""
OVER_UCX = """--mca pml ucx --mca btl self
    --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any"""
OVER_OB1 = "--mca pml ob1 --mca btl self,vader"
CROWDED_RANKS = 8
CROWDED_TARGET = 1.1

Notes = dict[str, str]


def launch(library: Path | None, transport: str, ranks: Sequence[object]) -> Notes:
    """With no library, over ob1."""
    if library is None:
        return notes_of(run([*LAUNCHER.split(), *OVER_OB1.split(), *ranks]))
    command = [*LAUNCHER.split(), *OVER_UCX.split(), *ranks]
    return notes_of(run_on(library, command, {"UCX_TLS": f"self,{transport}"}))


def launch_mpich(ranks: Sequence[object]) -> Notes:
    """MPICH loads a libucp even where it uses its own shared memory, and that must not be ours."""
    output = run([*groups.hydra(groups.PAIR), *ranks], groups.mpich_settings(groups.PAIR))
    check_library(conda.mpich(), output)
    return notes_of(output)


def pinned_pair(session: Session, program: Sequence[object]) -> list[object]:
    first, second = (["-n", 1, "taskset", "-c", cpu, *program] for cpu in session.cpus)
    return [*first, ":", *second]


def times(runs: Sequence[Notes], pattern: str, size: int) -> list[float]:
    return [float(notes[f"{pattern} {size}"]) for notes in runs]


def pair(session: Session) -> None:
    peers = ("OpenUCX", "ob1", "MPICH")
    columns = [f"{name} us" for name in (*peers, "Tagwire")]
    columns += [*(f"Ratio to {name}" for name in peers), "Target"]
    table = Table(session, "MPI in shared memory", ["Test", "Bytes"], columns)
    rows = [
        (pattern, size)
        for pattern in ("ping-pong", "bandwidth")
        for size in (8, 256, KIB, 8 * KIB, 64 * KIB, MIB)
        if session.wants(pattern, size)
    ]
    if not rows:
        return
    arguments = ["pair", *sorted({size for _, size in rows})]
    on_openmpi = pinned_pair(session, [programs.mpi_bench(), *arguments])
    contenders = [
        partial(launch, session.openucx, "sm", on_openmpi),
        partial(launch, None, "sm", on_openmpi),
        partial(launch_mpich, pinned_pair(session, [programs.mpi_bench_on_mpich(), *arguments])),
        partial(launch, TAGWIRE, "sm", on_openmpi),
    ]
    results = session.alternate(contenders, 15)
    for row in rows:
        *theirs, ours = (times(runs, *row) for runs in results)
        leads = [median_ratio(each, ours) for each in theirs]
        medians = map(median_time, (*theirs, ours))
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
        results = session.alternate(contenders, 15)
        for size in sizes:
            theirs, ours = (times(runs, "all-to-all", size) for runs in results)
            met = median_ratio(theirs, ours) >= CROWDED_TARGET
            table.add([transport, size], [*figures(theirs, ours), CROWDED_TARGET], met)
