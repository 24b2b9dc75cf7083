"""Helpers for the tests of programs that use ucxx."""

from collections.abc import Iterable
from multiprocessing.process import BaseProcess
from time import monotonic, sleep

from ucxx._lib.libucxx import UCXBufferRequests, UCXRequest, UCXWorker

Request = UCXRequest | UCXBufferRequests

# Another thread may complete a request while this one sleeps.
LOOK_MILLISECONDS = 10


def join_processes(processes: Iterable[BaseProcess], timeout: float) -> None:
    """Raises RuntimeError unless they have all ended within `timeout` seconds together."""
    deadline = monotonic() + timeout
    for process in processes:
        process.join(max(0, deadline - monotonic()))
        if process.is_alive():
            raise RuntimeError(f"process {process.pid} is still running after {timeout} s")


def terminate_process(process: BaseProcess, kill_wait: float = 3.0) -> None:
    """Kills it if it is running. Raises RuntimeError unless it had ended with status 0."""
    process.kill()
    process.join(kill_wait)
    if process.exitcode is None:
        raise ValueError(f"process {process.pid} is still running {kill_wait} s after its kill")
    if process.exitcode != 0:
        raise RuntimeError(f"Process did not exit cleanly (exit code: {process.exitcode})")


def wait_requests(worker: UCXWorker, progress_mode: str, requests: Request | list[Request]) -> None:
    """Waits for all, and raises the first error. Except in `blocking`, a thread makes progress."""
    pending = requests if isinstance(requests, list) else [requests]
    while not all([request.completed for request in pending]):
        if progress_mode == "blocking":
            worker.progress_worker_event(LOOK_MILLISECONDS)
        else:
            sleep(0)
    for request in pending:
        request.check_error()
