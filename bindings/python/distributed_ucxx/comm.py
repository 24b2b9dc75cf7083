"""Dask's comm interface. ucxx is imported on first use, so other clusters pay nothing for it."""

from __future__ import annotations

import errno
import inspect
import logging
import ssl
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.comm.core import (
    BaseListener,
    Comm,
    CommClosedError,
    Connector,
    FatalCommClosedError,
)
from distributed.comm.registry import Backend
from distributed.comm.utils import ensure_concrete_host, from_frames, to_frames
from distributed.utils import ensure_ip, get_ip, get_ipv6, nbytes

from distributed_ucxx.certificates import authenticate
from distributed_ucxx.config import initialise

if TYPE_CHECKING:
    import ucxx

logger = logging.getLogger(__name__)

CUDA_FIRST = ("cuda", "dask", "pickle")
NO_TIMEOUT = float("inf")  # Dask times its own connects, and means its handshakes to have none


def _is_on_device(frame: object) -> bool:
    return hasattr(frame, "__cuda_array_interface__")


def _is_hosted(frame: object) -> bool:
    """Whether it was sent as a device frame, and has arrived in host memory."""
    return isinstance(getattr(frame, "base", None), sys.modules["ucxx"]._cuda_memory.HostedFrame)


def _restore_to_device(frame: Any) -> Any:
    """Dask's CUDA deserializers take only device frames, and would start CUDA anyway."""
    from ucxx import _cuda_context, _cuda_memory
    from ucxx._lib.arr import Array
    from ucxx.exceptions import UCXNoDeviceError

    try:
        _cuda_context.ensure_cuda_context()
    except UCXNoDeviceError:  # the deserializer will say so, for this message alone
        return frame
    restored = _cuda_memory.allocate(frame.nbytes)
    Array(restored).write(frame)
    return restored


def _contiguous(frame: object) -> object:
    return frame.tobytes() if isinstance(frame, memoryview) and not frame.contiguous else frame


class UCXX(Comm):
    def __init__(
        self, ep: ucxx.Endpoint, prefix: str, deserialize: bool, extra_info: dict[str, object]
    ) -> None:
        from ucxx.exceptions import UCXError

        super().__init__(deserialize=deserialize)
        assert ep.local_address is not None and ep.remote_address is not None
        self.ep = ep
        self._extra_info = extra_info
        self._failure = UCXError
        self._has_cuda = ep._ctx.context.cuda_support
        self._serializers = CUDA_FIRST if self._has_cuda else None
        self._local_addr: str = prefix + unparse_host_port(*ep.local_address)
        self._peer_addr: str = prefix + unparse_host_port(*ep.remote_address)

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def extra_info(self) -> dict[str, object]:
        return self._extra_info

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    async def write(
        self, msg: object, serializers: object = None, on_error: str = "message"
    ) -> int:
        context = {
            "sender": self.local_info,
            "recipient": self.remote_info,
            **self.handshake_options,
        }
        frames = await to_frames(
            msg,
            allow_offload=self.allow_offload,
            serializers=self._serializers if serializers is None else serializers,
            on_error=on_error,
            context=context,
            # Only compressors need shards, and the reader would have to copy them together.
            frame_split_size=None if context.get("compression") else sys.maxsize,
        )
        try:
            await self.ep.send_multi(map(_contiguous, frames))
        except self._failure as error:
            self.abort()
            raise CommClosedError(f"in {self!r}: {error}") from error
        return sum(map(nbytes, frames))

    async def read(self, deserializers: object = None) -> Any:
        try:
            frames = await self.ep.recv_multi()
        except self._failure as error:
            self.abort()
            raise CommClosedError(f"in {self!r}: {error}") from error
        if self.deserialize and self._has_cuda:
            frames = [_restore_to_device(each) if _is_hosted(each) else each for each in frames]
        return await from_frames(
            [frame if _is_on_device(frame) else frame.data for frame in frames],
            deserialize=self.deserialize,
            deserializers=deserializers,
            allow_offload=self.allow_offload,
        )

    async def close(self) -> None:
        """As with Dask's other comms, it does not raise for a peer that is gone."""
        try:
            await self.ep.close()
        except self._failure as error:
            level = logging.WARNING if isinstance(error, TimeoutError) else logging.INFO
            logger.log(level, "in %r: %s", self, error)

    def abort(self) -> None:
        self.ep.abort()

    def closed(self) -> bool:
        """Not while there is something left to read, as Dask's servers stop reading on this."""
        try:
            return self.ep.closed and not self.ep.tag_probe()
        except self._failure:  # this end has closed
            return True


class UCXXConnector(Connector):
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix

    async def connect(self, address: str, deserialize: bool = True, **connection_args: Any) -> UCXX:
        import ucxx

        tls = _context_of(connection_args)
        host, port = parse_host_port(address)
        hostname = connection_args.get("server_hostname") or host
        initialise()
        try:
            ep = await ucxx.create_endpoint(
                host, port, connect_timeout=NO_TIMEOUT, encrypt=tls is not None
            )
            extra_info = {} if tls is None else await authenticate(ep, tls, False, hostname)
        except ucxx.exceptions.UCXError as error:
            raise CommClosedError(f"cannot connect to {self.prefix}{address}: {error}") from error
        except OSError as error:  # trying again would not help
            raise FatalCommClosedError(
                f"TLS with {self.prefix}{address} failed: {error}"
            ) from error
        return UCXX(ep, self.prefix, deserialize, extra_info)


class UCXXListener(BaseListener):
    def __init__(
        self,
        prefix: str,
        address: str,
        comm_handler: Callable[[UCXX], object],
        deserialize: bool = True,
        allow_offload: bool = True,
        default_host: str | None = None,
        default_port: int = 0,
        **connection_args: Any,
    ) -> None:
        super().__init__()
        self._tls = _context_of(connection_args)
        self.prefix = prefix
        host, self.port = parse_host_port(address, default_port)
        self.ip: str = host
        self._comm_handler = comm_handler
        self._deserialize = deserialize
        self._allow_offload = allow_offload
        self._default_host = default_host
        self._listener: ucxx.Listener | None = None

    async def _serve(self, ep: ucxx.Endpoint) -> None:
        from ucxx.exceptions import UCXError

        try:
            extra_info = {} if self._tls is None else await authenticate(ep, self._tls, True)
        except (OSError, UCXError) as error:
            logger.warning("TLS with the client at %s failed: %r", ep.remote_address, error)
            return
        if self._listener is None:  # it has stopped while this client was greeting
            ep.abort()
            return
        comm = UCXX(ep, self.prefix, self._deserialize, extra_info)
        comm.allow_offload = self._allow_offload
        try:
            await self.on_connection(comm)
        except CommClosedError:
            logger.info("%s closed before the handshake had finished", comm.peer_address)
            return
        if inspect.isawaitable(handling := self._comm_handler(comm)):
            await handling

    async def start(self) -> None:
        import ucxx

        initialise()
        try:
            self._listener = ucxx.create_listener(
                self._serve, self.port, connect_timeout=NO_TIMEOUT, ip=self.ip or None
            )
        except ucxx.exceptions.UCXBusyError as error:
            raise OSError(errno.EADDRINUSE, str(error)) from error  # Dask then tries its next port
        except ucxx.exceptions.UCXError as error:
            raise OSError(str(error)) from error
        if not self.ip and self._listener.ip == "::":  # Dask's own guess needs a default route
            self._default_host = self._default_host or ucxx.get_address()
        self.ip, self.port = self._listener.ip, self._listener.port

    def stop(self) -> None:
        if self._listener is not None:
            self._listener.close()
            self._listener = None

    def get_host_port(self) -> tuple[str, int]:
        return self.ip, self.port

    @property
    def bound_address(self) -> tuple[str, int]:
        return self.get_host_port()

    @property
    def listen_address(self) -> str:
        return self.prefix + unparse_host_port(*self.get_host_port())

    @property
    def contact_address(self) -> str:
        return self.prefix + unparse_host_port(
            ensure_concrete_host(self.ip, self._default_host), self.port
        )


def _context_of(connection_args: dict[str, Any]) -> ssl.SSLContext | None:
    context: ssl.SSLContext | None = connection_args.get("ssl_context")
    if context is None and connection_args.get("require_encryption"):
        raise RuntimeError("Dask's settings require encryption, but name no TLS certificates")
    return context


class UCXXBackend(Backend):
    def __init__(self, prefix: str = "ucxx://") -> None:
        self._prefix = prefix

    def get_connector(self) -> UCXXConnector:
        return UCXXConnector(self._prefix)

    def get_listener(
        self,
        loc: str,
        handle_comm: Callable[[UCXX], object],
        deserialize: bool,
        **connection_args: Any,
    ) -> UCXXListener:
        return UCXXListener(self._prefix, loc, handle_comm, deserialize, **connection_args)

    def get_address_host(self, loc: str) -> str:
        return self.get_address_host_port(loc)[0]

    def get_address_host_port(self, loc: str) -> tuple[str, int]:
        return parse_host_port(loc)

    def resolve_address(self, loc: str) -> str:
        host, port = parse_host_port(loc)
        return unparse_host_port(ensure_ip(host), port)

    def get_local_address_for(self, loc: str) -> str:
        host = ensure_ip(self.get_address_host(loc))
        return unparse_host_port(get_ipv6(host) if ":" in host else get_ip(host), None)
