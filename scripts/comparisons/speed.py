"""The sections that time ucx_perftest on both libraries. A ratio is OpenUCX's time over ours."""

import secrets
import statistics
import tempfile
from collections.abc import Sequence
from functools import partial

from . import plot, programs
from .perftest import Case, Run, iterations_in, measure
from .session import KIB, MIB, TAGWIRE, Session, median_ratio, notes_of, ratios, run
from .table import Table, extremes, median_time

LABELS = ("Transport", "Test", "Bytes")
FIGURES = ("OpenUCX us", "Tagwire us", "Ratio", "Range")
SIZES = (8, 8 * KIB, MIB)
TUNED_SIZES = (8, 8 * KIB, 64 * KIB, MIB)
TRANSPORTS = ("sm", "tcp")
LEVEL = 1.0
OF_BARE_TLS = 0.9
OF_A_LOW_LIMIT = 0.9  # the target, where the machine itself cannot reach the stated one
TAG_TARGETS = {
    Case("sm", "tag_lat", 8): 1.15,
    Case("sm", "tag_lat", 256): 1.5,
    Case("sm", "tag_lat", KIB): 1.5,
    Case("sm", "tag_lat", 8 * KIB): 1.5,
    Case("sm", "tag_lat", 64 * KIB): 1.7,
    Case("sm", "tag_lat", MIB): 1.8,
    Case("sm", "tag_lat", 16 * MIB): 1.85,
    Case("sm", "tag_bw", 8): 2.0,
    Case("sm", "tag_bw", KIB): 1.5,
    Case("sm", "tag_bw", 8 * KIB): 2.2,
    Case("sm", "tag_bw", 64 * KIB): 1.4,
    Case("sm", "tag_bw", MIB): 1.9,
    Case("tcp", "tag_lat", 8): 1.15,
    Case("tcp", "tag_lat", 64 * KIB): 3.3,
    Case("tcp", "tag_lat", MIB): 4.5,
    Case("tcp", "tag_bw", 8): 25.0,
    Case("tcp", "tag_bw", MIB): 4.5,
}
SERVICE_TARGETS = {
    Case("sm", "ucp_am_lat", 8): 1.05,
    Case("sm", "tag_lat", 8, "--touch"): 1.05,
    Case("sm", "tag_bw", MIB, "--both-ways"): 1.05,
}


def times(runs: Sequence[Run]) -> list[float]:
    return [each.microseconds for each in runs]


def figures(theirs: Sequence[float], ours: Sequence[float]) -> list[object]:
    each = ratios(theirs, ours)
    return [median_time(theirs), median_time(ours), statistics.median(each), extremes(each)]


def measure_limit(session: Session, case: Case) -> Run:
    output = run([programs.floor(), *session.cpus, case.transport, case.test, case.size])
    return Run(float(notes_of(output)["us"]), 0, 0)


def print_startup(name: str, runs: Sequence[Run]) -> None:
    milliseconds = statistics.median(each.startup_ms for each in runs)
    mebibytes = statistics.median(each.startup_mib for each in runs)
    print(f"\n{name} starts in {milliseconds:.1f} ms, and adds {mebibytes:.1f} MiB, over sm.")


def tags(session: Session) -> None:
    table = Table(session, "Tagged messages", LABELS, [*FIGURES, "Limit", "Target"])
    points = []
    over_sm: dict[str, list[Run]] = {}
    for case, target in TAG_TARGETS.items():
        if not session.wants(*case.labels):
            continue
        iterations = iterations_in(0.15, case, measure(session, session.openucx, case, None))
        contenders = [
            partial(measure_limit, session, case),
            partial(measure, session, session.openucx, case, iterations),
            partial(measure, session, TAGWIRE, case, iterations),
        ]
        runs = session.alternate(contenders, 11)
        bare, theirs, ours = map(times, runs)
        ratio, limit = median_ratio(theirs, ours), median_ratio(theirs, bare)
        goal = target if limit >= target else OF_A_LOW_LIMIT * limit
        table.add(case.labels, [*figures(theirs, ours), limit, goal], ratio >= goal)
        points.append(plot.Point(f"{case.transport} {case.test}", case.size, ratio, limit))
        if case.transport == "sm":
            over_sm.setdefault("OpenUCX", []).extend(runs[1])
            over_sm.setdefault("Tagwire", []).extend(runs[2])
    for name, started in over_sm.items():
        print_startup(name, started)
    if session.plot and points:
        session.plot.write_text(plot.draw(points), encoding="utf-8")


def compare(
    session: Session,
    title: str,
    cases: Sequence[Case],
    target: float = LEVEL,
    seconds: float = 0.05,
    tuning: dict[str, str] | None = None,
) -> None:
    """`tuning` holds settings for OpenUCX alone."""
    table = Table(session, title, LABELS, [*FIGURES, "Target"])
    for case in cases:
        if not session.wants(*case.labels):
            continue
        on_openucx = partial(measure, session, session.openucx, case, settings=tuning)
        iterations = iterations_in(seconds, case, on_openucx(None))
        contenders = [
            partial(on_openucx, iterations),
            partial(measure, session, TAGWIRE, case, iterations),
        ]
        theirs, ours = map(times, session.alternate(contenders, 7))
        goal = SERVICE_TARGETS.get(case, target)
        table.add(case.labels, [*figures(theirs, ours), goal], median_ratio(theirs, ours) >= goal)


def tuned(session: Session) -> None:
    cases = [Case("tcp", test, size) for test in ("tag_lat", "tag_bw") for size in TUNED_SIZES]
    segments = {"UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "256k"}
    compare(session, "OpenUCX with 256k TCP segments", cases, tuning=segments)


def encrypted(session: Session) -> None:
    """Here the ratio is a bare TLS socket's time over ours."""
    columns = ["Bare TLS us", "Tagwire us", "Ratio", "Range", "Target"]
    table = Table(session, "Encrypted messages", LABELS, columns)
    cases = [Case("tcp", test, size) for test in ("tag_lat", "tag_bw") for size in SIZES]
    with tempfile.NamedTemporaryFile("w") as secret:
        print(secrets.token_hex(), file=secret, flush=True)
        settings = {"UCX_SECRET_FILE": secret.name}
        for case in (case for case in cases if session.wants(*case.labels)):
            on_tagwire = partial(measure, session, TAGWIRE, case, settings=settings)
            contenders = [
                partial(measure_limit, session, case._replace(transport="tls")),
                partial(on_tagwire, iterations_in(0.15, case, on_tagwire(None))),
            ]
            bare, ours = map(times, session.alternate(contenders, 11))
            met = median_ratio(bare, ours) >= OF_BARE_TLS
            table.add(case.labels, [*figures(bare, ours), OF_BARE_TLS], met)


def services(session: Session) -> None:
    tests = "ucp_am_lat ucp_am_bw stream_lat stream_bw ucp_put_lat ucp_put_bw ucp_get ucp_fadd"
    cases = [
        Case(transport, test, size)
        for transport in TRANSPORTS
        for test in tests.split()
        for size in ([8] if test == "ucp_fadd" else SIZES)
    ]
    compare(session, "Active messages, streams, put, get and atomics", cases)


def realistic(session: Session) -> None:
    variants = [
        ("tag_lat", "--touch"),
        ("tag_bw", "--touch -O 16"),
        ("tag_bw", "--both-ways"),
        ("tag_lat", "-E sleep"),
        ("tag_bw", "-E sleep"),
    ]
    cases = [
        Case(transport, test, size, options)
        for transport in TRANSPORTS
        for test, options in variants
        for size in SIZES
    ]
    compare(session, "Data written and read, both directions, and sleeping", cases)


def rdma(session: Session) -> None:
    cases = [
        Case(transport, test, size)
        for transport in ("rc", "ud")
        for test, sizes in (("tag_lat", (8, 64 * KIB, MIB)), ("tag_bw", (8, 64 * KIB)))
        for size in sizes
    ]
    compare(session, "RDMA, in emulation", cases, target=0.95, seconds=0.3)
