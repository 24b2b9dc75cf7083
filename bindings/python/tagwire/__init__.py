"""Groups of processes: collective calls, shared windows, and a membership that can change.

>>> with tagwire.Group.from_env() as group:
...     group.all_reduce(gradients)
"""

from tagwire._core import Buffer, Group, Request, Window, unique_id
from tagwire._errors import (
    AbortedError,
    GroupError,
    MismatchError,
    NaNError,
    RankFailedError,
    TimedOutError,
)

__all__ = [
    "AbortedError",
    "Buffer",
    "Group",
    "GroupError",
    "MismatchError",
    "NaNError",
    "RankFailedError",
    "Request",
    "TimedOutError",
    "Window",
    "unique_id",
]
