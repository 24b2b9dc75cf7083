"""Calls with CUDA tensors, which are queued on streams in the manner of NCCL."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from tagwire import AbortedError, Buffer, GroupError, Request
from tagwire.torch._channel import Channel
from tagwire.torch._faults import end_process
from tagwire.torch._plan import Plan
from tagwire.torch._untraced import untraced
from tagwire.torch._work import NO_LIMIT, Work

message_streams: dict[tuple[torch.device, bool], list[Any]] = {}  # by device and priority
this_thread = threading.local()  # `works` has those of the batch that it is filling


@untraced
class QueuedWork(Work):
    """Waiting for it makes the current stream wait, and not the host."""

    owner: Channel

    def __init__(
        self, owner: Channel, title: str, plan: Plan, requests: Sequence[Request[Any]]
    ) -> None:
        super().__init__(owner, title, plan, requests)
        self.device = plan.on_gpu[0].device
        self.event = torch.cuda.Event()
        self.is_sealed = threading.Event()
        self.is_relied_on = False  # a stream goes on after it, and nobody may ask how it has ended
        self.copies, plan.on_gpu = plan.afterwards, ()
        plan.afterwards = [self._await_copies] if self.copies else []

    def seal(self) -> None:
        """Queues the copies to its outputs, on the current stream, which the call is holding."""
        try:
            for copy in reversed(self.copies):
                copy()
        finally:
            self.event.record()
            self.is_sealed.set()

    def _await_copies(self) -> None:
        """Their sources must live until then, as the allocator knows nothing of the side stream."""
        self.is_sealed.wait()
        self.event.synchronize()
        self.copies = []

    def precede(self) -> None:
        torch.cuda.current_stream(self.device).wait_event(self.event)

    def wait(self, timeout: timedelta | None = None) -> bool:
        blocks = self.owner.settings.blocks_host or (timeout or self.limit) > NO_LIMIT
        if blocks or self.has_ended() or self.owner.is_broken():
            return super().wait(timeout)
        self.precede()
        if not self.is_relied_on:
            self.is_relied_on = True
            self.when_ended(self._look_at_end)
        return True

    def _look_at_end(self) -> None:
        """After a failure, kernels are using garbage, and the program may make no further call."""
        self.conclude()
        self.owner.sweep(self)
        if self.failure is None or not self.owner.settings.guards_streams:
            return
        if not (self.owner.is_given_up and isinstance(self.failure.__cause__, AbortedError)):
            end_process(self.failure, "as a CUDA stream has gone on without that call's result")


def new_stream(channel: Channel, device: torch.device) -> Any:
    return torch.cuda.Stream(device, priority=-1 if channel.settings.is_urgent else 0)


def idle_stream(channel: Channel, device: torch.device) -> Any:
    """A message may wait long for its peer, and must not hold up others meanwhile."""
    streams = message_streams.setdefault((device, channel.settings.is_urgent), [])
    found = next((stream for stream in streams if stream.query()), None)
    if found is None:
        streams.append(found := new_stream(channel, device))
    return found


@contextlib.contextmanager
def batch(channel: Channel, title: str, stream: Any) -> Iterator[None]:
    works: list[QueuedWork] = []
    this_thread.works = works
    try:
        with torch.cuda.device(stream.device), channel.group.on_stream(stream):
            yield
            stream.wait_stream(torch.cuda.current_stream(stream.device))
    except (GroupError, ValueError) as error:
        channel.raise_for(error, title)
    finally:
        this_thread.works = None
    with torch.cuda.stream(stream):
        for work in works:
            channel.track(work)
            work.seal()


def post_after_waiting(channel: Channel, title: str, plan: Plan) -> Work:
    """No one stream orders a call whose tensors are on several devices, so the host waits."""
    devices = {tensor.device for tensor in plan.on_gpu}

    def synchronize() -> None:
        for device in devices:
            torch.cuda.current_stream(device).synchronize()

    synchronize()
    plan.afterwards.insert(0, synchronize)
    return channel.post(title, plan)


def is_on_one_device(plan: Plan) -> bool:
    buffers = [it for _, arguments in plan.steps for it in arguments if isinstance(it, Buffer)]
    devices = {tensor.device for tensor in (*plan.on_gpu, *plan.outputs)}
    return len(buffers) == len(plan.on_gpu) and len(devices) == 1


def queue(channel: Channel, title: str, plan: Plan, is_blocking: bool) -> Work:
    if not is_on_one_device(plan):
        return post_after_waiting(channel, title, plan)
    device = plan.on_gpu[0].device
    if getattr(this_thread, "works", None) is not None:
        group = channel.group
        requests = [getattr(group, f"{name}_async")(*given) for name, given in plan.steps]
        this_thread.works.append(work := QueuedWork(channel, title, plan, requests))
        return work
    if is_blocking:
        stream = torch.cuda.current_stream(device)
    elif title in ("send", "recv"):
        stream = idle_stream(channel, device)
    elif (stream := channel.side_streams.get(device)) is None:
        stream = channel.side_streams[device] = new_stream(channel, device)
    with batch(channel, title, stream):
        return queue(channel, title, plan, is_blocking)


@functools.cache
def mend_batches() -> None:
    """PyTorch batches messages only for a backend that coalesces them on every kind of device."""
    native = dist.batch_isend_irecv

    @functools.wraps(native)
    def batch_isend_irecv(p2p_op_list: list[dist.P2POp]) -> list[dist.Work]:
        distributed_c10d._check_p2p_op_list(p2p_op_list)
        first = p2p_op_list[0]
        device = first.tensor.device
        if not first.tensor.is_cuda or any(op.tensor.device != device for op in p2p_op_list):
            return native(p2p_op_list)
        group = first.group or dist.group.WORLD
        owner = group if hasattr(group, "channel") else group._get_backend(device)
        if not isinstance(channel := getattr(owner, "channel", None), Channel):
            return native(p2p_op_list)
        with batch(channel, "batch_isend_irecv", idle_stream(channel, device)):
            return native(p2p_op_list)

    dist.batch_isend_irecv = distributed_c10d.batch_isend_irecv = batch_isend_irecv
