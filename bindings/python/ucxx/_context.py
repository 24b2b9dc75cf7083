"""The process's context, worker and driver."""

import asyncio
import math
import weakref
from collections.abc import Mapping

from ucxx import _tags
from ucxx._driver import Driver
from ucxx._endpoint import Endpoint
from ucxx._lib import libucxx
from ucxx._listener import Listener
from ucxx._mailbox import Mailbox
from ucxx._settings import from_environment, parse_count, parse_seconds

DEFAULT_CONNECT_TIMEOUT = 5.0


class ApplicationContext:
    def __init__(
        self,
        options: Mapping[str, object],
        progress_mode: str | None = None,
        connect_timeout: float | None = None,
        max_message_size: int | None = None,
        max_frames: int | None = None,
    ) -> None:
        self.progress_mode = from_environment(
            progress_mode, "UCXPY_PROGRESS_MODE", str.lower, "blocking"
        )
        self.connect_timeout = from_environment(
            connect_timeout, "UCXPY_CONNECT_TIMEOUT", parse_seconds, DEFAULT_CONNECT_TIMEOUT
        )
        self.context = libucxx.UCXContext(options)
        self.worker = libucxx.UCXWorker(self.context)
        self.worker.max_message_size = from_environment(
            max_message_size,
            "UCXPY_MAX_MESSAGE_SIZE",
            parse_count,
            libucxx.DEFAULT_MAX_MESSAGE_SIZE,
        )
        self.worker.max_frames = from_environment(
            max_frames, "UCXPY_MAX_FRAMES", parse_count, libucxx.DEFAULT_MAX_FRAMES
        )
        _tags.give_names_to(self.worker)
        self.driver = Driver(self.worker, self.progress_mode)
        self.mailbox = Mailbox(self.worker, self.driver)
        self.tasks: set[asyncio.Task[None]] = set()
        self.open_objects: weakref.WeakSet[Endpoint | Listener] = weakref.WeakSet()

    def close(self) -> None:
        """Once its endpoint is closed, a peer that takes nothing delays this only briefly."""
        for item in list(self.open_objects):
            if isinstance(item, Endpoint):
                item._close_in_background()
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
