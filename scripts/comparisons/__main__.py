"""Compares Tagwire with OpenUCX, MPI, libfabric, Gloo and the machine's limit, in Markdown."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from . import conda, groups, hosts, libfabric, mpi, nixl, protocols, pytorch, scale, speed
from .session import ROOT, TAGWIRE, RunFailed, Session

GUEST = ROOT / "test" / "guest" / "boot"
PLOT = ROOT / "docs" / "performance.svg"
SECTIONS: dict[str, Callable[[Session], None]] = {
    "tags": speed.tags,
    "tuned": speed.tuned,
    "encrypted": speed.encrypted,
    "hosts": hosts.between,
    "services": speed.services,
    "realistic": speed.realistic,
    "mpi": mpi.pair,
    "all-to-all": mpi.all_to_all,
    "libfabric": libfabric.tags,
    "nixl": nixl.blocks,
    "peers": scale.peers,
    "matching": scale.matching,
    "fan-in": scale.fan_in,
    "protocols": protocols.choices,
    "groups": groups.collectives,
    "torch": pytorch.beside_gloo,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    cases = ", ".join(case.name for case in groups.CASES)
    parser.epilog = f"In the section groups, --rows also takes a case: {cases}."
    parser.epilog += f" In torch: {', '.join(case.name for case in pytorch.CASES)}."
    add = parser.add_argument
    add("--only", nargs="+", choices=SECTIONS, metavar="SECTION", help=", ".join(SECTIONS))
    add("--rows", default="", metavar="WORDS", help="rows with these words, such as 'sm tag_bw'")
    add("--pairs", type=int, help="runs of each library for a row (3 to 25, by section)")
    add("--cpus", default="0,1", help="the two CPUs to pin to")
    add("--openucx", type=Path, metavar="PREFIX", help="default: conda-forge's 1.22")
    add("--plot", nargs="?", type=Path, const=PLOT, help="draw tags (to docs/performance.svg)")
    add("--rdma", action="store_true", help="only rc and ud, in an emulated guest")
    options = parser.parse_args()
    options.cpus = [cpu.strip() for cpu in options.cpus.split(",")]
    if len(options.cpus) != 2 or not all(cpu.isdigit() for cpu in options.cpus):
        parser.error("--cpus takes two numbers, as in 0,1")
    if options.pairs is not None and options.pairs < 1:
        parser.error("--pairs takes at least 1")
    if options.rdma and (options.only or options.plot):
        parser.error("--rdma goes with neither --only nor --plot")
    if options.plot and "tags" not in (options.only or SECTIONS):
        parser.error("--plot needs the section tags")
    if options.plot and not options.plot.parent.is_dir():
        parser.error(f"--plot: there is no folder {options.plot.parent}")
    if options.openucx and not (options.openucx / "lib" / "libucp.so.0").exists():
        parser.error(f"--openucx: there is no lib/libucp.so.0 in {options.openucx}")
    return options


def main() -> int:
    options = parse_options()
    needs_openucx = not set(options.only or SECTIONS) <= {"groups", "libfabric", "nixl", "torch"}
    openucx = (options.openucx or conda.openucx()).resolve() if needs_openucx else Path()
    if options.rdma and "TEST_IN_GUEST" not in os.environ:
        os.environ.setdefault("GUEST_TIMEOUT", "3600")
        command = ["env", "TEST_IN_GUEST=y", f"PYTHONPATH={ROOT / 'scripts'}", sys.executable]
        os.execv(GUEST, [str(GUEST), *command, "-m", "comparisons", *sys.argv[1:]])

    session = Session(openucx, options.cpus, options.pairs, options.rows, options.plot)
    chosen = {name: SECTIONS[name] for name in options.only or SECTIONS}
    if needs_openucx:
        print(f"Each run proves that it loaded libucp from {openucx} or {TAGWIRE}.")
    for name, section in ({"rdma": speed.rdma} if options.rdma else chosen).items():
        start = time.monotonic()
        try:
            section(session)
        except RunFailed as failure:
            print(f"compare: {failure}", file=sys.stderr)
            session.missed.append(f"{name}: a run failed")
        print(f"compare: {name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    if session.missed:
        print("\nShort of the target:\n", *session.missed, sep="\n- ")
        return 1
    if session.row_count == 0:
        sys.exit(f"compare: no row has the words '{options.rows}'")
    print("\nEvery row reaches its target.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
