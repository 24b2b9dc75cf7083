"""The manual's pages, as prose and fenced blocks."""

import dataclasses
import itertools
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^( *)(```+|~~~+)(.*)\n((?:.*\n)*?) *\2$", re.MULTILINE)


@dataclasses.dataclass
class Snippet:
    page: Path
    line: int
    language: str
    text: str
    output: str = ""  # the `text` block that follows it

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def prose(page):
    return BLOCK.sub("", page.read_text())


def snippets(page):
    """An output block that follows nothing is given as it is, so that it fails."""
    source = page.read_text()
    blocks = [
        Snippet(page, source.count("\n", 0, block.start()) + 1, block[3].strip(), block[4])
        for block in BLOCK.finditer(source)
    ]
    found = blocks[:1]
    for before, block in itertools.pairwise(blocks):
        if block.language == "text" and before.language in ("sh", "python", "sh torch"):
            before.output = block.text
        else:
            found.append(block)
    return found
