"""The module-level API. Any call but `get_config` and `get_ucx_version` initialises if need be."""

import asyncio
import atexit
import gc
import logging
import os
import re
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

from ucxx import _listener, _tags
from ucxx._context import ApplicationContext
from ucxx._devices import get_address as get_address
from ucxx._endpoint import Endpoint
from ucxx._exposed import ExposedMemory
from ucxx._lib import libucxx
from ucxx._lib.arr import asarray
from ucxx._listener import Listener
from ucxx._settings import effective_options
from ucxx.exceptions import UCXError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, StrOrBytesPath

logger = logging.getLogger("ucx")

_ctx: ApplicationContext | None = None
_lock = threading.RLock()


def init(
    options: Mapping[str, object] | None = None,
    env_takes_precedence: bool = False,
    progress_mode: str | None = None,
    enable_delayed_submission: bool | None = None,
    enable_python_future: bool | None = None,
    connect_timeout: float | None = None,
    *,
    max_message_size: int | None = None,
    max_frames: int | None = None,
) -> None:
    """`options` are the library's settings, without `UCX_`. The `enable_` flags have no effect."""
    global _ctx
    with _lock:
        if _ctx is not None:
            raise RuntimeError("ucxx is initialised already; call ucxx.reset() first")
        options = effective_options(options or {}, env_takes_precedence)
        _ctx = ApplicationContext(
            options, progress_mode, connect_timeout, max_message_size, max_frames
        )
        logger.info("UCX is initialised with these settings: %s", _ctx.context.get_config())


def _get_ctx() -> ApplicationContext:
    with _lock:
        if _ctx is None:
            init()
        assert _ctx is not None
        return _ctx


@atexit.register
def _shut_down() -> None:
    global _ctx
    with _lock:
        context, _ctx = _ctx, None
    if context is not None:
        context.close()


def _forget_parent() -> None:
    global _ctx, _lock
    _ctx, _lock = None, threading.RLock()


os.register_at_fork(after_in_child=_forget_parent)


def reset() -> None:
    """Closes the worker, so that `init` can be called again."""
    gc.collect()
    still_open = [repr(item) for item in (_ctx.open_objects if _ctx else ()) if not item.closed]
    if still_open:
        raise UCXError(
            "Trying to reset UCX but not all Endpoints and/or Listeners are closed. "
            f"Close these first: {', '.join(sorted(still_open))}"
        )
    _shut_down()


def get_config() -> dict[str, str]:
    """The settings in force or, before `init`, those that it would use."""
    if _ctx is None:
        return libucxx.UCXConfig(effective_options({}, False)).get()
    return _ctx.context.get_config()


def get_ucx_version() -> tuple[int, int, int]:
    return libucxx.get_ucx_version()


def get_ucp_context_info() -> str:
    return _get_ctx().context.info


def get_ucp_worker_info() -> str:
    return _get_ctx().worker.info


def dump(path: "StrOrBytesPath | None" = None) -> None:
    """Writes what `ucx_doctor` reads, by default to UCX_DUMP_FILE. `%h` and `%p` are expanded."""
    _get_ctx().worker.dump(path)


def get_stats() -> dict[str, dict[str, Any]]:
    """The metrics by name. Each has `type`, `help`, and `samples` with `labels` and a `value`."""
    return _get_ctx().worker.get_stats()


def get_active_transports() -> set[str]:
    return set(re.findall(r"flags -- (\w+)/", get_ucp_context_info()))


def get_ucp_worker() -> int:
    """The `ucp_worker_h`, which belongs to the library inside this package."""
    return _get_ctx().worker.handle


def progress() -> bool:
    return _get_ctx().worker.progress()


def continuous_ucx_progress(event_loop: asyncio.AbstractEventLoop | None = None) -> None:
    """Has the loop make progress from now on, as any operation in it would."""
    _get_ctx().continuous_ucx_progress(event_loop)


def stop_notifier_thread() -> None:
    """For programs that call it. Futures are resolved by whoever makes progress."""


def get_worker_address() -> libucxx.UCXAddress:
    return _get_ctx().worker.get_address()


def get_ucx_address_from_buffer(buffer: "ReadableBuffer") -> libucxx.UCXAddress:
    return libucxx.UCXAddress(buffer)


def create_listener(
    callback_func: Callable[[Endpoint], object],
    port: int | None = None,
    endpoint_error_handling: bool = True,
    connect_timeout: float | None = None,
    *,
    ip: str | None = None,
) -> Listener:
    """The callback may be a coroutine function. Errors are always handled. `ip="::"` adds IPv6."""
    context = _get_ctx()
    return Listener(context, callback_func, ip, port or 0, context.time_limit(connect_timeout))


def expose(buffer: object, writable: bool = False) -> ExposedMemory:
    """Lets whoever has the result's `key` get from the buffer and, if `writable`, put to it."""
    worker = _get_ctx().worker
    return ExposedMemory(worker, worker.expose(buffer, writable))


def allocate(nbytes: int, writable: bool = False) -> ExposedMemory:
    """The same for new host memory, the result's `buffer`. Peers on this host reach it fastest."""
    worker = _get_ctx().worker
    return ExposedMemory(worker, worker.allocate(nbytes, writable))


async def create_endpoint(
    ip_address: str,
    port: int,
    endpoint_error_handling: bool = True,
    connect_timeout: float | None = None,
    *,
    encrypt: bool = False,
) -> Endpoint:
    """`encrypt` hides the data even without UCX_SECRET_FILE, but does not prove who the peer is."""
    context = _get_ctx()
    limit = context.time_limit(connect_timeout)
    return await _listener.connect(context, ip_address, port, limit, encrypt)


async def create_endpoint_from_worker_address(
    address: libucxx.UCXAddress, endpoint_error_handling: bool = True
) -> Endpoint:
    return _get_ctx().connect_to_worker(address)


async def recv(buffer: object, tag: Hashable) -> int:
    """Receives what any peer has sent with `force_tag`. Returns the message's length."""
    context = _get_ctx()
    request = await context.mailbox.receive_from_any(asarray(buffer), _tags.forced(tag))
    return request.length


def discard(tag: Hashable = None) -> int:
    """Drops the forced messages that closed endpoints left unread: those with this tag, or all."""
    return _get_ctx().mailbox.discard_orphans(None if tag is None else _tags.forced(tag))
