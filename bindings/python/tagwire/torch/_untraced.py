"""Keeps torch.compile out of the backend, which it would otherwise take for a part of the model."""

from types import FunctionType
from typing import TypeVar

from torch._C._dynamo import eval_frame

Class = TypeVar("Class", bound=type)
SKIP = eval_frame._FrameAction.SKIP


def untraced(kind: Class) -> Class:
    """torch.compiler.disable would import the compiler, and add microseconds to each call."""
    for method in vars(kind).values():
        if isinstance(method, FunctionType):
            method.__dict__["_torchdynamo_disable"] = True
            strategy = eval_frame._FrameExecStrategy(SKIP, SKIP)  # for it, and for what it calls
            eval_frame.set_code_exec_strategy(method.__code__, strategy)
    return kind
