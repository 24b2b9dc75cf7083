"""The asyncio endpoint."""

import asyncio
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

from ucxx import _cuda_streams, _tags
from ucxx._delivery import Delivery
from ucxx._lib.arr import asarray
from ucxx._lib.libucxx import UCXEndpoint, UCXRequest, allocate_bytes
from ucxx._mailbox import ProbeResult, Slot
from ucxx._queued import StreamEndpoint
from ucxx._runtime import Runtime
from ucxx.exceptions import UCXCloseError, UCXError, UCXTimedOutError

Offsets = int | Sequence[int]


class Endpoint:
    """A connection to one peer.

    A tag is any hashable, and is private to this pair of endpoints. With `force_tag` it
    matches any forced receive of that tag on the peer's worker.
    """

    def __init__(self, endpoint: UCXEndpoint, context: Runtime) -> None:
        self._ep = endpoint
        self._ctx = context
        self._driver = context.driver
        self._mailbox = context.mailbox
        self._delivery = Delivery(endpoint, context)
        self._received = 0
        self._close_after: int | None = None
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

    def channel_binding(self) -> bytes | None:
        """Equal at both ends unless somebody is between them. None on a network in the clear."""
        return self._ep.channel_binding()

    def _send_tag(self, tag: Hashable, force_tag: bool) -> int:
        if force_tag:
            return _tags.forced(tag)
        return _tags.DEFAULT if tag is None else _tags.private(tag)

    def _slot(self, tag: Hashable, force_tag: bool) -> Slot:
        if self._ep.close_request is not None:
            raise UCXCloseError(f"endpoint {self.uid:#x} is closed")
        return None if force_tag else self._ep, self._send_tag(tag, force_tag)

    def _count_receive(self) -> None:
        self._received += 1
        if self._close_after is not None and self._received >= self._close_after:
            self.abort()

    def on_stream(self, stream: object) -> StreamEndpoint:
        """Has send, recv, put, put_signal and get, which are queued on that CUDA stream at once."""
        return StreamEndpoint(self, _cuda_streams.handle_of(stream))

    async def send(self, buffer: object, tag: Hashable = None, force_tag: bool = False) -> None:
        """If the task is cancelled, the message arrives whole or not at all."""
        request = self._ep.tag_send(buffer, self._send_tag(tag, force_tag))
        try:  # as _finish_send, without the two coroutines that a short send would feel
            if not self._driver.spinner.settle(request):
                await self._driver.sleep_on(request)
        except BaseException as cause:
            await self._driver.abandon([request], cause)
            raise
        request.check_status()

    async def recv(self, buffer: object, tag: Hashable = None, force_tag: bool = False) -> int:
        """Returns the message's length. If the task is cancelled, the next receive gets it."""
        request = await self._mailbox.receive(self._ep, asarray(buffer), self._slot(tag, force_tag))
        self._count_receive()
        return request.length

    async def send_multi(
        self, buffers: Iterable[object], tag: Hashable = None, force_tag: bool = False
    ) -> None:
        """If the task is cancelled, the message arrives whole or not at all."""
        frames = self._ep.tag_send_multi(buffers, self._send_tag(tag, force_tag))
        await self._driver.finish(frames, are_frames=True)

    async def _receive_frames(
        self, slot: Slot, allocate: Callable[[int], Any], only_one: bool = False
    ) -> list[Any]:
        frames = await self._mailbox.receive_frames(self._ep, slot, allocate, only_one)
        self._count_receive()
        return frames

    async def recv_multi(self, tag: Hashable = None, force_tag: bool = False) -> list[Any]:
        """Gives a NumPy array of bytes for each host frame, and a buffer for each device frame."""
        return await self._receive_frames(self._slot(tag, force_tag), allocate_bytes)

    async def send_obj(self, obj: object, tag: Hashable = None) -> None:
        """Sends a buffer along with its size."""
        await self.send_multi([obj], tag)

    async def recv_obj(
        self, tag: Hashable = None, allocator: Callable[[int], Any] = bytearray
    ) -> Any:
        (frame,) = await self._receive_frames(self._slot(tag, False), allocator, True)
        return frame

    async def am_send(self, buffer: object) -> None:
        await self._finish_send(self._ep.am_send(buffer))

    async def _finish_send(self, request: UCXRequest) -> None:
        try:
            await self._driver.wait(request)
        except BaseException as cause:
            await self._driver.abandon([request], cause)
            raise
        request.check_status()

    async def am_recv(self) -> Any:
        if self._mailbox.is_being_put_back(self._ep):
            await asyncio.sleep(0)
        request = self._ep.am_recv()
        self._mailbox.hold(self._ep, request)
        try:
            await self._driver.wait(request)
        except BaseException:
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
        request = await self._mailbox.receive_probed(asarray(buffer), probe_result)
        self._count_receive()
        return request.length

    def discard(self, tag: Hashable = None, force_tag: bool = False) -> int:
        """Drops the messages that are waiting on this tag, and says how many there were."""
        return self._mailbox.discard(self._ep, self._slot(tag, force_tag))

    async def get(self, buffer: object, key: object, offset: Offsets = 0) -> None:
        """Fills the buffer from the peer's exposed memory. Lists give an offset for each buffer."""
        parts = self._ep.get(buffer, key, offset)
        if not self._driver.spinner.is_settled(parts):
            await self._driver.finish(parts)

    async def put(self, buffer: object, key: object, offset: Offsets = 0) -> None:
        """The reverse of `get`. When it returns the buffer is free; a flush makes it land."""
        with self._delivery.putting:
            await self._driver.finish(self._ep.put(buffer, key, offset))

    async def put_signal(
        self,
        buffer: object,
        key: object,
        offset: Offsets = 0,
        *,
        signal_key: object,
        signal_offset: int = 0,
        value: int = 1,
        add: bool = True,
    ) -> None:
        """A put, after which `value` is added to, or else replaces, a 64-bit word at the peer."""
        if isinstance(buffer, list | tuple):  # a signal follows only its own put
            self._ep.check_signal(signal_key, signal_offset)
            await self.put(buffer, key, offset)
            await self.flush()
            buffer, offset = b"", 0
        with self._delivery.putting:
            await self._finish_send(
                self._ep.put_signal(buffer, key, offset, signal_key, signal_offset, value, add)
            )

    async def flush(self) -> None:
        """Returns when earlier puts have landed. Raises if the peer has refused one."""
        await self._delivery.flush()

    async def close(self, period: int = 10**10, max_attempts: int = 1) -> None:
        """Returns once all that was sent has left for good, and otherwise raises.

        It waits for at most `period * max_attempts` nanoseconds; 0 is for ever. The endpoint is
        closed in any case. A failure that another call has raised is not raised again.
        """
        if self._ep.is_inherited:
            raise UCXCloseError(f"{self!r} is the parent's, and a forked child cannot close it")
        try:
            await self._delivery.close(period * max_attempts / 1e9 or None)
        except UCXError as error:
            raise type(error)(f"closing {self!r} left data undelivered: {error}") from None
        except TimeoutError:
            raise UCXTimedOutError(
                f"closing {self!r} left data undelivered: the peer did not take it in time"
            ) from None
        finally:
            self.abort()

    def abort(self, period: int = 10**10, max_attempts: int = 1) -> None:
        """Closes at once. Sends that have completed still arrive; the other operations raise."""
        if self._ep.close_request is None:
            self._mailbox.close(self._ep, force=True)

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
