"""Keeps collectives that share memory in order, even if their tensors go through copies.

The library runs a group's collectives one after the other. But an input is copied when its call is
made, and an output only once its call has ended. So a call may have to wait for an earlier one.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor

from tagwire.torch._plan import PLAIN_TYPES, STRIDED, is_direct
from tagwire.torch._work import Work

Span = tuple[int, int]


def tensors_in(arguments: Iterable[Any]) -> Iterator[Tensor]:
    for argument in arguments:
        if isinstance(argument, Tensor):
            yield argument
        elif isinstance(argument, list | tuple):
            yield from tensors_in(argument)


def span_of(tensor: Tensor) -> Span:
    """Its addresses. A tensor that may not show its memory overlaps only itself."""
    if tensor.layout is not STRIDED or type(tensor) not in PLAIN_TYPES:
        return -id(tensor), 1 - id(tensor)
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    count = 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0
    return tensor.data_ptr(), tensor.data_ptr() + count * tensor.itemsize


def overlap(ones: Sequence[Span], others: Sequence[Span]) -> bool:
    return any(max(a, c) < min(b, d) for a, b in ones for c, d in others)


def await_writers(pending: Sequence[Work], arguments: Sequence[Any], copies: bool) -> None:
    """`copies` says that the call copies even contiguous inputs."""
    tensors = list(tensors_in(arguments))
    copies = copies or not all(it.layout is STRIDED and is_direct(it) for it in tensors)
    rivals = [it for it in pending if not it.is_concluded and (copies or it.plan.afterwards)]
    spans = [span_of(tensor) for tensor in tensors] if rivals else []
    for work in rivals:
        work.spans = work.spans or [span_of(tensor) for tensor in work.plan.outputs]
        if overlap(spans, work.spans):
            work.precede()
