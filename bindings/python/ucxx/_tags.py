"""Turns any hashable into a number that is the same in every process, which `hash` is not.

A private tag has its receiving endpoint's key in the high half. In the low half are a small number
as it is, the default tag, the tag of the rest of a multi-frame message, or a digest.
"""

import dataclasses
import enum
import functools
import hashlib
import itertools
import numbers
import operator
import secrets
from collections.abc import Hashable

import numpy

from ucxx.types import Tag

KEY_MASK = 0xFFFF_FFFF << 32
DEFAULT = 1 << 30
_DIGESTS = 1 << 31

_keys = itertools.count(secrets.randbits(31))
_rests = itertools.count()


def new_key() -> int:
    """Unlike any other in this process, and never 0, where forced tags usually are."""
    return (next(_keys) % (_DIGESTS - 1) + 1) << 32


def agreed_key(description: Hashable) -> int:
    """A key that two processes work out alike without a greeting."""
    return digest(description) & KEY_MASK | 1 << 63


def new_rest() -> int:
    return DEFAULT + 1 + next(_rests) % (DEFAULT - 1)


@functools.lru_cache(maxsize=1024)
def private(tag: Hashable) -> int:
    text = _describe(tag)
    return (
        int(text) if text.isdecimal() and int(text) < DEFAULT else _DIGESTS | digest(tag) % _DIGESTS
    )


def _describe(value: object) -> str:
    """Equal for values that are equal."""
    if isinstance(value, numbers.Integral | Tag):
        return str(operator.index(value))
    if isinstance(value, float | numpy.floating | numpy.bool_):
        number = float(value)
        return str(int(number)) if number.is_integer() else number.hex()
    if isinstance(value, bytes | memoryview):
        return ascii(bytes(memoryview(value)))
    if isinstance(value, str):
        return ascii(str.__str__(value))
    if isinstance(value, tuple):
        return f"({','.join(map(_describe, value))})"
    if isinstance(value, frozenset):
        return f"{{{','.join(sorted(map(_describe, value)))}}}"
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
        return type(value).__name__ + _describe(fields)
    if " at 0x" in repr(value):
        raise TypeError(
            f"{value!r} cannot be a tag: nothing about it is the same in another process"
        )
    return ascii(value)


@functools.lru_cache(maxsize=1024)
def digest(tag: Hashable) -> int:
    return int.from_bytes(
        hashlib.blake2b(_describe(tag).encode(), digest_size=8).digest(), "little"
    )


def forced(tag: Hashable) -> int:
    """A number as it is."""
    if tag is None:
        raise ValueError("force_tag needs a tag")
    if not isinstance(tag, numbers.Integral | Tag):
        return digest(tag)
    number = operator.index(tag)
    if not -(1 << 63) <= number < 1 << 64:
        raise ValueError(f"the tag {number} does not fit in 64 bits")
    return number % (1 << 64)
