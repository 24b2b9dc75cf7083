"""Running a function when the process ends, after the threads that may still be working."""

import atexit
import sys
import threading
from collections.abc import Callable


def call_at_exit(function: Callable[[], None]) -> None:
    """It may be called more than once."""

    def after_other_threads() -> None:
        own = threading.current_thread()
        while others := [t for t in threading.enumerate() if _is_working(t) and t is not own]:
            others[0].join()
        function()

    atexit.register(function)
    # A forked worker of multiprocessing skips atexit. It runs its finalizers, waits for the threads
    # that are not daemons, and calls os._exit.
    if "multiprocessing.util" in sys.modules and sys.modules["multiprocessing"].parent_process():
        last = threading.Thread(target=after_other_threads, daemon=False)
        sys.modules["multiprocessing.util"].Finalize(None, last.start, exitpriority=0)


def _is_working(thread: threading.Thread) -> bool:
    return not thread.daemon and thread.is_alive()
