"""Turns Dask's settings into the library's."""

import atexit
import logging
import os
import sys
import threading
from typing import Any

import dask.config
from dask.utils import parse_bytes

logger = logging.getLogger(__name__)

TRANSPORTS = {
    "tcp": "tcp",
    "infiniband": "rc",
    "rdmacm": "tcp",
    "cuda-copy": "cuda_copy",
    "nvlink": "cuda_copy,cuda_ipc",
}

_lock = threading.Lock()


def setting(key: str) -> Any:
    value = dask.config.get(f"distributed-ucxx.{key}", None)
    return dask.config.get(f"distributed.comm.ucx.{key}", None) if value is None else value


def library_options() -> dict[str, object]:
    """Naming any transport leaves out the others, except tcp. The environment has the last word."""
    options: dict[str, object] = {}
    if chosen := [names for key, names in TRANSPORTS.items() if setting(key)]:
        options["TLS"] = ",".join(dict.fromkeys(",".join([*chosen, "tcp"]).split(",")))
        options["SOCKADDR_TLS_PRIORITY"] = "rdmacm,tcp" if setting("rdmacm") else "tcp"
    for key, value in (setting("environment") or {}).items():
        options[key.upper().replace("-", "_").removeprefix("UCX_")] = value
    return {name: value for name, value in options.items() if f"UCX_{name}" not in os.environ}


@atexit.register
def _shut_down() -> None:
    """Registered while `distributed` is imported, so it runs after that has closed its clusters."""
    if "ucxx" in sys.modules:
        sys.modules["ucxx"].core._shut_down()


def initialise() -> None:
    """Leaves ucxx as it is if the program has initialised it."""
    import ucxx
    from ucxx._cuda_context import ensure_cuda_context

    atexit.unregister(ucxx.core._shut_down)
    with _lock:
        if ucxx.core._ctx is not None:
            return
        if setting("create-cuda-context"):
            ensure_cuda_context()
        if pool_size := setting("rmm.pool-size"):
            import rmm

            rmm.reinitialize(pool_allocator=True, initial_pool_size=parse_bytes(pool_size))
        options = library_options()
        # Clusters carry settings for OpenUCX, which the environment would only warn of too.
        if unknown := sorted(options.keys() - ucxx.get_config().keys()):
            logger.warning("ignoring unknown settings: UCX_%s", ", UCX_".join(unknown))
        ucxx.init({name: value for name, value in options.items() if name not in unknown})
