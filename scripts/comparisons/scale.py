"""How costs grow: with connected peers, with queued messages, and with senders."""

import itertools
import statistics
from functools import partial
from pathlib import Path

from . import programs
from .session import KIB, TAGWIRE, Session, notes_of, run_on
from .speed import TRANSPORTS
from .table import Table

MOST_SLOWDOWN = 1.2
MOST_GROWTH = 2.0  # of the cost of one, in ten times the job: caches explain that much
LEAST_SHARE = 0.5
PROJECTED_PEERS = 10_000

Figures = dict[str, float]


def measure(session: Session, library: Path, transport: str, *arguments: object) -> Figures:
    output = run_on(library, [programs.scale(), *session.cpus, *arguments], {"UCX_TLS": transport})
    lines = "\n".join(line for line in output.splitlines() if " UCX " not in line)
    return {name: float(text) for name, text in notes_of(lines).items() if name != "library"}


def medians(session: Session, pairs: int, transport: str, *arguments: object) -> list[Figures]:
    """OpenUCX's, and Tagwire's."""
    libraries = (session.openucx, TAGWIRE)
    contenders = [partial(measure, session, each, transport, *arguments) for each in libraries]
    return [
        {name: statistics.median(each[name] for each in runs) for name in runs[0]}
        for runs in session.alternate(contenders, pairs)
    ]


def both(*columns: str) -> list[str]:
    return [f"{library} {column}" for library in ("OpenUCX", "Tagwire") for column in columns]


def peers(session: Session) -> None:
    columns = [*both("us", "over a lone pair"), "Target"]
    table = Table(session, "Latency of the one active peer", ["Transport", "Peers"], columns)
    results = {}
    for row in itertools.product(TRANSPORTS, (1, 100, 1000)):
        if session.wants(*row):
            results[row] = theirs, ours = medians(session, 3, row[0], "peers", row[1])
            cells = [cell for it in (theirs, ours) for cell in (f"{it['us']:.3f}", it["slowdown"])]
            table.add(row, [*cells, MOST_SLOWDOWN], ours["slowdown"] <= MOST_SLOWDOWN)
    print_footprints(session, {row: pair for row, pair in results.items() if row[1] > 1})
    print_connecting(session, results)


def idle_kib(figures: Figures) -> float:
    return figures["private"] + figures["shared"] + figures["kernel"]


def print_footprints(session: Session, results: dict[tuple[str, int], list[Figures]]) -> None:
    columns = [*both("KiB", "descriptors"), "Private", "Shared", "Kernel"]
    table = Table(session, "The cost of an idle peer", ["Transport", "Peers"], columns)
    for row, (theirs, ours) in results.items():
        cells = [cell for it in (theirs, ours) for cell in (idle_kib(it), it["descriptors"])]
        parts = [ours[part] for part in ("private", "shared", "kernel")]
        table.add(row, [*cells, *parts], idle_kib(ours) < idle_kib(theirs))
    for transport, (_, ours) in {row[0]: pair for row, pair in results.items()}.items():
        print(
            f"\nAt that rate {PROJECTED_PEERS:,} {transport} peers cost a Tagwire process "
            f"{idle_kib(ours) * PROJECTED_PEERS / KIB:,.0f} MiB and "
            f"{ours['descriptors'] * PROJECTED_PEERS:,.0f} descriptors."
        )


def add_growth(
    table: Table, labels: list[str], name: str, small: list[Figures], large: list[Figures]
) -> None:
    cells: list[object] = []
    for few, many in zip(small, large, strict=True):
        cells += [f"{few[name]:.3f}", f"{many[name]:.3f}", many[name] / few[name]]
    table.add(labels, [*cells, MOST_GROWTH], large[1][name] / small[1][name] <= MOST_GROWTH)


def print_connecting(session: Session, results: dict[tuple[str, int], list[Figures]]) -> None:
    columns = [*both("us of 100", "us of 1,000", "growth"), "Target"]
    table = Table(session, "The time to connect a peer", ["Transport"], columns)
    for transport in TRANSPORTS:
        small, large = results.get((transport, 100)), results.get((transport, 1000))
        if small and large:
            add_growth(table, [transport], "connect us", small, large)


def matching(session: Session) -> None:
    columns = [*both("us in 10,000", "us in 100,000", "growth"), "Target"]
    table = Table(session, "The time of a match", ["Queue", "Mask"], columns)
    for row in itertools.product(("posted", "unexpected"), ("full", "any-source", "any-tag")):
        if session.wants(*row):
            small, large = (
                medians(session, 5, "self", "match", *row, count) for count in (10_000, 100_000)
            )
            add_growth(table, list(row), "us", small, large)


def fan_in(session: Session) -> None:
    title = "Fan-in from 32 senders: the least share over the greatest"
    columns = [*both("ms to hear all", "share"), "Target"]
    table = Table(session, title, ["Transport", "Bytes"], columns)
    for row in itertools.product(("sm", "tcp"), (8, 8 * KIB)):
        if session.wants(*row):
            theirs, ours = medians(session, 3, row[0], "fan-in", row[1])
            cells = [it[name] for it in (theirs, ours) for name in ("heard ms", "share")]
            table.add(row, [*cells, LEAST_SHARE], ours["share"] >= LEAST_SHARE)
