"""Meeting through PyTorch's store.

A store outlives a group: it still has the keys of an earlier init_process_group, or of the workers
that torchrun has restarted. So the ranks first agree on a prefix that has never been used.
"""

import secrets
import time
from collections.abc import Callable

import torch.distributed as dist

from tagwire import TimedOutError

FIRST_PAUSE, LONGEST_PAUSE = 0.0002, 0.05


def poll(is_ready: Callable[[], bool], seconds: float) -> bool:
    """A store's own wait would be deaf to Ctrl-C, and would lock out the store's other users."""
    start = time.monotonic()
    while not is_ready():
        waited = time.monotonic() - start
        if waited >= seconds:
            return False
        time.sleep(min(FIRST_PAUSE + waited / 8, LONGEST_PAUSE))
    return True


class Meeting:
    """The store that Group.from_exchange takes. Making one is collective."""

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: float) -> None:
        self.store, self.timeout = store, timeout
        prefix = own = secrets.token_hex(8)
        if rank == 0:
            self._welcome(own, list(range(1, size)))
        else:
            store.set(f"hello/{rank}", own)
            prefix = self._await(f"welcome/{own}", "rank 0", [0]).decode()
            store.set(f"{prefix}/arrived/{rank}", "1")
        self.store = dist.PrefixStore(prefix, store)

    def _welcome(self, prefix: str, missing: list[int]) -> None:
        """Answers whatever greeting each rank has now, since that may still be an old one."""
        answered = set()

        def has_everyone() -> bool:
            missing[:] = [r for r in missing if not self.store.check([f"{prefix}/arrived/{r}"])]
            for key in (f"hello/{rank}" for rank in missing):
                if self.store.check([key]) and (greeting := self.store.get(key)) not in answered:
                    self.store.set(f"welcome/{greeting.decode()}", prefix)
                    answered.add(greeting)
            return not missing

        if not poll(has_everyone, self.timeout):
            raise self._late(f"rank {', '.join(map(str, missing))}", missing)

    def _late(self, who: str, ranks: list[int]) -> TimedOutError:
        return TimedOutError(f"starting a group: {who} did not come in {self.timeout:g} s", ranks)

    def _await(self, key: str, who: str, ranks: list[int]) -> bytes:
        if not poll(lambda: self.store.check([key]), self.timeout):
            raise self._late(who, ranks)
        return self.store.get(key)

    def set(self, key: str, value: bytes) -> None:
        self.store.set(key, value)

    def get(self, key: str) -> bytes:
        return self._await(key, "a rank (rank 0's error names it)", [])
