"""Shows tags as the program wrote them. docs/dump-format.md has the layout of ucxx's tags."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

FULL_MASK = 2**64 - 1
BITS = 56  # below the top byte, which says what kind of tag it is
DEFAULT, NUMBER, NEGATIVE, HASHED, FRAMES, FORCED_HASHED = range(0xD8, 0xDE)
DEFAULT_TAG = DEFAULT << BITS
FRAMES_MASK = 0xFFFFFFFF << 32  # frames are named by these bits
UCXX = "ucxx"  # the name that the bindings give their default tag


class Label(NamedTuple):
    cell: str  # for a table
    phrase: str  # for a sentence
    is_python: bool = False  # then its bits mean nothing to the reader


def plain(tag: int, name: str | None = None) -> Label:
    text = f"{tag:#x} ({name})" if name else f"{tag:#x}"
    return Label(text, f"tag {text}")


def _hashed(tag: int, name: str | None, remarks: list[str]) -> str:
    if not name:
        name, remarks = f"{tag:#x}", [*remarks, "hashed; no dump has its name"]
    elif name.endswith("..."):
        remarks = [*remarks, f"{tag:#x}"]  # two names that were cut short may look alike
    return f"{name} ({', '.join(remarks)})" if remarks else name


def _forced_number(tag: int) -> str:
    number = tag - 2**64 if tag >> BITS == 0xFF else tag
    return f"{number} (forced)" if number < 10 else f"{number} (forced, {tag:#x})"


def _head(name: str | None) -> tuple[int, str] | None:
    """The name of frames has the number of their message's own tag, and any name of that tag."""
    parts = re.fullmatch(r"([0-9a-f]{1,16}) (.*)", name or "", re.DOTALL)
    return parts and (int(parts[1], 16), parts[2])


def pooled(tables: Iterable[Mapping[int, str]]) -> dict[int, str]:
    """The names of a whole job. A message that nobody receives often has one only at its sender."""
    names = {tag: name for table in tables for tag, name in table.items()}
    heads = (_head(name) for tag, name in names.items() if tag >> BITS == FRAMES)
    return dict(filter(None, heads)) | names


def _frames(name: str | None) -> Label:
    parts = _head(name)
    if parts is None or parts[0] >> BITS == FRAMES:
        return Label("frames", "the frames of a send_multi or send_obj", True)
    head = _python(*parts)
    return Label(f"frames of {head.cell}", f"the frames of a message with {head.phrase}", True)


def _python(tag: int, name: str | None) -> Label:
    kind, value = divmod(tag, 1 << BITS)
    if tag == DEFAULT_TAG:
        return Label("default", "the default tag", True)
    if kind == FRAMES:
        return _frames(name)
    if kind in (NUMBER, NEGATIVE):
        text = str(value if kind == NUMBER else value - (1 << BITS))
    elif kind in (HASHED, FORCED_HASHED):
        text = _hashed(tag, name, [] if kind == HASHED else ["forced"])
    else:
        text = _forced_number(tag)
    return Label(text, f"tag {text}", True)


class Labeller:
    """For one worker, whose own names come first."""

    def __init__(self, own_names: Mapping[int, str], job_names: Mapping[int, str]) -> None:
        self._own_names = own_names
        self._job_names = job_names

    def label(self, tag: int, mask: int | None = None) -> Label:
        if mask not in (None, FULL_MASK):
            return Label(f"{tag:#x}", f"tag {tag:#x} under mask {mask:#x}")
        name = self._name(tag)
        if self._own_names.get(DEFAULT_TAG) != UCXX:
            return plain(tag, name)
        if name is None and tag >> BITS == FRAMES:
            name = self._name(tag & FRAMES_MASK)
        return _python(tag, name)

    def _name(self, tag: int) -> str | None:
        return self._own_names.get(tag) or self._job_names.get(tag)
