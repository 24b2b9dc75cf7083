"""What a process's endpoints and listeners share: its worker, driver and mailbox."""

import asyncio
import weakref
from collections.abc import Mapping
from typing import Any

from ucxx import _tags
from ucxx._driver import Driver
from ucxx._lib import libucxx
from ucxx._mailbox import Mailbox
from ucxx._settings import from_environment, parse_count, parse_seconds

DEFAULT_CONNECT_TIMEOUT = 5.0


class Runtime:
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
        self.open_objects: weakref.WeakSet[Any] = weakref.WeakSet()  # endpoints and listeners
