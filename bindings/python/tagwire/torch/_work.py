"""The handle of a call, and its future."""

import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import WorkResult

from tagwire import GroupError, RankFailedError, Request
from tagwire.torch._plan import Plan
from tagwire.torch._untraced import untraced

NO_LIMIT = timedelta(0)

in_callbacks: set[int] = set()  # the threads that are running a future's callbacks
asked = threading.local()  # while it has a list `works`, get_future only adds its work to that


class Owner(Protocol):
    def fail(self, error: GroupError, title: str) -> Exception: ...
    def sweep(self, ended: "Work") -> None: ...
    def wait_at_most(self, requests: Sequence[Request[Any]], seconds: float) -> None: ...


@untraced
class Finished(dist.Work):
    """Of a blocking call. One serves for all, as PyTorch only ever waits for it."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


@untraced
class Work(dist.Work):
    """Any thread may conclude it: one that waits or polls, or the one that runs callbacks."""

    def __init__(
        self, owner: Owner, title: str, plan: Plan, requests: Sequence[Request[Any]]
    ) -> None:
        super().__init__()
        self.owner, self.title, self.plan, self.requests = owner, title, plan, requests
        self.is_message = title in ("send", "recv")
        self.number = 0  # among its group's collectives, from 1
        self.limit = NO_LIMIT
        self.spans: list[tuple[int, int]] = []  # of the outputs, once a later call has asked
        self.lock = threading.Lock()
        self.is_concluded = False
        self.failure: Exception | None = None
        self.future: torch.futures.Future | None = None

    def conclude(self) -> None:
        """Blocks until the requests have ended, and delivers their outputs."""
        error = None
        for request in self.requests:
            try:
                request.wait()
            except GroupError as raised:
                error = error or raised
        with self.lock:
            if self.is_concluded:
                return
            if error is not None:
                self.failure = self.owner.fail(error, self.title)
            elif self.plan.afterwards:
                try:
                    self.plan.finish()
                except RuntimeError as raised:
                    self.failure = raised
            self.is_concluded = True

    def precede(self) -> None:
        """Orders the caller's next use of the outputs after the call."""
        self.conclude()

    def has_ended(self) -> bool:
        if not self.is_concluded and all(request.done() for request in self.requests):
            self.conclude()
        return self.is_concluded

    def settle(self) -> bool:
        """As has_ended, for a message that the program may no longer want.

        A receive that was posted just in case outlives its sender at the end of a job. That is an
        error only for a caller who asks.
        """
        (request,) = self.requests
        if not request.done():
            return False
        try:
            request.wait()
        except GroupError as error:
            if self.title == "recv" and isinstance(error, RankFailedError):
                return True
        return self.has_ended()

    def when_ended(self, callback: Callable[[], object], first: int = 0) -> None:
        for index in range(first, len(self.requests)):
            if not self.requests[index].done():
                return self.requests[index].add_done_callback(
                    lambda _, rest=index + 1: self.when_ended(callback, rest)  # type: ignore[misc]
                )
        callback()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self.is_concluded:
            if (limit := timeout or self.limit) > NO_LIMIT:
                self.owner.wait_at_most(self.requests, limit.total_seconds())
            self.conclude()
        self.owner.sweep(self)
        if self.failure is not None:
            raise self.failure
        return True

    def synchronize(self) -> None:
        self.wait()

    def block_current_stream(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        if not self.has_ended():
            return False
        self.owner.sweep(self)
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        self.has_ended()
        return self.failure

    def result(self) -> list[Tensor]:
        self.wait()
        return self.plan.outputs

    def _source_rank(self) -> int:
        if self.title != "recv":
            raise ValueError(f"only a receive has a source rank, and this is {self.title}")
        self.wait()
        return self.requests[0].wait()

    source_rank = _source_rank

    def get_future(self) -> torch.futures.Future:
        if (works := getattr(asked, "works", None)) is not None:
            works.append(self)
            return torch.futures.Future()
        if threading.get_ident() in in_callbacks and not self.is_message:
            # PowerSGD's callbacks wait for further futures, which only this thread could complete.
            self.conclude()
        elif self.title == "all_reduce" and torch._C._current_graph_task_id() >= 0:
            # DDP waits for its futures at the end of the backward pass. To wait just before that
            # is quicker than being woken, and raises the error with its own type.
            torch.autograd.Variable._execution_engine.queue_callback(self.wait)
        return self.own_future()

    def get_future_result(self) -> torch.futures.Future:
        """Its value is the number of a WorkResult, as with NCCL."""

        def result(_: object) -> int:
            if self.failure is None:
                return WorkResult.SUCCESS.value
            is_late = isinstance(self.failure.__cause__, TimeoutError)
            return (WorkResult.TIMEOUT if is_late else WorkResult.COMM_ERROR).value

        return self.own_future().then(result)

    def own_future(self) -> torch.futures.Future:
        if self.future is None:
            # C++ takes Future.set_exception for a result. It sees an error only from a callback.
            ended = torch.futures.Future()
            outcome: list[Any] = []
            self.future = ended.then(lambda _: _unwrap(outcome[0]))
            self.when_ended(lambda: self._deliver(ended, outcome))
        return self.future

    def _deliver(self, ended: torch.futures.Future, outcome: list[Any]) -> None:
        thread = threading.get_ident()
        is_outermost = thread not in in_callbacks
        in_callbacks.add(thread)
        try:
            self.conclude()
            self.owner.sweep(self)
            outcome.append(self.failure or self.plan.outputs)
            ended.set_result(None)
        finally:
            if is_outermost:
                in_callbacks.discard(thread)


def _unwrap(outcome: Exception | list[Tensor]) -> list[Tensor]:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
