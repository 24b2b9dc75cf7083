"""PyTorch's profiler, modes, hooks and tracers see calls, or else the call raises."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import (
    IS_RECENT,
    announce,
    await_announcement,
    needs_recent,
    on_ranks,
    same,
    total,
    values,
)
from torch.distributed.tensor.debug import CommDebugMode
from torch.fx.experimental.proxy_tensor import make_fx


@on_ranks()
def test_the_profiler_shows_calls():
    rank = dist.get_rank()
    with torch.profiler.profile() as profile:
        dist.all_reduce(out := values(rank, 4))
        dist.broadcast(torch.ones(4), 0, async_op=True).wait()
        dist.barrier()
    same(out, total(4))
    spans = {it.name: it.time_range.elapsed_us() for it in profile.events() if "tagwire" in it.name}
    assert spans.keys() == {"tagwire:all_reduce", "tagwire:broadcast", "tagwire:barrier"}
    assert min(spans.values()) > 0


@needs_recent
@on_ranks()
def test_dispatch_modes_see_calls():
    with CommDebugMode() as mode:
        dist.all_reduce(out := values(dist.get_rank(), 4))
    same(out, total(4))
    assert mode.get_comm_counts() == {torch.ops.c10d.allreduce_: 1}


@needs_recent
@on_ranks(2)
def test_a_groups_hooks_see_calls():
    seen, rank = [], dist.get_rank()
    dist.group.WORLD.register_pre_hook(1, lambda call: seen.append(call.name.name))
    dist.all_reduce(out := values(rank, 4))
    assert dist.send(out, 1) is None if rank == 0 else dist.recv(out) == 0
    dist.group.WORLD.unregister_pre_hook(1)
    dist.barrier()
    same(out, total(4))
    assert seen == ["ALLREDUCE", "RECV" if rank else "SEND"]


@on_ranks(2)
def test_a_call_can_be_waited_for_by_its_tensor():
    with functional.allow_inflight_collective_as_graph_input_ctx():
        if dist.get_rank() == 1:
            await_announcement("posted")
        dist.all_reduce(out := values(dist.get_rank(), 1 << 20), async_op=True)
        announce("posted")
        same(functional.wait_tensor(out).clone(), total(1 << 20))


def summed(own):
    dist.all_reduce(out := own.detach().clone())
    return out


@on_ranks(2)
def test_a_trace_never_lacks_a_call():
    with pytest.raises(RuntimeError, match="Tried to trace|tracing a call"):
        torch.jit.trace(summed, torch.ones(4))
    if IS_RECENT:
        same(make_fx(summed)(torch.ones(4))(values(dist.get_rank(), 4)), total(4))
    else:
        with pytest.raises(NotImplementedError, match="tracing a call"):
            make_fx(summed)(torch.ones(4))


@needs_recent
@on_ranks(2)
def test_a_call_under_a_function_transform():
    gradient = torch.func.grad(lambda own: (own * summed(own)).sum())
    same(gradient(values(dist.get_rank(), 4)), total(4))


@needs_recent
@on_ranks(2)
def test_a_call_on_the_meta_device_involves_no_other_rank():
    if dist.get_rank() == 0:
        dist.all_reduce(torch.ones(2, device="meta"))
    same(summed(values(dist.get_rank(), 4)), total(4))
