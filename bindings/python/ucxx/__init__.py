"""Tagwire's asyncio API, with the names and behaviour of ucxx."""

import os

from ucxx import core, exceptions, types, utils
from ucxx._endpoint import Endpoint
from ucxx._exposed import ExposedMemory
from ucxx._lib import libucxx
from ucxx._listener import Listener
from ucxx._queued import batch
from ucxx.core import (
    allocate,
    continuous_ucx_progress,
    create_endpoint,
    create_endpoint_from_worker_address,
    create_listener,
    discard,
    dump,
    expose,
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
from ucxx.utils import get_ucxpy_logger

__version__ = libucxx.VERSION
__git_commit__ = libucxx.COMMIT
__ucx_version__ = ".".join(map(str, get_ucx_version()))

__all__ = [
    "Endpoint",
    "ExposedMemory",
    "Listener",
    "allocate",
    "batch",
    "continuous_ucx_progress",
    "core",
    "create_endpoint",
    "create_endpoint_from_worker_address",
    "create_listener",
    "discard",
    "dump",
    "exceptions",
    "expose",
    "get_active_transports",
    "get_address",
    "get_config",
    "get_stats",
    "get_ucp_context_info",
    "get_ucp_worker",
    "get_ucp_worker_info",
    "get_ucx_address_from_buffer",
    "get_ucx_version",
    "get_ucxpy_logger",
    "get_worker_address",
    "init",
    "progress",
    "recv",
    "reset",
    "stop_notifier_thread",
    "types",
    "utils",
]


if os.environ.get("UCXPY_LOG_LEVEL", "").strip(" \t\"'"):
    get_ucxpy_logger()
