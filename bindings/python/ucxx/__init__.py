"""Tagwire's asyncio API, with the names and behaviour of ucxx."""

import logging

from ucxx import core, exceptions, types
from ucxx._endpoint import Endpoint
from ucxx._lib import libucxx
from ucxx._listener import Listener
from ucxx._settings import from_environment
from ucxx.core import (
    continuous_ucx_progress,
    create_endpoint,
    create_endpoint_from_worker_address,
    create_listener,
    dump,
    get_active_transports,
    get_address,
    get_config,
    get_stats,
    get_ucp_context_info,
    get_ucp_worker,
    get_ucp_worker_info,
    get_ucx_address_from_buffer,
    get_ucx_version,
    get_worker_address,
    init,
    progress,
    recv,
    reset,
    stop_notifier_thread,
)

__version__ = libucxx.VERSION
__git_commit__ = libucxx.COMMIT
__ucx_version__ = ".".join(map(str, get_ucx_version()))

__all__ = [
    "Endpoint",
    "Listener",
    "continuous_ucx_progress",
    "core",
    "create_endpoint",
    "create_endpoint_from_worker_address",
    "create_listener",
    "dump",
    "exceptions",
    "get_active_transports",
    "get_address",
    "get_config",
    "get_stats",
    "get_ucp_context_info",
    "get_ucp_worker",
    "get_ucp_worker_info",
    "get_ucx_address_from_buffer",
    "get_ucx_version",
    "get_worker_address",
    "init",
    "progress",
    "recv",
    "reset",
    "stop_notifier_thread",
    "types",
]


def _log_to_stderr(level: str) -> None:
    levels = logging.getLevelNamesMapping() | {"DIAG": logging.INFO, "TRACE": logging.DEBUG}
    if level.upper() not in levels:
        raise ValueError("expected error, warn, diag, info, debug or trace")
    logger = logging.getLogger("ucx")
    handler = logging.StreamHandler()
    handler.setFormatter(
        logging.Formatter("[%(created).6f] [%(process)d] UCXPY %(levelname)s %(message)s")
    )
    logger.setLevel(levels[level.upper()])
    logger.addHandler(handler)


from_environment(None, "UCXPY_LOG_LEVEL", _log_to_stderr, None)
