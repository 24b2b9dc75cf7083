"""The asyncio endpoint."""

import asyncio
import contextlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from ucxx import _frames, _tags
from ucxx._lib.arr import Array
from ucxx._lib.libucxx import UCXEndpoint, UCXRequest
from ucxx._mailbox import ProbeResult, Slot, after_matching
from ucxx.exceptions import UCXCloseError, UCXError, UCXIOError, UCXMessageTruncatedError

if TYPE_CHECKING:
    from ucxx._context import ApplicationContext


def as_array(buffer: object) -> Array:
    return buffer if isinstance(buffer, Array) else Array(buffer)


class _SeveralFrames(UCXIOError):
    pass


class Endpoint:
    """A connection to one peer.

    A tag is any hashable, and is private to this pair of endpoints. With `force_tag` it
    matches any forced receive of that tag on the peer's worker.
    """

    def __init__(self, endpoint: UCXEndpoint, context: "ApplicationContext") -> None:
        self._ep = endpoint
        self._ctx = context
        self._driver = context.driver
        self._mailbox = context.mailbox
        self._unfinished: dict[UCXRequest, _frames.Incoming] = {}
        self._received = 0
        self._close_after: int | None = None
        self._is_aborted = False
        context.open_objects.add(self)

    def __repr__(self) -> str:
        peer = (
            "" if self._ep.remote_address is None else " to {}:{}".format(*self._ep.remote_address)
        )
        return f"<Endpoint {self.uid:#x}{peer}{', closed' if self.closed else ''}>"

    def __del__(self) -> None:
        self.abort()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            await self.close()
        else:
            self.abort()

    @property
    def alive(self) -> bool:
        """False once either side has closed. What the peer sent before that can still be read."""
        return self._ep.alive

    @property
    def closed(self) -> bool:
        return not self._ep.alive

    @property
    def uid(self) -> int:
        return self._ep.handle

    @property
    def ucp_endpoint(self) -> int:
        return self._ep.handle

    @property
    def ucp_worker(self) -> int:
        return self._ep.worker_handle

    @property
    def local_address(self) -> tuple[str, int] | None:
        """The host and port, if the endpoint came through a listener."""
        return self._ep.local_address

    @property
    def remote_address(self) -> tuple[str, int] | None:
        return self._ep.remote_address

    def _send_tag(self, tag: Hashable, force_tag: bool) -> int:
        if force_tag:
            return _tags.forced(tag)
        return _tags.DEFAULT if tag is None else _tags.private(tag)

    def _slot(self, tag: Hashable, force_tag: bool) -> Slot:
        if self._is_aborted:
            raise UCXCloseError(f"endpoint {self.uid:#x} is closed")
        return None if force_tag else self._ep, self._send_tag(tag, force_tag)

    def _count_receive(self) -> None:
        self._received += 1
        if self._close_after is not None and self._received >= self._close_after:
            self.abort()

    async def _finish_send(self, request: UCXRequest) -> None:
        try:
            await self._driver.wait(request)
        except asyncio.CancelledError:
            request.cancel()
            raise
        request.check_error()

    async def send(self, buffer: object, tag: Hashable = None, force_tag: bool = False) -> None:
        """If the task is cancelled, the message arrives whole or not at all."""
        await self._finish_send(self._ep.tag_send(buffer, self._send_tag(tag, force_tag)))

    async def recv(self, buffer: object, tag: Hashable = None, force_tag: bool = False) -> int:
        """Returns the message's length.

        If the task is cancelled after a message has matched, that message still arrives in the
        buffer, and is then copied to the next receive. Till then only a receive may reuse it.
        """
        request = await self._mailbox.receive(
            self._ep, as_array(buffer), self._slot(tag, force_tag)
        )
        self._count_receive()
        return request.length

    async def send_multi(
        self, buffers: Iterable[object], tag: Hashable = None, force_tag: bool = False
    ) -> None:
        """If the task is cancelled, the message is still sent."""
        arrays = [as_array(buffer) for buffer in buffers]
        for request in _frames.post(self._ep, arrays, self._send_tag(tag, force_tag)):
            await self._driver.wait(request)
            request.check_error()

    async def _receive_head(self, array: Array, slot: Slot) -> UCXRequest:
        try:
            return await self._mailbox.receive(self._ep, array, slot)
        except UCXMessageTruncatedError:
            raise UCXMessageTruncatedError(_frames.NOT_FRAMES) from None

    async def _receive_frames(
        self, slot: Slot, allocate: _frames.Allocator, only_one: bool = False
    ) -> list[Any]:
        buffer = bytearray(_frames.HEAD_ROOM)
        array = Array(buffer)
        request = await self._receive_head(array, slot)
        head = memoryview(buffer)[: request.length]
        self._mailbox.hold(after_matching(slot), request)
        receive_rest = self._ep.tag_recv if slot[0] is None else self._ep.tag_recv_own
        try:
            incoming = self._unfinished.pop(request, None) or _frames.Incoming(
                receive_rest, head, self._ctx.max_frames, self._ctx.worker.max_message_size
            )
            if only_one and incoming.count != 1:
                raise _SeveralFrames(
                    f"recv_obj got {incoming.count} frames, which are kept for recv_multi"
                )
            frames = await incoming.finish(self._driver, allocate)
        except (asyncio.CancelledError, _SeveralFrames):
            self._unfinished[request] = incoming
            self._mailbox.put_back(request, array, slot)
            raise
        except Exception:
            if self.alive:
                self.abort()  # the rest of the message would hold up its sender for ever
            raise
        finally:
            self._mailbox.let_go(after_matching(slot), request)
        self._count_receive()
        return frames

    async def recv_multi(self, tag: Hashable = None, force_tag: bool = False) -> list[Any]:
        """Gives a NumPy array of bytes for each host frame, and a buffer for each device frame."""
        return await self._receive_frames(self._slot(tag, force_tag), _frames.allocate_bytes)

    async def send_obj(self, obj: object, tag: Hashable = None) -> None:
        """Sends a buffer along with its size."""
        await self.send_multi([obj], tag)

    async def recv_obj(self, tag: Hashable = None, allocator: _frames.Allocator = bytearray) -> Any:
        (frame,) = await self._receive_frames(self._slot(tag, False), allocator, True)
        return frame

    async def am_send(self, buffer: object) -> None:
        await self._finish_send(self._ep.am_send(buffer))

    async def am_recv(self) -> Any:
        if self._mailbox.is_being_put_back(self._ep):
            await asyncio.sleep(0)
        request = self._ep.am_recv()
        self._mailbox.hold(self._ep, request)
        try:
            await self._driver.wait(request)
        except asyncio.CancelledError:
            if not request.cancel():
                self._ep.am_put_back(request)
            raise
        finally:
            self._mailbox.let_go(self._ep, request)
        request.check_error()
        self._count_receive()
        return request.recv_buffer

    def tag_probe(
        self, tag: Hashable = None, force_tag: bool = False, remove: bool = False
    ) -> ProbeResult:
        """With `remove`, only `recv_with_handle` can receive the message."""
        return self._mailbox.probe(self._slot(tag, force_tag), remove)

    async def recv_with_handle(self, buffer: object, probe_result: ProbeResult) -> int:
        request = await self._mailbox.receive_probed(as_array(buffer), probe_result)
        self._count_receive()
        return request.length

    async def close(self, period: int = 10**10, max_attempts: int = 1) -> None:
        """Gives unfinished sends `period * max_attempts` nanoseconds (0: for ever), then aborts."""
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(period * max_attempts / 1e9 or None):
                    for request in self._ep.unfinished_sends:
                        await self._driver.wait(request)
        finally:
            self.abort()

    def abort(self, period: int = 10**10, max_attempts: int = 1) -> None:
        """Closes at once. Sends that have completed still arrive; the other operations raise."""
        if self._is_aborted:
            return
        self._is_aborted = True
        self._mailbox.close(self._ep)

    def close_after_n_recv(self, n: int, count_from_ep_creation: bool = False) -> None:
        if self._close_after is not None:
            raise UCXError(f"close_after_n_recv has been set already, to {self._close_after}")
        total = n if count_from_ep_creation else self._received + n
        if total < self._received:
            raise UCXError(f"{n} is less than the {self._received} receives that have completed")
        self._close_after = total
        if total == self._received:
            self.abort()

    def set_close_callback(
        self,
        callback_func: Callable[..., object],
        cb_args: Iterable[object] | None = None,
        cb_kwargs: Mapping[str, object] | None = None,
    ) -> None:
        """Calls it once, when either side closes, on the thread that notices."""
        self._ep.set_close_callback(callback_func, cb_args, cb_kwargs)
