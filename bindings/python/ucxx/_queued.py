"""Transfers that are queued on a CUDA stream when they are called, and not when awaited."""

import asyncio
import contextlib
import contextvars
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Protocol

from ucxx._delivery import Delivery
from ucxx._driver import RELEASE_POLL
from ucxx._lib.libucxx import StreamBatch, UCXEndpoint, UCXRequest, future_of
from ucxx._mailbox import Slot
from ucxx._runtime import Runtime


class Transfer(asyncio.Future[Any]):
    """The end of a queued transfer. As with any future, an error that nobody asks for is logged."""

    def __init__(self, request: UCXRequest, result: Callable[[UCXRequest], object]) -> None:
        super().__init__()
        self._request, self._result_of = request, result
        future_of(request).add_done_callback(self._end)

    def _end(self, _: object) -> None:
        if self.done():
            return
        if self._request.cancelled:
            super().cancel()
            return
        try:
            self._request.check_error()
            self.set_result(self._result_of(self._request))
        except Exception as error:
            self.set_exception(error)

    def cancel(self, msg: object = None) -> bool:
        """False if its data is on the way. It then soon ends, and keeps its result.

        It cannot go on in other memory, as a plain transfer would: the stream's later work could
        overwrite the part that has arrived.
        """
        if self.done():
            return False
        if self._request.cancel() or self._request.release_stream():
            return super().cancel(msg)
        if not self._request.completed:
            self.get_loop().call_later(RELEASE_POLL, self.cancel, msg)
        return False


class _Batches(dict[int, StreamBatch]):
    """By their streams."""

    is_open = True


_batches: contextvars.ContextVar[_Batches | None] = contextvars.ContextVar("batches", default=None)


def _open_batches() -> _Batches | None:
    """A task that was made inside a batch inherits it, and may run after its end."""
    batches = _batches.get()
    return batches if batches is not None and batches.is_open else None


@contextlib.contextmanager
def batch() -> Iterator[None]:
    """The transfers that it queues on a stream start together, when the block ends.

    So two peers can swap long messages. After an exception they are cancelled. Do not await inside.
    """
    if _open_batches() is not None:
        yield
        return
    token = _batches.set(batches := _Batches())
    try:
        yield
        for each in batches.values():
            each.launch()
    finally:
        batches.is_open = False
        _batches.reset(token)
        for each in batches.values():
            each.discard()


class Owner(Protocol):
    _ep: UCXEndpoint
    _ctx: Runtime
    _delivery: Delivery

    def _send_tag(self, tag: Hashable, force_tag: bool) -> int: ...
    def _slot(self, tag: Hashable, force_tag: bool) -> Slot: ...
    def _count_receive(self) -> None: ...


class StreamEndpoint:
    """An endpoint's calls, on a stream. Each is queued at once, and returns a future of its end.

    It starts when the stream's earlier work is done, and later work waits until it has ended, well
    or not.
    """

    def __init__(self, owner: Owner, stream: int) -> None:
        self._owner, self._stream = owner, stream

    def _queue(
        self, add: Callable[..., UCXRequest], *arguments: object, receives: bool = False
    ) -> Transfer:
        owner = self._owner
        owner._ctx.driver.attach(asyncio.get_running_loop())
        with batch():
            batches = _open_batches()
            assert batches is not None
            if self._stream not in batches:
                batches[self._stream] = StreamBatch(owner._ctx.worker, self._stream)
            request = add(batches[self._stream], owner._ep, *arguments)
        # Either method keeps the endpoint alive, and so open, until the transfer has ended.
        return Transfer(request, self._length if receives else self._nothing)

    def _nothing(self, request: UCXRequest) -> None:
        pass

    def _length(self, request: UCXRequest) -> int:
        self._owner._count_receive()
        return request.length

    def send(self, buffer: object, tag: Hashable = None, force_tag: bool = False) -> Transfer:
        return self._queue(StreamBatch.tag_send, buffer, self._owner._send_tag(tag, force_tag))

    def recv(self, buffer: object, tag: Hashable = None) -> Transfer:
        """Its result is the message's length.

        No tag can be forced, since no peer's death would end that receive and free the stream.
        """
        slot = self._owner._slot(tag, False)
        self._owner._ctx.mailbox.require_no_leftover(slot)
        return self._queue(StreamBatch.tag_recv_own, buffer, slot[1], receives=True)

    def get(self, buffer: object, key: object, offset: int = 0) -> Transfer:
        return self._queue(StreamBatch.get, buffer, key, offset)

    def put(self, buffer: object, key: object, offset: int = 0) -> Transfer:
        with self._owner._delivery.putting:
            return self._queue(StreamBatch.put, buffer, key, offset)

    def put_signal(
        self,
        buffer: object,
        key: object,
        offset: int = 0,
        *,
        signal_key: object,
        signal_offset: int = 0,
        value: int = 1,
        add: bool = True,
    ) -> Transfer:
        signal = signal_key, signal_offset, value, add
        with self._owner._delivery.putting:
            return self._queue(StreamBatch.put_signal, buffer, key, offset, *signal)
