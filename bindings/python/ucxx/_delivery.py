"""An endpoint's flush and close, which return only once what was sent is safe, or else raise."""

import asyncio

from ucxx._lib.libucxx import UCXEndpoint, UCXRequest
from ucxx._runtime import Runtime


class Puts:
    """Entered for each put. One that has raised promises nothing, and so needs no flush."""

    def __init__(self) -> None:
        self.running = 0
        self.need_flush = False

    def __enter__(self) -> None:
        self.running += 1

    def __exit__(self, error_type: object, *_: object) -> None:
        self.running -= 1
        self.need_flush |= error_type is None


class Delivery:
    def __init__(self, endpoint: UCXEndpoint, runtime: Runtime) -> None:
        self._ep = endpoint
        self._runtime = runtime
        self._close_lock = asyncio.Lock()
        self._has_told = False  # a close has returned or raised
        self._flushes: list[UCXRequest] = []  # whose results nobody has seen
        self.putting = Puts()

    async def flush(self) -> None:
        """A refusal is told to one flush, so those whose callers have timed out are kept."""
        self._flushes.append(self._ep.flush())
        self.putting.need_flush = False
        await self._check_flushes()

    async def _check_flushes(self) -> None:
        for request in list(self._flushes):
            await self._runtime.driver.wait(request)
            if request in self._flushes:
                self._flushes.remove(request)
            request.check_status()

    async def _deliver(self) -> None:
        for request in self._ep.unfinished_sends:
            await self._runtime.driver.wait(request)
            if not request.is_abandoned:
                request.check_status()
        if self.putting.need_flush or self.putting.running:
            await self.flush()
        await self._check_flushes()
        if self._ep.close_request is None:
            self._runtime.mailbox.close(self._ep, force=False)
        if (close := self._ep.close_request) is not None:
            try:
                await self._runtime.driver.wait(close)
            finally:
                close.cancel()
            close.check_status()

    async def close(self, seconds: float | None) -> None:
        """After an abort, or a close that was cancelled, it still tells whether data was lost."""
        async with self._close_lock:
            if self._has_told or self._ep.has_reported_failure or self._runtime.worker.closed:
                return
            try:
                async with asyncio.timeout(seconds):
                    await self._deliver()
            except Exception:
                self._has_told = True
                raise
            self._has_told = True
