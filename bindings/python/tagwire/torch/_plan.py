"""How one call of torch.distributed is to be made: tensors as buffers, and the library's calls.

The library takes contiguous memory. Any other tensor goes through a contiguous copy, so elements
are matched by their indices even if the ranks' tensors have different strides.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tagwire import Buffer

NUMBERS = [f"{kind}int{bits}" for kind in ("", "u") for bits in (8, 16, 32, 64)]
NUMBERS += ["bool", "float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"]
NUMBERS += ["complex32", "complex64", "complex128"]
TYPE_NAMES = {getattr(torch, name): name for name in NUMBERS}
# Some dtypes have no kernel that copies them, but an integer of their size has.
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
PLAIN_TYPES = frozenset((Tensor, torch.nn.Parameter))
STRIDED = torch.strided


class HasNoValues(NotImplementedError):
    """The tensor is on the meta device."""


def is_direct(tensor: Tensor) -> bool:
    """Whether the tensor's memory holds its values, in order."""
    if tensor.layout is not STRIDED or not (tensor.is_cpu or tensor.is_cuda):
        kind = HasNoValues if tensor.is_meta else NotImplementedError
        raise kind(
            f"tagwire cannot make this call with a {tensor.layout} tensor on {tensor.device}"
        )
    return (
        type(tensor) in PLAIN_TYPES
        and tensor.is_contiguous()
        and not (tensor.is_neg() or tensor.is_conj())
    )


def refuse_quantized(tensor: Tensor) -> None:
    if tensor.is_quantized:
        raise NotImplementedError("tagwire cannot move the scale of a quantized tensor")


def copy(target: Tensor, source: Tensor) -> None:
    """Unseen by autograd, like the library's own writes."""
    with torch.inference_mode():
        if type(target) in PLAIN_TYPES:
            target = target.data
        if target.dtype not in TYPE_NAMES:
            target, source = (it.view(INTEGERS[it.itemsize]) for it in (target, source))
        if 0 in target.stride() and target.numel() > 0:
            target, source = without_repeats(target, source)
        target.copy_(source)


def without_repeats(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """An expanded target can hold only values that repeat where its elements do."""
    index = tuple(slice(None if stride else 1) for stride in target.stride())
    held = source[index].expand_as(source)
    # As bytes, so that a NaN equals itself.
    bits = (it.clone(memory_format=torch.contiguous_format) for it in (held, source))
    if not torch.equal(*(it.view(-1).view(torch.uint8) for it in bits)):
        raise RuntimeError("tagwire: an expanded tensor cannot hold this result; clone() it first")
    return target[index], source[index]


def room_for(tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """New memory that holds the tensors end to end, and a view of it for each."""
    first, counts = tensors[0], [tensor.numel() for tensor in tensors]
    for tensor in tensors:
        is_direct(tensor)
        refuse_quantized(tensor)
        require_same_dtype(first, tensor)
    whole = torch.empty(sum(counts), dtype=first.dtype, device=first.device)
    parts = whole.split(counts)
    return whole, [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def packed(tensors: Sequence[Tensor]) -> Tensor:
    whole, parts = room_for(tensors)
    for part, tensor in zip(parts, tensors, strict=True):
        copy(part, tensor)
    return whole


def require_same_dtype(one: Tensor, other: Tensor) -> None:
    if one.dtype is not other.dtype:
        raise TypeError(f"the tensors must have one dtype, not {one.dtype} and {other.dtype}")


class Plan:
    """`steps` are calls on a Group, by name. Once they have ended, `finish` delivers `outputs`."""

    __slots__ = ("rank", "size", "steps", "outputs", "afterwards", "on_gpu")

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.steps: list[tuple[str, tuple[Any, ...]]] = []
        self.outputs: list[Tensor] = []
        self.afterwards: list[Callable[[], object]] = []
        self.on_gpu: tuple[Tensor, ...] = ()  # the CUDA tensors among the steps' buffers

    def call(self, name: str, *arguments: object) -> None:
        self.steps.append((name, arguments))

    def buffer_of(self, tensor: Tensor) -> Buffer:
        """Of a direct tensor. A dtype that the library lacks can be moved, but not reduced."""
        dtype: Any = TYPE_NAMES.get(tensor.dtype)
        if dtype is None:
            refuse_quantized(tensor)
            import numpy

            dtype = numpy.dtype(f"V{tensor.itemsize}")
        if tensor.is_cuda:
            self.on_gpu += (tensor,)
        return Buffer(tensor.data_ptr(), tensor.numel(), dtype, tensor)

    def read(self, tensor: Tensor) -> Buffer:
        return self.buffer_of(tensor if is_direct(tensor) else packed([tensor]))

    def read_beside(self, tensor: Tensor, output: Tensor, in_place_at: int | None) -> Buffer:
        """Copies an input that overlaps the output, unless it starts that many bytes later."""
        require_same_dtype(tensor, output)
        if is_direct(tensor):
            offset = tensor.data_ptr() - output.data_ptr()
            if offset == in_place_at or not -tensor.nbytes < offset < output.nbytes:
                return self.buffer_of(tensor)
        return self.buffer_of(packed([tensor]))

    def write(self, tensor: Tensor, keeps_values: bool = False) -> Buffer:
        if not is_direct(tensor):
            return self.write_all([tensor], keeps_values)
        self.outputs.append(tensor)
        return self.buffer_of(tensor)

    def write_all(self, tensors: Sequence[Tensor], keeps_values: bool = False) -> Buffer:
        whole, parts = room_for(tensors)
        pairs = list(zip(tensors, parts, strict=True))
        for tensor, part in pairs if keeps_values else ():
            copy(part, tensor)

        def unpack() -> None:
            for tensor, part in pairs:
                copy(tensor, part)

        self.outputs += tensors
        self.afterwards.append(unpack)
        return self.buffer_of(whole)

    def finish(self) -> None:
        while self.afterwards:
            self.afterwards.pop()()
