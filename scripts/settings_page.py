#!/usr/bin/env python3
"""Rewrites the last section of docs/settings.md from the registry of the build in build/release."""

import itertools
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/settings.md"
UCX_INFO = ROOT / "build/release/prefix/bin/ucx_info"
HEADING = "## Every setting\n"
PREAMBLE = """
<!-- From here on, scripts/settings_page.py writes this page. -->

| Setting | Default | Meaning | Values |
|---|---|---|---|
"""
ENTRY = re.compile(
    r"#\n(?P<help>(# .*\n)+)#\n# syntax: +(?P<syntax>.*)\n#\n"
    r"(?P<name>UCX_\w+)=(?P<default>.*)\n(?P<aliases>(# .*\n?)*)"
)


class Setting(NamedTuple):
    name: str
    default: str
    meaning: str
    syntax: str


def read_registry() -> Iterator[Setting]:
    # With no environment, and in an empty folder, the values are the defaults.
    with tempfile.TemporaryDirectory() as empty:
        listing = subprocess.check_output(
            [UCX_INFO, "-fa"], env={"HOME": empty}, cwd=empty, text=True
        )
    _title, *entries = listing.strip().split("\n\n")
    for text in entries:
        entry = ENTRY.fullmatch(text + "\n")
        if entry is None:
            sys.exit(f"cannot read this output of ucx_info:\n{text}")
        meaning = " ".join(line.removeprefix("# ") for line in entry["help"].splitlines())
        if aliases := re.findall(r"UCX_\w+", entry["aliases"]):
            meaning += f" Also spelled {' and '.join(aliases)}."
        yield Setting(entry["name"], entry["default"], meaning, entry["syntax"])


def escaped(text: str) -> str:
    return re.sub(r"[\\`*<|\[]", r"\\\g<0>", text)


def rows() -> Iterator[str]:
    """Neighbours that differ only in name share a row."""
    for (default, meaning, syntax), alike in itertools.groupby(read_registry(), lambda s: s[1:]):
        names = ", ".join(f"`{setting.name}`" for setting in alike)
        shown = default and f"`{default}`"
        yield f"| {names} | {shown} | {escaped(meaning)} | {escaped(syntax)} |\n"


def current_page() -> str:
    return PAGE.read_text().partition(HEADING)[0] + HEADING + PREAMBLE + "".join(rows())


if __name__ == "__main__":
    if not UCX_INFO.exists():
        sys.exit(f"there is no {UCX_INFO}; scripts/demo builds it")
    PAGE.write_text(current_page())
