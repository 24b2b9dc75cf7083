"""Turns Dask's settings into the library's."""

import atexit
import logging
import sys
import threading
from typing import Any

import dask.config
from dask.utils import parse_bytes, parse_timedelta

logger = logging.getLogger(__name__)

SECTIONS = ("distributed-ucxx", "distributed.comm.ucx")  # the first that has a key wins
TRANSPORTS = {
    "tcp": "tcp",
    "infiniband": "rc",
    "rdmacm": "tcp",
    "cuda-copy": "cuda_copy",
    "nvlink": "cuda_copy,cuda_ipc",
}
SWITCH_WORDS = dict.fromkeys(("y", "yes", "on", "true", "1"), True) | dict.fromkeys(
    ("", "n", "no", "off", "false", "0"), False
)
DASKS_POOL_SIZE = "distributed.rmm.pool-size"
INTERVALS_TO_NOTICE_A_CUT = 4.5  # a little more than the library takes

_lock = threading.Lock()


def setting(key: str) -> Any:
    values = (dask.config.get(f"{section}.{key}", None) for section in SECTIONS)
    return next((value for value in values if value is not None), None)


def is_on(key: str) -> bool:
    """Dask leaves a word such as `no` in the environment as text."""
    value = setting(key)
    if not isinstance(value, str):
        return bool(value)
    if value.strip().lower() not in SWITCH_WORDS:
        raise ValueError(f"bad value {value!r} for the UCX setting {key}: expected true or false")
    return SWITCH_WORDS[value.strip().lower()]


def keepalive_option() -> dict[str, object]:
    """Has a cut link noticed within Dask's limit, unless the user has chosen an interval."""
    from ucxx._lib.libucxx import UCXConfig

    seconds = parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp", None))
    if not seconds or "KEEPALIVE_INTERVAL" in UCXConfig().get(only_changed=True):
        return {}
    return {"KEEPALIVE_INTERVAL": f"{max(1, seconds // INTERVALS_TO_NOTICE_A_CUT):.0f}s"}


def library_options() -> dict[str, object]:
    """Naming any transport leaves out the others, except tcp. The environment has the last word."""
    from ucxx._settings import is_in_environment

    options = keepalive_option()
    if chosen := [names for key, names in TRANSPORTS.items() if is_on(key)]:
        options["TLS"] = ",".join(dict.fromkeys(",".join([*chosen, "tcp"]).split(",")))
        options["SOCKADDR_TLS_PRIORITY"] = "rdmacm,tcp" if is_on("rdmacm") else "tcp"
    for key, value in (setting("environment") or {}).items():
        if value is not None:
            name = key.upper().replace("-", "_").removeprefix("UCX_")
            options[name] = ",".join(map(str, value)) if isinstance(value, list) else value
    return {name: value for name, value in options.items() if not is_in_environment(name)}


@atexit.register
def _shut_down() -> None:
    """Registered while `distributed` is imported, so it runs after that has closed its clusters."""
    if "ucxx" in sys.modules:
        sys.modules["ucxx"].core._shut_down()


def initialise() -> None:
    """Leaves ucxx as it is if the program has initialised it."""
    import ucxx
    from ucxx._cuda_context import ensure_cuda_context
    from ucxx._settings import is_setting

    atexit.unregister(ucxx.core._shut_down)
    with _lock:
        if ucxx.core._ctx is not None:
            return
        if is_on("create-cuda-context"):
            ensure_cuda_context()
        if pool_size := setting("rmm.pool-size") or dask.config.get(DASKS_POOL_SIZE, None):
            import rmm

            rmm.reinitialize(pool_allocator=True, initial_pool_size=parse_bytes(pool_size))
        options = library_options()
        # Clusters carry settings for OpenUCX, which the environment would only warn of too.
        if unknown := sorted(name for name in options if not is_setting(name)):
            logger.warning("ignoring unknown settings: UCX_%s", ", UCX_".join(unknown))
        ucxx.init({name: value for name, value in options.items() if name not in unknown})
