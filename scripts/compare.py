"""Runs one ucx_perftest binary on Tagwire and on OpenUCX in turn, and prints the ratios."""

import argparse
import csv
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

BUILD = Path(__file__).resolve().parent.parent / "build"
TAGWIRE = BUILD / "release" / "prefix"
GUEST = BUILD.parent / "test" / "guest" / "boot"
SECONDS_PER_RUN = 0.15


class Row(NamedTuple):
    transport: str
    test: str
    size: int
    target: float  # OpenUCX's time over Tagwire's

    def __str__(self) -> str:
        return f"{self.transport} {self.test} {self.size}"


class Run(NamedTuple):
    microseconds: float
    startup_ms: float
    startup_mib: float


ROWS = [
    Row("sm", "tag_lat", 8, 0.95),
    Row("sm", "tag_lat", 256, 1.0),
    Row("sm", "tag_lat", 1 << 10, 1.0),
    Row("sm", "tag_lat", 8 << 10, 1.1),
    Row("sm", "tag_lat", 64 << 10, 1.2),
    Row("sm", "tag_lat", 1 << 20, 1.4),
    Row("sm", "tag_lat", 16 << 20, 1.4),
    Row("sm", "tag_bw", 8, 1.2),
    Row("sm", "tag_bw", 1 << 10, 0.9),
    Row("sm", "tag_bw", 8 << 10, 1.3),
    Row("sm", "tag_bw", 64 << 10, 1.0),
    Row("sm", "tag_bw", 1 << 20, 1.4),
    Row("tcp", "tag_lat", 8, 1.0),
    Row("tcp", "tag_lat", 64 << 10, 2.0),
    Row("tcp", "tag_lat", 1 << 20, 3.0),
    Row("tcp", "tag_bw", 8, 5.0),
    Row("tcp", "tag_bw", 1 << 20, 3.0),
]
RDMA_ROWS = [
    Row(transport, test, size, 0.95)
    for transport in ("rc", "ud")
    for test, sizes in (("tag_lat", (8, 64 << 10, 1 << 20)), ("tag_bw", (8, 64 << 10)))
    for size in sizes
]


def fetch_openucx() -> Path:
    prefix = BUILD / "openucx"
    if not (prefix / "lib" / "libucp.so.0").exists():
        installer = shutil.which("micromamba") or shutil.which("conda")
        if installer is None:
            sys.exit("compare: install micromamba or conda, or name an OpenUCX with --openucx")
        packages = ["--override-channels", "-c", "conda-forge", "ucx=1.22"]
        subprocess.run([installer, "create", "-y", "-q", "-p", str(prefix), *packages], check=True)
    return prefix


def measure(prefix: Path, row: Row, cpus: str, iterations: int | None) -> Run:
    command = [str(TAGWIRE / "bin" / "ucx_perftest"), "--local", "-f", "-v", "-c", cpus]
    command += ["-t", row.test, "-s", str(row.size)]
    command += ["-n", str(iterations)] if iterations else []
    devices = "rxe0:1,rxe1:1" if row in RDMA_ROWS else "lo"
    settings = {"UCX_TLS": row.transport, "UCX_NET_DEVICES": devices}
    environment = os.environ | settings | {"LD_LIBRARY_PATH": str(prefix / "lib")}
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        sys.exit(f"compare: {row} failed on {prefix}")
    lines = result.stdout.splitlines()
    notes = dict(line[2:].split(": ", 1) for line in lines if line[:2] == "# " and ": " in line)
    if Path(notes["library"]).resolve() != (prefix / "lib" / "libucp.so.0").resolve():
        sys.exit(f"compare: the run meant for {prefix} loaded {notes['library']}")
    final = next(csv.DictReader(line for line in lines if line.startswith(("stage,", "Final:"))))
    startup = notes["start-up"].split()
    return Run(float(final["mean_us"]), float(startup[0]), float(startup[2]))


def alternate(openucx: Path, row: Row, cpus: str, count: int) -> list[tuple[Run, Run]]:
    """Pairs of OpenUCX's run and Tagwire's, of equal length. Which goes first alternates."""
    pace = measure(openucx, row, cpus, None).microseconds * 1e-6
    iterations = 64 * (int(SECONDS_PER_RUN / pace) // 64 + 1)
    pairs = []
    for index in range(count):
        order = (openucx, TAGWIRE) if index % 2 == 0 else (TAGWIRE, openucx)
        runs = {prefix: measure(prefix, row, cpus, iterations) for prefix in order}
        pairs.append((runs[openucx], runs[TAGWIRE]))
    return pairs


def print_startup(pairs: list[tuple[Run, Run]]) -> None:
    for name, runs in zip(("OpenUCX", "Tagwire"), zip(*pairs, strict=True), strict=True):
        milliseconds = statistics.median(run.startup_ms for run in runs)
        mebibytes = statistics.median(run.startup_mib for run in runs)
        print(f"{name} starts in {milliseconds:.1f} ms, and adds {mebibytes:.1f} MiB, over sm")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    parser.add_argument("--openucx", type=Path, help="its prefix (default: conda-forge's 1.22)")
    parser.add_argument("--pairs", type=int, default=11, help="runs of each library for a row")
    parser.add_argument("--cpus", default="0,1", help="the two CPUs to pin to")
    parser.add_argument("--only", default="", help="rows that contain this, such as 'sm tag_bw'")
    parser.add_argument("--rdma", action="store_true", help="rc and ud, in an emulated guest")
    options = parser.parse_args()
    rows = [row for row in (RDMA_ROWS if options.rdma else ROWS) if options.only in f"{row} "]
    if not rows or options.pairs < 1:
        parser.error("that leaves nothing to run")
    openucx = (options.openucx or fetch_openucx()).resolve()
    if options.rdma and "TEST_IN_GUEST" not in os.environ:
        os.environ.setdefault("GUEST_TIMEOUT", "3600")
        command = ["env", "TEST_IN_GUEST=y", sys.executable, __file__, *sys.argv[1:]]
        os.execv(GUEST, [str(GUEST), *command])

    print(f"Each run proves that it loaded libucp from {openucx} or {TAGWIRE}.\n")
    print("| Transport | Test | Bytes | OpenUCX us | Tagwire us | Ratio | Range | Target |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    missed = []
    sm_pairs = []
    for row in rows:
        pairs = alternate(openucx, row, options.cpus, options.pairs)
        ratios = [theirs.microseconds / ours.microseconds for theirs, ours in pairs]
        ratio = statistics.median(ratios)
        times = [statistics.median(pair[side].microseconds for pair in pairs) for side in (0, 1)]
        print(
            f"| {row.transport} | {row.test} | {row.size} | {times[0]:.3f} | {times[1]:.3f} "
            f"| {ratio:.2f} | {min(ratios):.2f}-{max(ratios):.2f} | {row.target} |",
            flush=True,
        )
        missed += [str(row)] if ratio < row.target else []
        sm_pairs += pairs if row.transport == "sm" else []
    print()
    if sm_pairs:
        print_startup(sm_pairs)
    print(f"Below target: {', '.join(missed)}" if missed else "Every row reaches its target.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
