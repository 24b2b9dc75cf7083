"""Listeners and their clients, and the greeting that shows each end that the other is there."""

import asyncio
import inspect
import ipaddress
import logging
import math
import socket
import weakref
from collections.abc import Callable
from typing import Self

from ucxx._endpoint import Endpoint
from ucxx._lib.libucxx import UCXEndpoint, UCXListener
from ucxx._runtime import Runtime
from ucxx.exceptions import UCXError, UCXIOError, UCXTimedOutError, UCXUnreachableError

logger = logging.getLogger("ucx")

GREETING = b"TWP3"  # the digit is the version of the tags' layout


async def _greet(context: Runtime, endpoint: UCXEndpoint, timeout: float) -> Endpoint:
    answer = bytearray(len(GREETING))
    try:
        async with asyncio.timeout(None if math.isinf(timeout) else timeout):
            for request in endpoint.stream_recv(answer), endpoint.stream_send(GREETING):
                await context.driver.wait(request)
                request.check_error()
        if answer != GREETING:
            raise UCXIOError("the peer is not this version of ucxx")
    except BaseException as error:
        endpoint.close()
        if type(error) is TimeoutError:
            raise UCXTimedOutError(
                f"{endpoint.remote_address} did not answer within {timeout} s: "
                "is its event loop running? connect_timeout sets the limit"
            ) from None
        raise
    return Endpoint(endpoint, context)


async def _resolve(host: str) -> list[str]:
    """IPv4 first, which is what listeners use unless told otherwise."""
    try:
        return [str(ipaddress.ip_address(host))]
    except ValueError:
        pass
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        raise UCXUnreachableError(f"cannot resolve {host!r}: {error.strerror}") from None
    return list(
        dict.fromkeys(str(entry[4][0]) for entry in sorted(found, key=lambda entry: entry[0]))
    )


async def connect(
    context: Runtime, host: str, port: int, timeout: float, encrypt: bool
) -> Endpoint:
    errors = []
    for address in await _resolve(host):
        try:
            endpoint = UCXEndpoint.create(context.worker, address, port, encrypt=encrypt)
            return await _greet(context, endpoint, timeout)
        except UCXError as error:
            errors.append(error)
    raise errors[0]


class Listener:
    """Runs a callback for each client, as a task of the loop that it was created in."""

    def __init__(
        self,
        context: Runtime,
        callback: Callable[[Endpoint], object],
        ip: str | None,
        port: int,
        timeout: float,
    ) -> None:
        self._ctx = context
        self._callback = callback
        self._timeout = timeout
        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:
            raise RuntimeError(
                "no event loop is running to serve the clients: call create_listener in a coroutine"
            ) from None
        self._clients: set[asyncio.Task[None]] = set()
        admit = weakref.WeakMethod(self._admit)  # so that dropping the listener closes it

        def on_endpoint(endpoint: UCXEndpoint) -> None:
            if (method := admit()) is not None:
                method(endpoint)

        self._listener = UCXListener.create(
            context.worker, port, on_endpoint, deliver_endpoint=True, ip=ip
        )
        context.driver.attach(self._loop)
        context.open_objects.add(self)

    def __repr__(self) -> str:
        return f"<Listener on {self.ip}:{self.port}{', closed' if self.closed else ''}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def _admit(self, endpoint: UCXEndpoint) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._start_serving, endpoint)

    def _start_serving(self, endpoint: UCXEndpoint) -> None:
        task = self._loop.create_task(self._serve(endpoint))
        self._clients.add(task)
        task.add_done_callback(self._clients.discard)
        self._ctx.tasks.add(task)  # it outlives the listener
        task.add_done_callback(self._ctx.tasks.discard)

    async def _serve(self, endpoint: UCXEndpoint) -> None:
        try:
            client = await _greet(self._ctx, endpoint, self._timeout)
        except UCXError as error:
            logger.info("dropping a client that did not greet: %s", error)
            return
        try:
            result = self._callback(client)
            if inspect.isawaitable(result):
                await result
        except Exception:
            client.abort()
            logger.exception("the listener's callback failed for %r", client)

    @property
    def ip(self) -> str:
        return self._listener.ip

    @property
    def port(self) -> int:
        return self._listener.port

    @property
    def closed(self) -> bool:
        return self._listener.closed

    @property
    def active_clients(self) -> int:
        """How many callbacks have not returned yet."""
        return len(self._clients)

    def close(self) -> None:
        """Takes no more clients. Those that are connected stay so."""
        self._listener.close()
