"""The package's own settings, and its defaults for the library's."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import TypeVar

from ucxx import _bar1
from ucxx._lib import libucxx
from ucxx.exceptions import UCXConfigError

# Where Python's defaults differ from the C library's.
DEFAULT_OPTIONS = {
    "MEMTYPE_CACHE": "n",
    "RNDV_THRESH": "8192",
    "RNDV_FRAG_MEM_TYPE": "cuda",
    "MAX_RNDV_RAILS": "1",
}
LARGEST_COUNT = (1 << 63) - 1
SECONDS_IN = {"": 1, "s": 1, "ms": 1e-3, "us": 1e-6, "m": 60, "h": 3600}

Value = TypeVar("Value")


def from_environment(
    given: Value | None, name: str, parse: Callable[[str], Value], default: Value
) -> Value:
    """An argument goes before the variable, and may be written as that is."""
    if given is not None and not isinstance(given, str):
        return given
    text = (os.environ.get(name, "") if given is None else given).strip().strip("\"'")
    try:
        return parse(text) if text else default
    except ValueError as error:
        raise UCXConfigError(f"bad value {text!r} for {name}: {error}") from None


def parse_count(text: str) -> int:
    if text.lower() == "inf":
        return LARGEST_COUNT
    if found := re.fullmatch(r"(\d*\.?\d+) *(?:([kmgt])(?:i?b)?|b)?", text.lower()):
        count = math.ceil(Fraction(found[1]) * (1 << 10 * " kmgt".index(found[2] or " ")))
        if count <= LARGEST_COUNT:
            return count
    raise ValueError("expected a number such as 1000, 64k or 1.5g, or inf")


def parse_seconds(text: str) -> float:
    number, unit = re.findall(r"(?s)^(.*?) *(ms|us|s|m|h|)$", text.lower())[0]
    with contextlib.suppress(ValueError):
        if (seconds := float(number) * SECONDS_IN[unit]) >= 0:
            return seconds
    raise ValueError("expected a time such as 5, 20s or 500ms; 0 or inf for never")


def is_in_environment(name: str) -> bool:
    """An empty value chooses nothing."""
    return bool(os.environ.get(f"UCX_{name.upper()}", "").strip(" \t\"'"))


def effective_options(
    options: Mapping[str, object], env_takes_precedence: bool
) -> dict[str, object]:
    changed = libucxx.UCXConfig().get(only_changed=True)
    whole = {"CUDA_COPY_MAX_REG_RATIO": "1.0"} if _bar1.covers_every_gpu() else {}
    defaults = {
        name: value for name, value in (DEFAULT_OPTIONS | whole).items() if name not in changed
    }
    given = {
        name.upper(): value
        for name, value in options.items()
        if not (env_takes_precedence and is_in_environment(name))
    }
    return defaults | given


def is_setting(name: str) -> bool:
    """Of the library, in any of its spellings."""
    libucxx.UCXConfig()  # a fault in the environment is raised as itself
    try:
        libucxx.UCXConfig({name: ""})  # an empty value suits them all
    except UCXConfigError:
        return False
    return True
