"""A close that delivers what was sent, or raises."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from ucxx._driver import Driver
from ucxx._lib.libucxx import UCXEndpoint, UCXRequest

# How many seconds a close gives the sends whose callers have timed out. The peer may be frozen.
ABANDONED_PATIENCE = 1.0


async def _finish_sends(endpoint: UCXEndpoint, driver: Driver) -> None:
    for request in endpoint.unfinished_sends:
        if not request.is_abandoned:
            await driver.wait(request)
        if not request.is_abandoned:
            request.check_status()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(ABANDONED_PATIENCE):
            for request in endpoint.unfinished_sends:
                await driver.wait(request)


async def deliver(
    endpoint: UCXEndpoint,
    driver: Driver,
    seconds: float | None,
    flush: Callable[[], Awaitable[None]] | None,
    close: Callable[[], UCXRequest | None],
) -> None:
    """Raises TimeoutError after `seconds`, which may be before it has called `close`."""
    async with asyncio.timeout(seconds) as limit:
        await _finish_sends(endpoint, driver)
        if endpoint.unfinished_sends:
            soon = asyncio.get_running_loop().time() + ABANDONED_PATIENCE
            limit.reschedule(min(soon, limit.when() or soon))
        if flush is not None:
            await flush()
        if (request := close()) is not None:
            try:
                await driver.wait(request)
            finally:
                request.cancel()
            request.check_status()
