"""The command line."""

from __future__ import annotations

import argparse
import json
import os
import re
import resource
import signal
import sys
from pathlib import Path

from ucx_doctor import dump, hangs, live, perfetto, procfs, prometheus, reader, text, words
from ucx_doctor.dump import Process
from ucx_doctor.job import Job
from ucx_doctor.reader import InputError
from ucx_doctor.verdicts import Verdict

HEALTHY, HUNG, BAD_INPUT = range(3)
DEFAULT_WAIT = 2.0
LONGEST_WAIT = 86400
PIDS = re.compile(r"[,\s]*(\d{1,10}([,\s]+|$))+", re.ASCII)  # as pgrep and pidof list them


def _seconds(given: str) -> float:
    if re.fullmatch(r"(\d+\.?\d*|\.\d+)s?", given) and float(given.rstrip("s")) <= LONGEST_WAIT:
        return float(given.rstrip("s"))
    raise argparse.ArgumentTypeError(f"expected seconds up to {LONGEST_WAIT}, not {given!r}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ucx_doctor",
        description="Shows what processes that use Tagwire are waiting for, and why they hang.",
        epilog="Exit status: 0 if no hang was found, 1 if one was, 2 if an input was of no use.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="PID|FILE",
        help="a running process, a dump, or saved output of --json",
    )
    parser.add_argument(
        "--wait",
        type=_seconds,
        default=DEFAULT_WAIT,
        metavar="SECONDS",
        help="how long a wait must have lasted to count (default: %(default)g)",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the verdicts and dumps as JSON")
    form.add_argument("--prometheus", action="store_true", help="print only the metrics")
    parser.add_argument("--trace", metavar="FILE", help="also write a timeline for Perfetto")
    return parser


def _gather(options: argparse.Namespace) -> tuple[list[Process], list[str]]:
    dumps: list[Process] = []
    errors = []
    pids: list[int] = []
    for name in options.inputs:
        try:
            if PIDS.fullmatch(name) and not os.path.isfile(name):
                pids += map(int, re.findall(r"\d+", name))
            elif name.isdecimal() and procfs.state(int(name)) != "gone":
                raise InputError(
                    f"is both a process and a file; write '{name},' for one, ./{name} for the other"
                )
            else:
                dumps += reader.read_file(name)
        except InputError as error:
            errors.append(f"{name} {error}")
    answers, complaints = live.gather(pids, options.wait, twice=not options.prometheus)
    return dumps + answers, errors + complaints


def _write_trace(job: Job, path: str) -> list[str]:
    if os.path.isfile(path):
        try:
            reader.read_file(path)
            return [f"{path} is a dump, so --trace has not overwritten it"]
        except InputError:
            pass
    try:
        Path(path).write_text(json.dumps(perfetto.trace(job)))
    except OSError as error:
        return [f"{path} cannot be written: {error.strerror}"]
    return []


def _json_report(job: Job, verdicts: list[Verdict], errors: list[str]) -> str:
    report = {
        "format": dump.REPORT_FORMAT,
        "version": dump.VERSION,
        "verdicts": list(map(vars, verdicts)),
        "errors": errors,
        "dumps": [process.to_json() for process in job.processes],
    }
    return json.dumps(report) + "\n"


def main() -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    options = _parser().parse_intermixed_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # a socket a worker

    dumps, errors = _gather(options)
    job = Job(dumps, options.wait)
    found = [] if options.prometheus else hangs.diagnose(job)
    if options.trace is not None and dumps:
        errors += _write_trace(job, options.trace)
    if options.prometheus:
        errors += [f"{each.name} is not calling progress" for each in dumps if not each.workers]
        output = prometheus.exposition(job)
    elif options.json:
        output = _json_report(job, found, errors)
    else:
        output = text.report(job, found) if dumps else ""
    encoding = "utf-8" if options.prometheus else sys.stdout.encoding
    sys.stdout.buffer.write(output.encode(encoding, "backslashreplace"))
    sys.stdout.flush()
    for error in errors:
        print(f"ucx_doctor: {words.printable(error)}", file=sys.stderr)
    return BAD_INPUT if errors else HUNG if any(verdict.hang for verdict in found) else HEALTHY
