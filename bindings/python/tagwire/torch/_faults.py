"""What follows when a group breaks: the exception, every rank's dumps, and the process's end."""

import contextlib
import os
import sys
import threading
import time

import torch.distributed as dist

from tagwire import Group, GroupError, RankFailedError
from tagwire.torch._settings import Settings
from tagwire.torch._store import poll


def backend_error(error: GroupError, place: str) -> Exception:
    """Like the library's error, it has the `ranks` of the group that are to blame."""
    failure = dist.DistBackendError(f"tagwire: {place}: {error}")
    failure.ranks, failure.__cause__ = error.ranks, error
    return failure


def end_process(failure: Exception, why: str = "as TORCH_NCCL_ASYNC_ERROR_HANDLING asks") -> None:
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
        print(f"{failure}\nEnding the process, {why}.", file=sys.stderr, flush=True)
    os.abort()


class Dumps:
    """Makes the whole job dump when any of its groups breaks.

    The members of that group do so by themselves. The other ranks hear of it through the store of
    the default group.
    """

    def __init__(self, store: dist.Store, job_size: int, settings: Settings) -> None:
        self.store, self.job_size, self.settings = store, job_size, settings
        self.groups: set[Group] = set()
        self.lock = threading.Lock()
        self.has_dumped = False
        self.is_over = False
        self.next_check = self.deadline = 0.0

    def check(self) -> None:
        if not (self.has_dumped or self.is_over) and time.monotonic() >= self.next_check:
            self.next_check = time.monotonic() + self.settings.dump_check
            try:
                if self.store.check(["fault"]):
                    self._dump()
            except RuntimeError:  # the store's process has ended
                self.is_over = True

    def announce(self, broken: Group, error: GroupError) -> None:
        """Waits for the others, since a launcher ends them all as soon as this process has gone."""
        self.groups.discard(broken)  # whose own dump still shows the calls that were pending
        self.deadline = self.deadline or time.monotonic() + self.settings.dump_wait
        living = self.job_size - (len(error.ranks) if isinstance(error, RankFailedError) else 0)
        with contextlib.suppress(RuntimeError):  # the store's process has ended
            self._dump()
            self.store.set("fault", "1")
            poll(lambda: self.store.add("dumped", 0) >= living, self.deadline - time.monotonic())

    def _dump(self) -> None:
        with self.lock:
            if self.has_dumped:
                return
            self.has_dumped = True
            for group in list(self.groups):
                try:
                    group.dump()
                except ValueError:
                    pass  # it has been closed meanwhile
                except OSError as error:
                    print(f"tagwire: {error}", file=sys.stderr)
            self.store.add("dumped", 1)
