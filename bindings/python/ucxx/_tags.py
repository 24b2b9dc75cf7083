"""Turns any hashable into a number that is the same in every process, which `hash` is not.

The top byte says what kind of tag it is, and the other 56 bits which one. A forced number is used
as it is, unless its top byte is one of those. A tag says nothing of its endpoint: the library's
receive from one endpoint keeps them apart.

ucx_doctor turns these numbers back into tags, as docs/dump-format.md describes. For a tag that has
been hashed it needs a name, which the worker is given when the hash is computed.
"""

import dataclasses
import enum
import functools
import hashlib
import numbers
import operator
from collections.abc import Hashable

import numpy

from ucxx._lib import libucxx
from ucxx.types import Tag

BITS = 56
_RANGE = 1 << BITS
# Rare in numbers that programs choose, whether small, negative or made of flags.
DEFAULT, _NUMBER, _NEGATIVE, _DIGEST, _REST, _FORCED_DIGEST = (
    kind << BITS for kind in range(0xD8, 0xDE)
)
_LONGEST_NAME = 200  # characters, which is more than the worker keeps


def give_names_to(worker: libucxx.UCXWorker) -> None:
    """From now on, this worker's dumps show tags as the program wrote them."""
    libucxx.start_naming_tags(worker, _empty_caches)


def _empty_caches() -> None:
    private.cache_clear()
    _hashed.cache_clear()


def is_private(number: int) -> bool:
    """Whether only the endpoint that it came to has a use for a message with this tag."""
    return DEFAULT <= number < _FORCED_DIGEST


@functools.lru_cache(maxsize=1024)
def private(tag: Hashable) -> int:
    text = _describe(tag)
    if text.removeprefix("-").isdecimal() and -_RANGE <= (number := int(text)) < _RANGE:
        return (_NEGATIVE if number < 0 else _NUMBER) | number % _RANGE
    return _hashed(_DIGEST, tag)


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
def _hashed(kind: int, tag: Hashable) -> int:
    hashed = hashlib.blake2b(_describe(tag).encode(), digest_size=BITS // 8)
    number = kind | int.from_bytes(hashed.digest(), "little")
    name = repr(tag)[:_LONGEST_NAME].replace("\0", "\\x00")
    libucxx.name_tag(number, name.encode(errors="backslashreplace"))
    return number


def forced(tag: Hashable) -> int:
    if tag is None:
        raise ValueError("force_tag needs a tag")
    if not isinstance(tag, numbers.Integral | Tag):
        return _hashed(_FORCED_DIGEST, tag)
    number = operator.index(tag)
    if not -(1 << 63) <= number < 1 << 64:
        raise ValueError(f"the tag {number} does not fit in 64 bits")
    number %= 1 << 64
    is_taken = DEFAULT <= number < _FORCED_DIGEST + _RANGE
    return _hashed(_FORCED_DIGEST, number) if is_taken else number
