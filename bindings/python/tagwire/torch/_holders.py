"""Mends the Work that a call gives when it has come through PyTorch's C++.

That is a holder around ours, which passes on only `wait` and `get_future`. Its `is_completed` would
be false for ever, and `dist.recv` could not ask it for the sender. So those methods of PyTorch's
class are replaced by ones that look inside a holder first.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from tagwire.torch._untraced import untraced
from tagwire.torch._work import asked

METHODS = ["is_completed", "is_success", "exception", "result", "get_future_result"]
METHODS += ["_source_rank", "source_rank"]
UNKNOWN_OP_TYPE = 100  # a holder's; Gloo's and NCCL's works have real ones


def _held_by(work: dist.Work) -> dist.Work | None:
    if type(work) is not dist.Work or int(work._get_op_type()) != UNKNOWN_OP_TYPE:
        return None
    found: list[dist.Work] = []
    asked.works = found
    try:
        with contextlib.suppress(RuntimeError):  # another backend's may have no future
            work.get_future()
    finally:
        asked.works = None
    return found[0] if found else None


def _passing_on(name: str) -> Callable[[dist.Work], Any]:
    native = getattr(dist.Work, name)

    def method(work: dist.Work) -> Any:
        held = _held_by(work)
        return native(work) if held is None else getattr(held, name)()

    return method


@functools.cache
def mend_holders() -> None:
    for name in METHODS:
        setattr(dist.Work, name, _passing_on(name))
    untraced(dist.Work)
