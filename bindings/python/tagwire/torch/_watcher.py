"""The one thread that looks after every open group, and their orderly end when Python exits."""

import contextlib
import math
import os
import sys
import threading
import time
import weakref
from typing import Protocol

from tagwire._exit import call_at_exit
from tagwire.torch._store import poll
from tagwire.torch._work import Work, in_callbacks

LONGEST_EXIT_DELAY = 5  # seconds that a future's callback, or a store, can hold up the exit


class Watched(Protocol):
    def look_around(self) -> None: ...
    def give_up(self) -> list[Work]: ...
    def leave(self) -> None: ...


class Watcher:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.watched: weakref.WeakSet[Watched] = weakref.WeakSet()
        self.lock = threading.Lock()
        self.pause = 0.0
        self.is_running = self.is_looking = self.has_exit_hook = False

    def add(self, channel: Watched, pause: float) -> None:
        with self.lock:
            self.watched.add(channel)
            self.pause = pause
            if not self.has_exit_hook:
                call_at_exit(self.leave_all)  # before the hook that closes the library's groups
                self.has_exit_hook = True
            if not self.is_running:
                threading.Thread(target=self._run, name="tagwire-torch", daemon=True).start()
                self.is_running = True

    def remove(self, channel: Watched) -> None:
        with self.lock:
            self.watched.discard(channel)

    def _run(self) -> None:
        while self._look():
            time.sleep(self.pause)

    def _look(self) -> bool:
        with self.lock:
            channels = list(self.watched)
            self.is_running = self.is_looking = bool(channels)
        if not channels:
            return False
        try:
            for channel in channels:
                channel.look_around()
        finally:
            self.is_looking = False
        return True

    def leave_all(self) -> None:
        """The other ranks may need the collectives that this one has started, unless it crashed."""
        with self.lock:
            channels = list(self.watched)
        pending = {channel: channel.give_up() for channel in channels}
        has_crashed = hasattr(sys, "last_value")

        # Each group is left as soon as it can be, since a peer may be exiting in another order.
        def leave_idle() -> bool:
            for channel, works in list(pending.items()):
                if has_crashed or all(work.has_ended() for work in works):
                    channel.leave()
                    del pending[channel]
            return not pending

        with contextlib.suppress(KeyboardInterrupt):
            poll(leave_idle, math.inf)
        for channel in pending:
            channel.leave()
        # Python ends a daemon thread that wants the GIL at exit, which aborts within PyTorch.
        poll(lambda: not (in_callbacks or self.is_looking), LONGEST_EXIT_DELAY)


watcher = Watcher()
os.register_at_fork(after_in_child=watcher.reset)
