"""The verdicts that can be read straight from the dumps."""

from __future__ import annotations

import collections
from collections.abc import Iterator

from ucx_doctor import words
from ucx_doctor.job import Job
from ucx_doctor.verdicts import Verdict
from ucx_doctor.words import duration


def watchdog_reports(job: Job) -> Iterator[Verdict]:
    for process in job.processes:
        if process.is_from_watchdog:
            summary = f"The watchdog of {process.name} reported: {process.cause}"
            yield Verdict("watchdog", True, [process.name], summary)


def slow_paths(job: Job) -> Iterator[Verdict]:
    for process, worker in job.workers:
        peers: dict[tuple[str | None, str], dict[str, None]] = collections.defaultdict(dict)
        for each in worker.endpoints:
            if each.slow_path:
                peer = job.peer(process, each.connection, each.peer)
                peers[each.transport, each.slow_path][peer.name] = None
        for (transport, reason), names in peers.items():
            summary = f"{process.name} takes a slow path to {words.listed(list(names))}."
            details = [f"It uses {transport}: {reason}."]
            yield Verdict("slow_path", False, [process.name, *names], summary, details)


def spread_in_time(job: Job) -> Iterator[Verdict]:
    by_time = sorted(job.processes, key=lambda process: process.time)
    oldest_wait = max((age for _, w in job.workers for age in w.wait_ages), default=None)
    if oldest_wait is not None and (gap := by_time[-1].time - by_time[0].time) > oldest_wait:
        names = [by_time[0].name, by_time[-1].name]
        summary = f"The dumps of {words.listed(names)} are {duration(gap)} apart, by their clocks."
        yield Verdict("dumps_apart", False, names, summary, ["No wait spans them both."])
