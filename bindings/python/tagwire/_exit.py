"""Running functions when the process ends, after the threads and hooks that may be working."""

import atexit
import os
import sys
import threading
from collections.abc import Callable

_functions: list[Callable[[], None]] = []


def call_at_exit(function: Callable[[], None]) -> None:
    """Later functions run first. Each may be called more than once."""
    _functions.append(function)
    if len(_functions) == 1 and _is_worker_process():
        # A forked one drops its parent's hooks. Before Python 3.13 it skips atexit altogether: it
        # runs its finalizers, waits for the threads that are not daemons, and calls os._exit.
        atexit.register(_call_all)
        last = threading.Thread(target=_call_after_other_threads, daemon=False)
        sys.modules["multiprocessing.util"].Finalize(None, last.start, exitpriority=0)


def _is_worker_process() -> bool:
    if "multiprocessing.util" not in sys.modules:
        return False
    return sys.modules["multiprocessing"].parent_process() is not None


def _call_all() -> None:
    for function in _functions[::-1]:
        function()


def _call_after_other_threads() -> None:
    own = threading.current_thread()
    while others := [t for t in threading.enumerate() if _is_working(t) and t is not own]:
        others[0].join()
    _call_all()


def _is_working(thread: threading.Thread) -> bool:
    return not thread.daemon and thread.is_alive()


# Now, and not when a group starts, so that the hooks that a program adds meanwhile run before it.
atexit.register(_call_all)
os.register_at_fork(after_in_child=_functions.clear)
