#!/usr/bin/env python3
"""Checks that dependencies point one way, against the table of layers in docs/design.md.

Usage: scripts/layers.py [BUILD_DIRECTORY]
It reads the includes and the Python imports and, given a build, the symbols of its object files.
"""

import collections
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MOST_FILES_IN_A_CIRCLE = 10
NAMES_EVERY_TRANSPORT = "uct/transports.c"

Graph = dict[str, set[str]]


def read_ranks() -> dict[str, int]:
    """Each folder's row. The table lists the top layer first."""
    table = (ROOT / "docs/design.md").read_text().split("## Layers")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`(?:uc[pst]|group).*?) \|", table, re.MULTILINE)
    return {name: rank for rank, row in enumerate(rows) for name in re.findall("`(.*?)`", row)}


def read_includes() -> Graph:
    """Any layer may use the installed headers, whose paths the API fixes."""
    source = ROOT / "src"
    listed = (ROOT / "Makefile.am").read_text().replace("\\\n", " ").split("public_headers =")[1]
    installed = set(re.findall(r"src/(\S+)", listed.splitlines()[0]))
    graph: Graph = {}
    for path in [*source.glob("uc?/**/*.[ch]"), *source.glob("group/**/*.[ch]")]:
        included = set(re.findall(r"#include <((?:uc[pst]|group)/.*)>", path.read_text()))
        graph[str(path.relative_to(source))] = included - installed
    return graph


def read_symbols(build: Path) -> Graph:
    homes: dict[str, str] = {}
    needs: Graph = collections.defaultdict(set)
    for path in [*build.glob("src/uc?/**/.libs/*.o"), *build.glob("src/group/**/.libs/*.o")]:
        name = str(path.parent.parent.relative_to(build / "src") / f"{path.stem}.c")
        if not (ROOT / "src" / name).exists():
            continue  # left from before a move
        for line in subprocess.check_output(["nm", "-g", path], text=True).splitlines():
            kind, symbol = line.split()[-2:]
            if kind == "U":
                needs[name].add(symbol)
            else:
                homes[symbol] = name
    if not needs:
        sys.exit(f"{build} has no object files of the library")
    return {name: {homes[each] for each in used if each in homes} for name, used in needs.items()}


def read_imports() -> Graph:
    """Also those inside functions, and those for type checking alone."""
    sources: dict[str, str] = collections.defaultdict(str)
    for home, package in (
        ("bindings/python", "tagwire"),
        ("bindings/python", "ucxx"),
        ("bindings/python", "distributed_ucxx"),
        ("tools", "ucx_doctor"),
    ):
        for path in (ROOT / home / package).rglob("*"):
            if path.suffix in (".py", ".pyx"):
                name = ".".join(path.relative_to(ROOT / home).with_suffix("").parts)
                sources[name.removesuffix(".__init__")] += path.read_text()
    graph: Graph = {}
    for name, text in sources.items():
        graph[name] = set(re.findall(r"^\s*import ([\w.]+)", text, re.MULTILINE))
        for module, names in re.findall(r"(?m)^\s*from (\S+) c?import (\([^)]*\)|.*)", text):
            parts = {f"{module}.{each}" for each in re.findall(r"\w+", names)} & sources.keys()
            graph[name] |= parts or {module}
    return graph


def circles(graph: Graph) -> set[frozenset[str]]:
    reach = {name: set(needs) for name, needs in graph.items()}
    for middle in graph:
        for reached in reach.values():
            if middle in reached:
                reached |= reach[middle]
    found = {frozenset(b for b in reach[a] if a in reach.get(b, ())) for a in graph}
    return {circle for circle in found if len(circle) > 1}


def faults(graph: Graph, ranks: dict[str, int], most_in_a_circle: int) -> Iterator[str]:
    graph = graph | {NAMES_EVERY_TRANSPORT: set()}
    for name, needs in sorted(graph.items()):
        folder = str(Path(name).parent)
        if folder not in ranks:
            yield f"{folder} is not in the table of layers"
            continue
        for need in sorted(needs):
            other = str(Path(need).parent)
            if other != folder and ranks.get(other, 0) <= ranks[folder]:
                yield f"{name} uses {need}, which is not in a lower layer"
    for circle in circles(graph):
        if len(circle) > most_in_a_circle:
            yield f"these files need each other: {' '.join(sorted(circle))}"


def main() -> None:
    ranks = read_ranks()
    found = list(faults(read_includes(), ranks, 1))
    found += [f"these modules import each other: {sorted(c)}" for c in circles(read_imports())]
    for build in sys.argv[1:]:
        found += faults(read_symbols(Path(build)), ranks, MOST_FILES_IN_A_CIRCLE)
    sys.exit("\n".join(dict.fromkeys(found)) or None)


if __name__ == "__main__":
    main()
