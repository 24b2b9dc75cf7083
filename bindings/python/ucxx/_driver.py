"""Keeps a worker progressing for any number of event loops, and waits for its requests."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable
from time import monotonic

from ucxx._lib.libucxx import UCXBufferRequests, UCXRequest, UCXWorker, future_of
from ucxx.exceptions import UCXCloseError, UCXConfigError

MODES = ("blocking", "polling", "thread", "thread-polling")

# A wait spins first, because going to sleep and waking costs tens of microseconds. Each spin that
# is in vain halves the next, down to none; then only an occasional wait tries again.
LONGEST_SPIN = 150e-6
SHORTEST_SPIN = 10e-6
WAITS_BETWEEN_TRIES = 64

# How long operations that complete at once may keep a loop from its other tasks.
TIME_SLICE = 1e-3

# No event tells that a buffer has come free.
RELEASE_POLL = 1e-3


class _LoopState:
    def __init__(self) -> None:
        self.descriptor: int | None = None
        self.spin = LONGEST_SPIN
        self.waits = 0
        self.yield_at = 0.0


class Driver:
    def __init__(self, worker: UCXWorker, mode: str) -> None:
        if mode not in MODES:
            raise UCXConfigError(
                f"the progress mode is one of {', '.join(MODES)}, and not {mode!r}"
            )
        self._worker = worker
        self._mode = mode
        self._loops: dict[asyncio.AbstractEventLoop, _LoopState] = {}
        self._lock = threading.RLock()
        if mode.startswith("thread"):
            worker.start_progress_thread(polling_mode=mode == "thread-polling")
        worker.start_takeover(self._wake_loops)

    def _wake_loops(self) -> None:
        if self._mode.startswith("thread"):
            self._catch_up()
            return
        for loop in list(self._loops):
            with contextlib.suppress(RuntimeError):  # it has been closed
                loop.call_soon_threadsafe(self._catch_up)

    def _catch_up(self) -> None:
        with contextlib.suppress(UCXCloseError):
            self._worker.progress()

    def _on_readable(self) -> None:
        if not self._worker.closed:
            self._worker.progress_and_arm()

    def _poll(self, loop: asyncio.AbstractEventLoop, state: _LoopState) -> None:
        if self._loops.get(loop) is state and not self._worker.closed:
            self._worker.progress()
            loop.call_soon(self._poll, loop, state)

    def attach(self, loop: asyncio.AbstractEventLoop) -> _LoopState:
        with self._lock:
            for closed in [other for other in self._loops if other.is_closed()]:
                self._detach(closed)
            if loop in self._loops:
                return self._loops[loop]
            state = self._loops[loop] = _LoopState()
            if self._mode == "polling":
                loop.call_soon(self._poll, loop, state)
            elif self._mode == "blocking":
                # Its own descriptor, which stays valid until this loop has let go of it.
                state.descriptor = os.dup(self._worker.epoll_file_descriptor)
                loop.add_reader(state.descriptor, self._on_readable)
                self._worker.signal()
                loop.call_soon(self._catch_up)  # on what came while no loop was there
            return state

    def _detach(self, loop: asyncio.AbstractEventLoop) -> None:
        descriptor = self._loops.pop(loop).descriptor
        if descriptor is None:
            return

        def let_go() -> None:
            if not loop.is_closed():
                loop.remove_reader(descriptor)
            os.close(descriptor)

        if loop.is_running() and asyncio._get_running_loop() is not loop:
            loop.call_soon_threadsafe(let_go)
        else:
            let_go()

    def detach_all(self) -> None:
        with self._lock:
            for loop in list(self._loops):
                self._detach(loop)

    def close(self) -> None:
        self.detach_all()
        self._worker.close()

    def _spin(self, request: UCXRequest, state: _LoopState) -> bool:
        state.waits += 1
        patience = LONGEST_SPIN if state.waits % WAITS_BETWEEN_TRIES == 0 else state.spin
        if patience < SHORTEST_SPIN or self._mode.startswith("thread"):
            return False
        has_worked = self._worker.spin(patience)
        if request.completed:
            state.spin = LONGEST_SPIN
        elif not has_worked:
            state.spin /= 2
        return request.completed

    async def wait(self, request: UCXRequest) -> None:
        """Returns when the request has completed, well or not."""
        loop = asyncio.get_running_loop()
        state = self._loops.get(loop) or self.attach(loop)
        if not request.completed and not self._spin(request, state):
            await future_of(request)
        elif monotonic() >= state.yield_at:
            await asyncio.sleep(0)
        else:
            return
        state.yield_at = monotonic() + TIME_SLICE

    async def release(self, is_released: Callable[[], bool], cause: BaseException) -> None:
        """For a call that is about to raise `cause`: returns once its buffers are the caller's.

        Mostly they are at once. Otherwise the wait is short, and so ignores more cancellations.
        """
        try:
            while isinstance(cause, asyncio.CancelledError) and not is_released():
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(RELEASE_POLL)
        finally:
            while not is_released():
                self._worker.spin(RELEASE_POLL)

    async def finish(self, parts: UCXBufferRequests, withdraws: bool = False) -> None:
        """Waits for sends, puts or gets. Whatever it raises, their buffers are free."""
        try:
            for request in parts.requests:
                await self.wait(request)
                request.check_status()
        except BaseException as cause:
            await self.abandon(parts.requests, withdraws, cause)
            raise

    async def abandon(
        self, requests: list[UCXRequest], withdraws: bool, cause: BaseException
    ) -> None:
        for request in requests if withdraws else ():
            request.cancel()
        await self.release(lambda: all([part.release_buffer() for part in requests]), cause)
