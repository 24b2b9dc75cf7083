"""The one thread that looks after every open group, and their orderly end when Python exits."""

import atexit
import os
import threading
import time
import weakref
from typing import Protocol

from tagwire.torch._store import poll
from tagwire.torch._work import in_callbacks

LONGEST_EXIT_DELAY = 5  # seconds that a future's callback, or a store, can hold up the exit


class Watched(Protocol):
    def look_around(self) -> None: ...
    def leave(self) -> None: ...


class Watcher:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.watched: weakref.WeakSet[Watched] = weakref.WeakSet()
        self.lock = threading.Lock()
        self.pause = 0.0
        self.is_running = self.is_looking = False

    def add(self, channel: Watched, pause: float) -> None:
        with self.lock:
            self.watched.add(channel)
            self.pause = pause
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
        """Python ends a daemon thread that wants the GIL at exit, which aborts within PyTorch."""
        with self.lock:
            channels = list(self.watched)
        for channel in channels:
            channel.leave()
        poll(lambda: not (in_callbacks or self.is_looking), LONGEST_EXIT_DELAY)


watcher = Watcher()
atexit.register(watcher.leave_all)
os.register_at_fork(after_in_child=watcher.reset)
