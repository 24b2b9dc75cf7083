"""A library group with the calls that are under way on it."""

import collections
import contextlib
import math
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NoReturn

import torch.distributed as dist
from torch import Tensor

from tagwire import AbortedError, Group, GroupError, NaNError, RankFailedError, Request
from tagwire.torch._faults import Dumps, backend_error, end_process
from tagwire.torch._plan import TYPE_NAMES, Plan
from tagwire.torch._settings import Settings, read_settings
from tagwire.torch._store import Meeting, poll
from tagwire.torch._watcher import watcher
from tagwire.torch._work import Work

WATCH_SECONDS = 0.1


def seconds_of(timeout: timedelta) -> float:
    return timeout.total_seconds() if timeout > timedelta(0) else math.inf


class Channel:
    job_dumps: Dumps | None = None  # the default group's

    def __init__(self, group: Group, name: str, timeout: float, settings: Settings) -> None:
        self.group, self.name, self.timeout, self.settings = group, name, timeout, settings
        self.rank, self.size = group.rank, group.size
        self.collectives: collections.deque[Work] = collections.deque()
        self.collective_count = 0
        self.messages: set[Work] = set()
        self.batch: list[Work] | None = None  # the calls since coalescing began
        self.side_streams: dict[object, Any] = {}  # for collectives, by CUDA device
        self.error: type[GroupError] | None = None  # of the first call that has failed
        self.is_given_up = False
        self.survivors: Group | None = None
        self.dumps = Channel.job_dumps
        if self.dumps is not None:
            self.dumps.groups.add(group)
        watcher.add(self, min(WATCH_SECONDS, settings.dump_check))

    @staticmethod
    def start(
        store: dist.Store, rank: int, size: int, limit: timedelta, key: str, name: str
    ) -> "Channel":
        """`key` is PyTorch's name for the group, and `name` is the one in our errors."""
        timeout = seconds_of(limit)
        if dist.is_initialized():
            settings = read_settings(dist.get_rank(), key)
        else:
            settings = read_settings(rank, None)
        try:
            meeting = Meeting(store, rank, size, timeout)
            group = Group.from_exchange(
                meeting, rank, size, timeout=timeout, settings=settings.library
            )
        except GroupError as error:
            raise backend_error(error, f"rank {rank} of {name}") from error
        if not dist.is_initialized():
            dumps = Dumps(meeting.store, size, settings)
            Channel.job_dumps = dumps if settings.dumps_on_fault else None
        return Channel(group, name, timeout, settings)

    def run(self, title: str, plan: Plan) -> None:
        self.collective_count = number = self.collective_count + 1
        try:
            for name, arguments in plan.steps:
                getattr(self.group, name)(*arguments)
        except (GroupError, ValueError) as error:
            self.raise_for(error, title)
        if self.collectives:
            self._deliver_through(number)
        if plan.afterwards:
            plan.finish()

    def post(self, title: str, plan: Plan) -> Work:
        try:
            requests = [getattr(self.group, f"{name}_async")(*given) for name, given in plan.steps]
        except (GroupError, ValueError) as error:
            self.raise_for(error, title)
        return self.track(Work(self, title, plan, requests))

    def track(self, work: Work) -> Work:
        if work.is_message:
            self.messages.add(work)
        else:
            self.collective_count = work.number = self.collective_count + 1
            self.collectives.append(work)
        if self.batch is not None:
            self.batch.append(work)
        return work

    def is_broken(self) -> bool:
        try:
            self.group.check()
        except (GroupError, ValueError):
            return True
        return False

    def refuse_nan(self, message: Tensor) -> None:
        """The library checks only collectives."""
        if message.dtype in TYPE_NAMES and message.isnan().any():
            error = NaNError(f"rank {self.rank} has a NaN in its input to send", [self.rank])
            self.group.abort(error)
            raise self.fail(error, "send")

    def raise_for(self, error: GroupError | ValueError, title: str) -> NoReturn:
        if isinstance(error, GroupError):
            raise self.fail(error, title) from error
        if self.is_given_up:
            raise self.fail(AbortedError("it was aborted or destroyed", [self.rank]), title)
        raise error

    def sweep(self, ended: Work) -> None:
        self.messages.discard(ended)
        self._deliver_through(ended.number)

    def _deliver_through(self, number: int) -> None:
        """Whoever has seen one collective end may read the outputs of those before it.

        To poll those would not do, since a request seems pending while another thread finishes it.
        """
        with contextlib.suppress(IndexError):  # another thread may be doing this too
            while self.collectives:
                if (first := self.collectives[0]).number <= number:
                    first.conclude()
                elif not first.has_ended():
                    break
                with contextlib.suppress(ValueError):
                    self.collectives.remove(first)

    def look_around(self) -> None:
        """Concludes the calls that nobody waits for, so that their errors are handled too."""
        self._deliver_through(0)
        self.messages -= {work for work in self.messages.copy() if work.settle()}
        if self.dumps is not None:
            self.dumps.check()

    def wait_at_most(self, requests: Sequence[Request[Any]], seconds: float) -> None:
        """The library's time-out names the missing ranks, but it is the whole group's.

        So it is lowered only when the time is up. A callback starts the clock of a message, which
        a wait would start anew.
        """

        def have_ended() -> bool:
            return all(request.done() for request in requests)

        with contextlib.suppress(GroupError, ValueError):  # a request keeps its error
            try:
                self.group.set_timeout(max(seconds, self.timeout))
                for request in requests:
                    request.add_done_callback(lambda _: None)
                if not poll(have_ended, seconds):
                    self.group.set_timeout(seconds)
                    poll(have_ended, math.inf)
            finally:
                self.group.set_timeout(self.timeout)

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout = seconds_of(timeout)
        self.group.set_timeout(self.timeout)

    def fail(self, error: GroupError, title: str) -> Exception:
        failure = backend_error(error, f"{title} failed on rank {self.rank} of {self.name}")
        self.error = self.error or type(error)
        if not self.is_given_up:
            if self.settings.aborts_group:
                self.group.abort(error)
            if self.dumps is not None:
                self.dumps.announce(self.group, error)
            if self.settings.ends_process:
                end_process(failure)
        return failure

    def shrink(self, excluded: list[int], aborts: bool) -> "Channel":
        """After a refusal, a second try that excludes the error's ranks gets the same survivors."""
        place = f"shrink_group failed on rank {self.rank} of {self.name}"
        if aborts:
            self.is_given_up = True
            self.group.abort("it is being shrunk")
        else:
            self._drain()
        try:
            self.survivors = smaller = self.survivors or self.group.shrink(excluded)
        except GroupError as error:
            raise backend_error(error, place) from error
        gone = sorted(set(range(self.size)) - set(smaller.former_ranks))
        if gone != sorted(excluded):
            # PyTorch numbers the new group by the caller's list.
            raise backend_error(RankFailedError(f"the ranks to exclude are {gone}", gone), place)
        self.survivors = None
        smaller.set_timeout(self.timeout)
        return Channel(smaller, f"{self.name} without {gone}", self.timeout, self.settings)

    def _drain(self) -> None:
        for work in self.collectives.copy():
            work.conclude()

    def abort(self) -> None:
        self.is_given_up = True
        self.group.abort("its process group was aborted")
        self.leave()

    def close(self) -> None:
        """The other ranks may need the collectives that this one has started."""
        if not self.group.closed:
            self._drain()
        self.leave()

    def give_up(self) -> list[Work]:
        """Errors no longer end the process. Gives the collectives that are still under way."""
        self.is_given_up = True
        return list(self.collectives.copy())

    def leave(self) -> None:
        self.is_given_up = True
        watcher.remove(self)
        if self.dumps is not None:
            self.dumps.groups.discard(self.group)
        self.group.close()
        for work in (*self.collectives.copy(), *self.messages.copy()):
            work.conclude()
            self.sweep(work)
