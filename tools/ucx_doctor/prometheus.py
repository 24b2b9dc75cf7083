"""The workers' metrics in Prometheus's text format."""

from __future__ import annotations

import re

from ucx_doctor.job import Job

# The format has an escape for a newline alone. The library's own file replaces the same ones.
UNWRITABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def _escaped(text: str) -> str:
    return (
        UNWRITABLE.sub("\N{REPLACEMENT CHARACTER}", text).replace("\\", r"\\").replace("\n", r"\n")
    )


def _label(name: str, value: str) -> str:
    return '{}="{}"'.format(name, _escaped(value).replace('"', r"\""))


def exposition(job: Job) -> str:
    families: dict[str, list[str]] = {}
    for process, worker in job.workers:
        owner = {"host": process.host, "pid": str(process.pid)}
        for metric in worker.metrics:
            name = metric.name
            heading = [f"# HELP {name} {_escaped(metric.help)}", f"# TYPE {name} {metric.type}"]
            for sample in metric.samples:
                labels = ",".join(_label(*pair) for pair in (owner | sample.labels).items())
                families.setdefault(name, heading).append(f"{name}{{{labels}}} {sample.value}")
    return "".join(f"{line}\n" for lines in families.values() for line in lines)
