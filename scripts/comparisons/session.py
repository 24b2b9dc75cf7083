"""What the sections share: the options, running a program on a library, and taking turns."""

import os
import shlex
import statistics
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
TAGWIRE = BUILD / "release" / "prefix"
KIB = 1 << 10
MIB = 1 << 20
SECONDS_BEFORE_GIVING_UP = 180

Result = TypeVar("Result")


class RunFailed(Exception):
    def __init__(self, message: str, status: int = 0, output: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.output = output


@dataclass
class Session:
    openucx: Path
    cpus: list[str]
    pairs: int | None
    words: str
    plot: Path | None
    missed: list[str] = field(default_factory=list)
    row_count: int = 0

    def wants(self, *labels: object) -> bool:
        return set(self.words.split()) <= {word for label in labels for word in str(label).split()}

    def alternate(
        self, contenders: Sequence[Callable[[], Result]], usual_pairs: int
    ) -> list[list[Result]]:
        """The results of each contender. Every other round goes in reverse order."""
        results: list[list[Result]] = [[] for _ in contenders]
        turns = list(zip(contenders, results, strict=True))
        for _ in range(self.pairs or usual_pairs):
            for contender, own in turns:
                own.append(contender())
            turns.reverse()
        return results


def ratios(numerators: Sequence[float], denominators: Sequence[float]) -> list[float]:
    return [above / below for above, below in zip(numerators, denominators, strict=True)]


def median_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    return statistics.median(ratios(numerators, denominators))


def notes_of(output: str) -> dict[str, str]:
    """The lines of the form 'name: value'."""
    lines = (line.removeprefix("# ").partition(": ") for line in output.splitlines())
    return {name: value for name, separator, value in lines if separator}


def run(command: Sequence[object], settings: Mapping[str, str] | None = None) -> str:
    """The output of a command that has no UCX settings from our own environment."""
    words = [str(word) for word in command]
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("UCX_")}
    environment = inherited | {"UCX_NET_DEVICES": "lo", **(settings or {})}
    # mpirun passes timeout's SIGTERM on to its ranks, where a SIGKILL would orphan them.
    limit = ["timeout", "--foreground", "--kill-after=5", str(SECONDS_BEFORE_GIVING_UP)]
    result = subprocess.run(
        limit + words, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if result.returncode != 0:
        said = (result.stdout + result.stderr)[-2000:]
        message = f"{shlex.join(words)} with {settings} gave {result.returncode}:\n{said}"
        raise RunFailed(message, result.returncode, result.stdout)
    return result.stdout


def run_on(library: Path, command: Sequence[object], settings: Mapping[str, str]) -> str:
    """As run, for a program that reports the libucp that it loaded."""
    output = run(command, {**settings, "LD_LIBRARY_PATH": str(library / "lib")})
    check_library(library, output)
    return output


def check_library(library: Path, output: str) -> None:
    loaded = notes_of(output).get("library", "no libucp")
    if Path(loaded).resolve() != (library / "lib" / "libucp.so.0").resolve():
        raise RunFailed(f"the run meant for {library} loaded {loaded}")
