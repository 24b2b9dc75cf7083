"""Keeps a worker progressing for any number of event loops, and waits for its requests."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable

from ucxx._lib.libucxx import Spinner, UCXBufferRequests, UCXRequest, UCXWorker, future_of
from ucxx.exceptions import UCXCloseError, UCXConfigError

MODES = ("blocking", "polling", "thread", "thread-polling")

# How long operations that complete at once may keep a loop from its other tasks.
TIME_SLICE = 1e-3

# No event tells that a buffer has come free.
RELEASE_POLL = 1e-3


class _LoopState:
    def __init__(self, spinner: Spinner) -> None:
        self.descriptor: int | None = None
        self.spinner = spinner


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
        self.spinner = Spinner(worker, False)  # that of the loop which last slept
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
            state = self._loops[loop] = _LoopState(
                Spinner(self._worker, not self._mode.startswith("thread"))
            )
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
            self.spinner = Spinner(self._worker, False)

    def close(self) -> None:
        self.detach_all()
        self._worker.close()

    async def wait(self, request: UCXRequest) -> None:
        """Returns when the request has completed, well or not."""
        if not self.spinner.settle(request):
            await self.sleep_on(request)

    async def sleep_on(self, request: UCXRequest) -> None:
        """The rest of a wait, after `spinner.settle`. The hot paths save a coroutine so."""
        loop = asyncio.get_running_loop()
        spinner = (self._loops.get(loop) or self.attach(loop)).spinner
        if spinner is not self.spinner:
            self.spinner = spinner
            if spinner.settle(request):
                return
        await (asyncio.sleep(0) if request.completed else future_of(request))
        spinner.start_turn(TIME_SLICE)

    async def release(self, is_released: Callable[[], bool], cause: BaseException | None) -> None:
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

    async def finish(self, parts: UCXBufferRequests, are_frames: bool = False) -> None:
        """Waits for sends, puts or gets. Whatever it raises, their buffers are free."""
        try:
            if not self.spinner.settle_all(parts):
                await self._sleep_on_all(parts)
        except BaseException as cause:
            await self.abandon(parts.requests, cause, are_frames)
            raise

    async def _sleep_on_all(self, parts: UCXBufferRequests) -> None:
        await self.sleep_on(parts.advance() or parts.requests[0])
        while (request := parts.advance()) is not None:
            await self.wait(request)

    async def abandon(
        self, requests: list[UCXRequest], cause: BaseException, are_frames: bool = False
    ) -> None:
        """Once the head of several frames has left, its receiver must hear of each frame."""
        if not are_frames or requests[0].cancel():
            for request in requests:
                request.cancel()
        await self.release(lambda: all([part.release_buffer() for part in requests]), cause)
