"""Tagged messages on libfabric's shm and tcp providers. A ratio is libfabric's time over ours."""

from functools import partial

from . import conda, perftest, programs
from .perftest import WINDOW, Case, Run, iterations_in
from .session import KIB, MIB, TAGWIRE, RunFailed, Session, median_ratio, notes_of, run
from .speed import LABELS, LEVEL, figures, times
from .table import Table

PROVIDERS = {"sm": "shm", "tcp": "tcp"}
CASES = [
    Case(transport, test, size)
    for transport in PROVIDERS
    for test in ("tag_lat", "tag_bw")
    for size in (8, KIB, 8 * KIB, 64 * KIB, MIB)
]
SECONDS_FOR_A_RUN = 0.1
TRIAL_ITERATIONS = 4 * WINDOW


def measure(session: Session, case: Case, iterations: int) -> Run:
    provider = PROVIDERS[case.transport]
    command = [programs.fabric_bench(), *session.cpus, provider, case.test, case.size, iterations]
    notes = notes_of(run(command, {"LD_LIBRARY_PATH": str(conda.libfabric() / "lib")}))
    if (notes["version"], notes["provider"]) != (conda.LIBFABRIC_VERSION, provider):
        raise RunFailed(f"the run used {notes['provider']} of libfabric {notes['version']}")
    return Run(float(notes["us"]), 0, 0)


def tags(session: Session) -> None:
    columns = ["libfabric us", "Tagwire us", "Ratio", "Range", "Target"]
    table = Table(session, f"libfabric {conda.LIBFABRIC_VERSION}", LABELS, columns)
    for case in (case for case in CASES if session.wants(*case.labels)):
        libraries = (
            partial(measure, session, case),
            partial(perftest.measure, session, TAGWIRE, case),
        )
        contenders = [
            partial(each, iterations_in(SECONDS_FOR_A_RUN, case, each(TRIAL_ITERATIONS)))
            for each in libraries
        ]
        theirs, ours = map(times, session.alternate(contenders, 7))
        table.add(case.labels, [*figures(theirs, ours), LEVEL], median_ratio(theirs, ours) >= LEVEL)
