"""Checks the cost model: the protocol that Tagwire picks, against each that can be forced."""

import itertools
import re
from functools import partial

from .perftest import Case, iterations_in, measure
from .session import KIB, MIB, TAGWIRE, Session, median_ratio, run
from .speed import LABELS, times
from .table import Table, median_time

MOST_LOSS = 1.1
SIZES = (8, KIB, 4 * KIB, 16 * KIB, 32 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB)
FORCED = {
    "Eager": {"UCX_RNDV_THRESH": "inf"},
    "Stream": {"UCX_RNDV_THRESH": "0", "UCX_RNDV_SCHEME": "am"},
    "Get": {"UCX_RNDV_THRESH": "0", "UCX_RNDV_SCHEME": "get_zcopy", "UCX_SM_RELAY": "n"},
    "Put": {"UCX_RNDV_THRESH": "0", "UCX_RNDV_SCHEME": "put_zcopy"},
}
POSSIBLE = {"sm": list(FORCED), "tcp": ["Eager", "Stream"]}


def picked(case: Case) -> str:
    output = run([TAGWIRE / "bin" / "ucx_info", "-e", "-u", "t"], {"UCX_TLS": case.transport})
    ranges: list[tuple[str, str]] = re.findall(r"^# +\d+\.\.(\d+|inf) +(.+)$", output, re.MULTILINE)
    name = next(name for longest, name in ranges if case.size <= float(longest))
    ahead = re.search(r"ahead of its match up to (\d+) ", output)
    if ahead and case.size <= int(ahead[1]) and not name.endswith("eager"):
        return f"ahead of its match, or {name}"
    return name


def choices(session: Session) -> None:
    columns = ["Picked", "Picked us", *(f"{name} us" for name in FORCED), "Over the best", "Target"]
    table = Table(session, "The choice of protocol", LABELS, columns)
    for row in itertools.product(POSSIBLE, ("tag_lat", "tag_bw"), SIZES):
        case = Case(*row)
        if not session.wants(*case.labels):
            continue
        iterations = iterations_in(0.03, case, measure(session, TAGWIRE, case, None))
        names = POSSIBLE[case.transport]
        contenders = [
            partial(measure, session, TAGWIRE, case, iterations, settings)
            for settings in ({}, *(FORCED[name] for name in names))
        ]
        automatic, *forced = map(times, session.alternate(contenders, 7))
        loss = max(median_ratio(automatic, each) for each in forced)
        medians = dict(zip(names, map(median_time, forced), strict=True))
        cells = [picked(case), median_time(automatic), *(medians.get(name, "") for name in FORCED)]
        table.add(case.labels, [*cells, loss, MOST_LOSS], loss <= MOST_LOSS)
