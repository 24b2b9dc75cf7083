"""Reads a file of dumps, or says why it is of no use."""

from __future__ import annotations

import json
from typing import TextIO

from ucx_doctor import members
from ucx_doctor.dump import DUMP_FORMAT, REPORT_FORMAT, VERSION, Process, process_from

HEAD_LENGTH = 4096  # enough to refuse a file of another kind without reading it all


class InputError(Exception):
    """Its text continues a sentence that begins with the name of the process or file."""


def _read(stream: TextIO) -> list[Process]:
    """A dump gives one process, and the output of `--json` those that it covered."""
    not_a_dump = InputError("is not a Tagwire dump, which is JSON in UTF-8")
    head = stream.read(HEAD_LENGTH)
    if not head:
        raise InputError("is empty")
    if not head.lstrip().startswith("{"):
        raise not_a_dump
    try:
        source = json.loads(head + stream.read())
    except (ValueError, RecursionError) as error:
        if DUMP_FORMAT not in head and REPORT_FORMAT not in head:
            raise not_a_dump from None
        raise InputError(f"is cut short or damaged: {error}") from None
    if source.get("format") not in (DUMP_FORMAT, REPORT_FORMAT):
        raise not_a_dump
    try:
        if (version := members.required(source, "version", int)) > VERSION:
            raise InputError(
                f"has version {version} of the format, and this ucx_doctor reads up to {VERSION}; "
                "use the one from the Tagwire that wrote it"
            )
        dumps = (
            [source] if source["format"] == DUMP_FORMAT else members.items(source, "dumps", dict)
        )
        return [process_from(item) for item in dumps]
    except ValueError as error:
        raise InputError(f"is damaged: {error}") from None


def read_file(file: str | int) -> list[Process]:
    """Takes a path, or a descriptor, which it closes."""
    try:
        with open(file, encoding="utf-8-sig", errors="replace") as stream:
            return _read(stream)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
