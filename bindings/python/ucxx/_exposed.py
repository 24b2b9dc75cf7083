"""Memory that peers may put to and get from."""

import asyncio
from time import monotonic
from typing import Any, Self

from ucxx._lib.libucxx import UCXMemory, UCXWorker

# No event tells that a word has changed, so a wait looks at it: at first all the time.
EAGER_LOOKS = 1e-3
LOOK_INTERVAL = 1e-3


class ExposedMemory:
    """Its buffer stays alive, and open to whoever has `key`, until `close` is called."""

    def __init__(self, worker: UCXWorker, memory: UCXMemory) -> None:
        self._worker = worker
        self._memory = memory
        self.key = self._memory.key
        self.nbytes = self._memory.nbytes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def buffer(self) -> Any:
        """The object that was exposed, or a memoryview of what was allocated."""
        return self._memory.buffer

    @property
    def closed(self) -> bool:
        return self._memory.closed

    def close(self) -> None:
        """The key is refused from now on. Allocated memory is freed, so no array may use it."""
        self._memory.close()

    def read_signal(self, offset: int = 0) -> int:
        """The unsigned 64-bit word at this offset in bytes."""
        return self._memory.read_signal(offset)

    async def wait_signal(self, value: int = 1, offset: int = 0) -> int:
        """Returns the word once it is at least `value`. The data of its puts is there by then."""
        eager_until = monotonic() + EAGER_LOOKS
        while (word := self.read_signal(offset)) < value:
            self._worker.progress()
            await asyncio.sleep(0 if monotonic() < eager_until else LOOK_INTERVAL)
        return word
