"""What a group's calls raise. A bad argument raises ValueError or TypeError instead."""

from collections.abc import Iterable


class GroupError(Exception):
    """The group is broken, or did not start. Shrink a broken group to go on, or close it."""

    def __init__(self, text: str, ranks: Iterable[int] = ()) -> None:
        super().__init__(text)
        self.ranks = list(ranks)


class RankFailedError(GroupError):
    """The `ranks` have died or left. A send or recv whose rank has left breaks no group."""


class MismatchError(GroupError):
    """The `ranks` have made different calls."""


class TimedOutError(GroupError, TimeoutError):
    """The `ranks` have not arrived in time."""

    def __reduce__(self) -> tuple[type, tuple[str, list[int]]]:
        return type(self), (str(self), self.ranks)


class AbortedError(GroupError):
    """The `ranks` have aborted the group."""


class NaNError(GroupError):
    """With `check_nan`, an input of the `ranks` holds a NaN."""
