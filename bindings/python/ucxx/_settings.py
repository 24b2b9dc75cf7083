"""The package's own settings, and its defaults for the library's."""

import os
from collections.abc import Callable, Mapping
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
OTHER_NAMES = {"RNDV_FRAG_MEM_TYPE": ("RNDV_FRAG_MEM_TYPES", "FRAG_MEM_TYPE")}

Value = TypeVar("Value")


def from_environment(
    given: Value | None, name: str, parse: Callable[[str], Value], default: Value
) -> Value:
    text = os.environ.get(name, "").strip().strip("\"'")
    if given is not None or not text:
        return default if given is None else given
    try:
        return parse(text)
    except ValueError as error:
        raise UCXConfigError(f"bad value {text!r} for {name}: {error}") from None


def parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) >> 63:
        raise ValueError("expected a plain number")
    return int(text)


def parse_seconds(text: str) -> float:
    if not (seconds := float(text.removesuffix("s"))) >= 0:
        raise ValueError("expected a number of seconds, or inf")
    return seconds


def effective_options(
    options: Mapping[str, object], env_takes_precedence: bool
) -> dict[str, object]:
    changed = libucxx.UCXConfig().get(only_changed=True)
    whole = {"CUDA_COPY_MAX_REG_RATIO": "1.0"} if _bar1.covers_every_gpu() else {}
    defaults = {
        name: value
        for name, value in (DEFAULT_OPTIONS | whole).items()
        if name not in changed
        and not any(f"UCX_{known}" in os.environ for known in (name, *OTHER_NAMES.get(name, ())))
    }
    given = {
        name.upper(): value
        for name, value in options.items()
        if not (env_takes_precedence and f"UCX_{name.upper()}" in os.environ)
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
