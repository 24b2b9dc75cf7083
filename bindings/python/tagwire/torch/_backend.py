"""The classes that PyTorch calls.

A ProcessGroup written in Python is the quickest way in, and the only one before PyTorch 2.14. A
Backend serves beside another in one group, for shrink_group, and under PyTorch's dispatcher.
"""

import functools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch._C import _distributed_c10d as c10d
from torch._C._autograd import _profiler_enabled
from torch.distributed import distributed_c10d

from tagwire.torch import _calls
from tagwire.torch._channel import Channel
from tagwire.torch._holders import mend_holders
from tagwire.torch._mends import mend_monitored_barrier, mend_splitting
from tagwire.torch._order import await_writers
from tagwire.torch._plan import HasNoValues, Plan
from tagwire.torch._streams import mend_batches, queue
from tagwire.torch._untraced import untraced
from tagwire.torch._work import NO_LIMIT, Finished, Work

HAS_PYTHON_BACKENDS = torch.__version__ >= "2.14"
SHRINK_ABORT = 1
OPTIONS = frozenset(kind for name, kind in vars(c10d).items() if name.endswith("Options"))
FINISHED = Finished()
TRACING_MODES = (torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FAKE)

lone_backends: list["Backend"] = []


def profiled(channel: Channel, title: str, plan: Plan, is_blocking: bool) -> Work:
    """The profiler's range lasts until the call has ended."""
    with torch.profiler.record_function(f"tagwire:{title}") as span:
        work = (
            queue(channel, title, plan, is_blocking) if plan.on_gpu else channel.post(title, plan)
        )
        span._call_end_callbacks_on_future(work.own_future())
    return work


def collective(name: str, fill: Callable[..., None], title: str) -> Callable[..., dist.Work]:
    def method(self: "Calls", *arguments: Any, **keywords: Any) -> dist.Work:
        if "opts" in keywords and len(keywords) == 1:
            arguments += (keywords.pop("opts"),)
        if keywords or not arguments or type(opts := arguments[-1]) not in OPTIONS:
            # PyTorch's own method turns its short forms into the full one, and calls that.
            mend_holders()
            return getattr(super(Calls, self), name)(*arguments, **keywords)
        if dispatcher := self.detour():
            return getattr(dispatcher, name)(*arguments)
        channel = self.channel
        plan = Plan(channel.rank, channel.size)
        try:
            if channel.collectives:
                copies = _calls.copies_inputs(fill, arguments)
                await_writers(channel.collectives.copy(), arguments, copies)
            if fill is _calls.allreduce and arguments[0] and arguments[0][0].is_sparse:
                self.plan_sparse(plan, _calls.only(arguments[0]), opts)
            else:
                fill(plan, *arguments)
        except HasNoValues:
            if self.dispatcher is None:
                raise
            return getattr(self.dispatcher, name)(*arguments)
        is_blocking, limit = not opts.asyncOp, opts.timeout
        if is_blocking and limit <= NO_LIMIT and not plan.on_gpu and not _profiler_enabled():
            channel.run(title, plan)
            return FINISHED
        work = self.post(title, plan, is_blocking)
        work.limit = limit
        if is_blocking:
            work.wait()
        return work

    return method


class Calls:
    """The methods that a ProcessGroup and a Backend have in common."""

    channel: Channel
    dispatcher: Any = None  # the same group, whose calls go through PyTorch's dispatcher
    has_hooks = False

    def detour(self) -> Any:
        """Hooks, modes, tracers and torch.func see only the calls that are dispatched."""
        if not (
            self.has_hooks
            or _len_torch_dispatch_stack()
            or _is_tracing()
            or _are_functorch_transforms_active()
        ):
            return None
        if self.dispatcher is not None:
            mend_holders()
        elif not HAS_PYTHON_BACKENDS and (
            _is_tracing() or any(map(torch._C._get_dispatch_mode, TRACING_MODES))
        ):
            # The trace would silently lack the call.
            raise NotImplementedError(
                "tracing a call of tagwire needs PyTorch 2.14, or a functional collective"
            )
        return self.dispatcher

    def new_plan(self) -> Plan:
        return Plan(self.channel.rank, self.channel.size)

    def post(self, title: str, plan: Plan, is_blocking: bool = False) -> Work:
        channel = self.channel
        if _profiler_enabled():
            work = profiled(channel, title, plan, is_blocking)
        elif plan.on_gpu:
            work = queue(channel, title, plan, is_blocking)
        else:
            work = channel.post(title, plan)
        if c10d._allow_inflight_collective_as_graph_input():
            # A compiled graph may then wait for the call by its tensor.
            for tensor in plan.outputs:
                c10d._register_work(tensor, work)
        return work

    def plan_sparse(self, plan: Plan, tensor: Tensor, opts: Any) -> None:
        """It blocks until every rank has said how many entries it has."""
        counting, own = self.new_plan(), torch.tensor([tensor._nnz()], device="cpu")
        _calls.all_gather_single(counting, entries := own.new_empty(plan.size), own, opts)
        self.channel.run("all_reduce", counting)
        _calls.allreduce_sparse(plan, tensor, opts, entries.tolist())

    def send(self, tensors: Sequence[Tensor], dstRank: int, tag: int) -> dist.Work:
        if dispatcher := self.detour():
            return dispatcher.send(tensors, dstRank, tag)
        plan = self.new_plan()
        plan.outputs += tensors
        plan.call("send", plan.read(_calls.only(tensors)), dstRank, tag)
        if self.channel.settings.checks_nan:
            self.channel.refuse_nan(tensors[0])
        return self.post("send", plan)

    def recv(self, tensors: Sequence[Tensor], srcRank: int | None, tag: int) -> dist.Work:
        if dispatcher := self.detour():
            return dispatcher.recv(tensors, srcRank, tag)
        plan = self.new_plan()
        plan.call("recv", plan.write(_calls.only(tensors)), srcRank, tag)
        return self.post("recv", plan)

    def recv_anysource(self, tensors: Sequence[Tensor], tag: int) -> dist.Work:
        if dispatcher := self.detour():
            return dispatcher.recv_anysource(tensors, tag)
        return self.recv(tensors, None, tag)

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        """Every time-out names all the missing ranks. From C++, `timeout` is BarrierOptions."""
        plan = self.new_plan()
        plan.call("barrier")
        self.post("monitored_barrier", plan).wait(getattr(timeout, "timeout", timeout))

    def start_coalescing(self, device: torch.device | None = None) -> None:
        self.channel.batch = []

    def end_coalescing(self, device: torch.device | None = None) -> Work:
        """The calls have started already, and this work stands for them all."""
        works, self.channel.batch = self.channel.batch or [], None
        plan = self.new_plan()
        plan.outputs = [tensor for work in works for tensor in work.plan.outputs]
        # Waiting for a queued call would order only the stream of the thread that concludes this.
        plan.afterwards += [step for work in works for step in (work.wait, work.conclude)]
        requests = [request for work in works for request in work.requests]
        return Work(self.channel, "coalesced calls", plan, requests)

    _start_coalescing, _end_coalescing = start_coalescing, end_coalescing

    def set_timeout(self, timeout: timedelta) -> None:
        self.channel.set_timeout(timeout)

    def abort(self) -> None:
        self.channel.abort()

    def shutdown(self) -> None:
        self.channel.close()

    def _get_sequence_number_for_group(self) -> int:
        return self.channel.collective_count

    def getBackendName(self) -> str:
        return "tagwire"


for method_name, (planner, call_title) in _calls.COLLECTIVES.items():
    setattr(Calls, method_name, collective(method_name, planner, call_title))
untraced(Calls)


@untraced
class Backend(Calls, c10d.Backend):
    # Inherited, these would call themselves through C++ until the stack overflows.
    supports_coalescing = supports_time_estimate = supports_reconfigure = supports_window = False
    supports_shrinking = supports_splitting = True

    def __init__(self, channel: Channel) -> None:
        c10d.Backend.__init__(self, channel.rank, channel.size)
        self.channel = channel

    @property
    def options(self) -> c10d.Backend.Options:
        return c10d.Backend.Options("tagwire", timedelta(seconds=min(self.channel.timeout, 1e9)))

    def get_error(self) -> c10d.ErrorType:
        if (error := self.channel.error) is None:
            return c10d.ErrorType.SUCCESS
        return (
            c10d.ErrorType.TIMEOUT if issubclass(error, TimeoutError) else c10d.ErrorType.COMM_ERROR
        )

    def split(self, store: dist.Store, ranks: list[int], options: Any) -> c10d.Backend:
        parent = self.channel
        if parent.rank not in ranks:
            return c10d.Backend(0, 1)  # None would crash PyTorch, so mend_splitting drops this
        rank, name = ranks.index(parent.rank), f"the group of ranks {ranks} of {parent.name}"
        return Backend(
            Channel.start(store, rank, len(ranks), options._timeout, options.group_name, name)
        )

    def eager_connect_single_device(self, device: torch.device) -> None:
        """PyTorch asks this of a backend that can split. A group is connected from its start."""

    def shrink(self, excluded: list[int], flags: int = 0, options: object = None) -> "Backend":
        mend_shrinking()
        smaller = Backend(self.channel.shrink(excluded, aborts=bool(flags & SHRINK_ABORT)))
        if options is not None:
            smaller.set_timeout(options._timeout)  # type: ignore[attr-defined]
        return smaller


@untraced
class ProcessGroup(Calls, dist.ProcessGroup):
    def __init__(self, channel: Channel, store: dist.Store, plain: Any) -> None:
        """`plain` is the group that PyTorch has made, and that this one replaces."""
        self.channel = channel
        if HAS_PYTHON_BACKENDS:
            dist.ProcessGroup.__init__(self, store, channel.rank, channel.size)
            self.backend, self.dispatcher = Backend(channel), plain
            self.bound_device_id = plain.bound_device_id
        else:
            dist.ProcessGroup.__init__(self, channel.rank, channel.size)
            # FSDP2, DTensor and batch_isend_irecv need a Backend to be there. This one only raises.
            refusing = c10d.FakeProcessGroup.Options()
            refusing.error_on_collective = True
            self.backend = c10d.FakeProcessGroup._create_internal(
                channel.rank, channel.size, refusing
            )
        for group in filter(None, (self, self.dispatcher)):
            group._set_default_backend(self.BackendType.CUSTOM)
            for device in ("cpu", "cuda"):
                group._register_backend(torch.device(device), self.BackendType.CUSTOM, self.backend)

    def split_group(self, *arguments: Any, **keywords: Any) -> "ProcessGroup | None":
        if self.dispatcher is None:
            raise NotImplementedError("split_group needs PyTorch 2.14; use new_group")
        plain = self.dispatcher.split_group(*arguments, **keywords)
        return (
            None if plain is None else replacing(plain, plain._get_backend(plain._device_types[0]))
        )

    def hooked(self) -> dist.ProcessGroup:
        self.has_hooks = True
        return self.dispatcher

    def register_pre_hook(self, *arguments: Any, **keywords: Any) -> None:
        self.hooked().register_pre_hook(*arguments, **keywords)

    def register_post_hook(self, *arguments: Any, **keywords: Any) -> None:
        self.hooked().register_post_hook(*arguments, **keywords)

    def unregister_pre_hook(self, hook_id: int) -> None:
        self.hooked().unregister_pre_hook(hook_id)

    def unregister_post_hook(self, hook_id: int) -> None:
        self.hooked().unregister_post_hook(hook_id)


def replacing(plain: dist.ProcessGroup, backend: Backend) -> ProcessGroup:
    group = ProcessGroup(backend.channel, plain.get_group_store(), plain)
    group._set_group_name(plain.group_name)
    group._set_group_desc(plain.group_desc)
    return group


@functools.cache
def mend_shrinking() -> None:
    """PyTorch labels a shrunk backend as Gloo or NCCL. DDP would then cast it to one, and crash."""
    native = distributed_c10d._create_shrunk_process_group

    def create_shrunk(backend: Any, *arguments: Any, **keywords: Any) -> dist.ProcessGroup:
        plain = native(backend, *arguments, **keywords)
        if not isinstance(backend, Backend):
            return plain
        distributed_c10d._world.pg_backend_config.pop(plain, None)
        return replacing(plain, backend)

    distributed_c10d._create_shrunk_process_group = create_shrunk


def start(options: Any) -> Channel:
    members = options.global_ranks_in_group
    name = f"the group of global ranks {members}" if members else "the default group"
    rank, size = options.group_rank, options.group_size
    return Channel.start(options.store, rank, size, options.timeout, options.group_id, name)


def create(options: Any, requested: str | None) -> ProcessGroup | Backend:
    """`requested` is the group's whole backend string, such as "cpu:tagwire,cuda:nccl"."""
    names = {part.rpartition(":")[2] for part in str(requested).lower().split(",")}
    if torch.backends.cuda.is_built():
        mend_batches()
    if HAS_PYTHON_BACKENDS:
        mend_splitting()
    else:
        mend_monitored_barrier()
    if names == {"tagwire"}:
        plain = options.process_group if HAS_PYTHON_BACKENDS else None
        return ProcessGroup(start(options), options.store, plain)
    if not HAS_PYTHON_BACKENDS:
        raise NotImplementedError(
            f"{requested!r} needs PyTorch 2.14. Give tagwire a group of its own with new_group"
        )
    mend_holders()
    backend = Backend(start(options))
    # With TORCH_DISTRIBUTED_DEBUG=DETAIL, PyTorch keeps only the object's C++ half.
    lone_backends[:] = [backend, *(it for it in lone_backends if not it.channel.group.closed)]
    return backend
