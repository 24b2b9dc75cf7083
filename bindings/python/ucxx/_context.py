"""The process's context, as RAPIDS's programs know it."""

import asyncio
import math

from ucxx._endpoint import Endpoint
from ucxx._lib import libucxx
from ucxx._runtime import Runtime


class ApplicationContext(Runtime):
    def close(self) -> None:
        """Once its endpoint is closed, a peer that takes nothing delays this only briefly."""
        for item in list(self.open_objects):
            if isinstance(item, Endpoint) and item._ep.close_request is None:
                self.mailbox.close(item._ep, force=False)
        self.driver.close()

    def time_limit(self, connect_timeout: float | None) -> float:
        """0 means none, as for the library's timeouts."""
        return (self.connect_timeout if connect_timeout is None else connect_timeout) or math.inf

    def connect_to_worker(self, address: libucxx.UCXAddress) -> Endpoint:
        """Its partner is the peer's n-th endpoint to this worker, if it is our n-th to the peer."""
        endpoint = libucxx.UCXEndpoint.create_from_worker_address(self.worker, address)
        self.driver.attach(asyncio.get_running_loop())
        return Endpoint(endpoint, self)

    def continuous_ucx_progress(self, event_loop: asyncio.AbstractEventLoop | None = None) -> None:
        self.driver.attach(event_loop or asyncio.get_event_loop())

    def clear_progress_tasks(self) -> None:
        """Leaves every event loop. The next operation joins its loop again."""
        self.driver.detach_all()

    def start_notifier_thread(self) -> None:
        """RAPIDS's backend calls this. Futures are resolved by whoever makes progress."""
