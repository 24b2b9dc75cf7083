"""Takes members of a given type out of a JSON object, or raises ValueError with the reason."""

from __future__ import annotations

from typing import Any, TypeVar

LARGEST_NUMBER = 2**64

Json = dict[str, Any]
Value = TypeVar("Value")


def optional(source: Json, name: str, kind: type[Value]) -> Value | None:
    value = source.get(name)
    if value is None or type(value) is kind:
        return value
    raise ValueError(f'"{name}" has the wrong type')


def required(source: Json, name: str, kind: type[Value]) -> Value:
    value = optional(source, name, kind)
    if value is None:
        raise ValueError(f'"{name}" is missing')
    return value


def number(source: Json, name: str, default: float | None = None) -> float:
    value = default if source.get(name) is None else source[name]
    if not isinstance(value, (int, float)) or not abs(value) <= LARGEST_NUMBER:
        raise ValueError(f'"{name}" is not a number')
    return value + 0  # a bool becomes 0 or 1


def count(source: Json, name: str) -> int:
    return int(number(source, name, 0))


def bits(source: Json, name: str) -> int | None:
    text = optional(source, name, str)
    return None if text is None else int(text, 16)


def items(source: Json, name: str, kind: type[Value]) -> list[Value]:
    found = optional(source, name, list) or []
    if not all(isinstance(item, kind) for item in found):
        raise ValueError(f'an item of "{name}" has the wrong type')
    return found
