"""PyTorch's ways to spread a model give what the same model gives in one process."""

import copy

import pytest
import torch
import torch._dynamo  # noqa: F401  Once, and not in every rank.
import torch._inductor.compile_fx  # noqa: F401
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from ranks import needs_recent, on_both_routes, on_ranks, same, total, values
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

BATCH, STEPS = 12, 3


def new_model(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(7, 16), nn.Tanh(), nn.Linear(16, 7), nn.Tanh(), nn.Linear(7, 5))


def batch(step):
    return torch.randn(BATCH, 7, generator=torch.Generator().manual_seed(step))


def trained(model, rank=0, size=1, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
    for step in range(STEPS):
        optimizer.zero_grad()
        model(batch(step).chunk(size)[rank]).square().mean().backward()
        optimizer.step()
    return weights(model)


def trained_on_its_share(model, **options):
    return trained(model, dist.get_rank(), dist.get_world_size(), **options)


def weights(model):
    return [it.full_tensor() if isinstance(it, DTensor) else it for it in model.parameters()]


@on_both_routes
def test_ddp():
    expected = trained(new_model())
    for options in (
        {},
        {"bucket_cap_mb": 1e-4, "gradient_as_bucket_view": True},
        {"find_unused_parameters": True},
        {"static_graph": True},
    ):
        model = DistributedDataParallel(new_model(seed=dist.get_rank()), **options)
        assert_close(trained_on_its_share(model), expected)


@needs_recent
@on_ranks(2)
def test_ddp_with_pytorchs_own_checks():
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    model = DistributedDataParallel(new_model(), process_group=dist.new_group())
    assert_close(trained_on_its_share(model), trained(new_model()))
    # At this level PyTorch's DDP crashes on any group with Gloo in it, so here is only a call.
    mixed = dist.new_group(backend="cpu:tagwire,cuda:gloo")
    dist.all_reduce(out := values(dist.get_rank(), 4), group=mixed)
    same(out, total(4))


@on_ranks()
def test_ddp_with_hooks():
    expected = trained(new_model())
    lossless = powerSGD_hook.PowerSGDState(
        None, matrix_approximation_rank=16, start_powerSGD_iter=2, min_compression_rate=0.1
    )
    for state, hook, tolerance in (
        (None, default_hooks.allreduce_hook, 1e-6),
        (None, default_hooks.fp16_compress_hook, 1e-3),
        (lossless, powerSGD_hook.powerSGD_hook, 1e-3),
    ):
        model = DistributedDataParallel(new_model())
        model.register_comm_hook(state, hook)
        assert_close(trained_on_its_share(model), expected, rtol=0, atol=tolerance)


@on_ranks(2)
def test_ddp_reduces_a_bucket_while_the_backward_pass_goes_on():
    model = DistributedDataParallel(new_model(), bucket_cap_mb=1e-4)
    trained_on_its_share(model)
    futures = []

    def recording(state, bucket):
        futures.append(default_hooks.allreduce_hook(state, bucket))
        return futures[-1]

    def awaiting_the_first_bucket(gradient):
        while not futures[0].done():
            pass
        futures.append("it had ended")

    model.register_comm_hook(None, recording)
    model(batch(0).requires_grad_()).sum().backward()
    futures.clear()
    model.module[0].weight.register_hook(awaiting_the_first_bucket)
    model(batch(0)).sum().backward()
    assert "it had ended" in futures[:-1]


@on_ranks()
def test_ddp_with_sparse_gradients():
    def gradient(wrap, words):
        torch.manual_seed(0)
        table = nn.Embedding(10, 4, sparse=True)
        (model := wrap(table))(words).square().mean().backward()
        del model
        return table.weight.grad.to_dense()

    words = torch.tensor([[1, 2], [2, 7], [9, 9]])
    expected = gradient(lambda it: it, words)
    assert_close(gradient(DistributedDataParallel, words[dist.get_rank()]), expected)


@on_ranks(2)
def test_ddp_with_uneven_inputs():
    model = DistributedDataParallel(new_model())
    with model.join():
        for step in range(1 + dist.get_rank()):
            model.zero_grad()
            model(batch(step)).sum().backward()
    if dist.get_rank() == 1:
        (alone := new_model())(batch(1)).sum().backward()
        assert_close(model.module[0].weight.grad, alone[0].weight.grad / 2)


@on_ranks()
def test_zero():
    model = DistributedDataParallel(new_model())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1, momentum=0.5)
    assert_close(trained_on_its_share(model, optimizer=optimizer), trained(new_model()))


def sharded(model, mesh):
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    return model


def in_tensor_parallel(model, mesh):
    return parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})


@on_both_routes
def test_fsdp2():
    model = sharded(new_model(), init_device_mesh("cpu", (3,)))
    assert_close(trained_on_its_share(model), trained(new_model()))


@on_ranks(4)
def test_meshes_of_two_dimensions():
    expected = trained(new_model())
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    assert_close(trained_on_its_share(sharded(new_model(), mesh)), expected)
    model = sharded(in_tensor_parallel(new_model(), mesh["tensor"]), mesh["data"])
    assert_close(trained(model, mesh["data"].get_local_rank(), 2), expected)


@on_both_routes
def test_dtensor_goes_between_all_placements():
    mesh, whole = init_device_mesh("cpu", (3,)), values(0, 7, 5)
    placements = (Shard(0), Shard(1), Replicate())
    for after in placements:
        for before in placements:
            spread = distribute_tensor(values(dist.get_rank(), 7, 5), mesh, [before])
            same(spread.redistribute(mesh, [after]).full_tensor(), whole)
        partial = DTensor.from_local(values(dist.get_rank(), 7, 5), mesh, [Partial()])
        same(partial.redistribute(mesh, [after]).full_tensor(), total(7, 5))


@on_ranks(2)
def test_tensor_parallel_inference():
    model = in_tensor_parallel(new_model(), init_device_mesh("cpu", (2,)))
    with torch.no_grad():
        assert_close(model(batch(0)), new_model()(batch(0)))


@on_ranks(2)
def test_functional_collectives_under_compile():
    def spread(own):
        group = dist.group.WORLD
        summed = functional.all_reduce(own * 2, "sum", group)
        gathered = functional.all_gather_tensor(own + summed, 0, group)
        block = functional.reduce_scatter_tensor(gathered, "sum", 0, group)
        return functional.all_to_all_single(block, None, None, group) + 1

    blocks = [2 * (values(rank, 4, 3) + 2 * total(4, 3)) for rank in range(2)]
    expected = torch.cat([block.chunk(2)[dist.get_rank()] for block in blocks]) + 1
    own = values(dist.get_rank(), 4, 3)
    same(spread(own), expected)
    # Inductor's kernels in C++ would take a minute to compile, and have no part in this.
    for how in ({"backend": "aot_eager"}, {"options": {"fallback_by_default": True}}):
        torch._dynamo.reset()
        same(torch.compile(spread, fullgraph=True, **how)(own), expected)


@on_ranks(2)
def test_compiled_models():
    def compiled(function):
        return torch.compile(function, backend="aot_eager", fullgraph=True)

    def add_up(own, group):
        dist.all_reduce(own := own + 1, group=group)
        return own

    same(compiled(add_up)(values(dist.get_rank(), 4), dist.new_group()), total(4) + 2)
    expected = trained(new_model())
    parallel = in_tensor_parallel(new_model(), init_device_mesh("cpu", (2,)))
    assert_close(trained(compiled(parallel)), expected)
    replicated = torch.compile(DistributedDataParallel(new_model()), backend="aot_eager")
    assert_close(trained_on_its_share(replicated), expected)


@on_both_routes
def test_calls_that_break_a_compiled_graph():
    @torch.compile(backend="eager")
    def overlapped(own):
        work = dist.all_reduce(out := (own + 1).t(), async_op=True)
        twice = own * 2
        work.wait()
        assert work.is_completed()
        dist.reduce(twice, 0)
        return out.t() - 3

    for _ in range(2):
        same(overlapped(values(dist.get_rank(), 2, 3)), total(2, 3))


@pytest.mark.parametrize("schedule", [ScheduleGPipe, Schedule1F1B])
@on_ranks()
def test_pipelining(schedule):
    rank, alone, targets = dist.get_rank(), new_model(), batch(1)[:, :5]
    part = copy.deepcopy(alone[2 * rank : 2 * rank + 2])
    stage = PipelineStage(part, rank, 3, torch.device("cpu"))
    pipeline = schedule(stage, n_microbatches=4, loss_fn=nn.functional.mse_loss)
    pipeline.step(*[batch(0)] * (rank == 0), target=targets if rank == 2 else None)
    nn.functional.mse_loss(alone(batch(0)), targets).backward()
    assert_close(part[0].weight.grad, alone[2 * rank].weight.grad)


@on_ranks(2)
def test_a_checkpoint_is_loaded_into_another_sharding():
    mesh = init_device_mesh("cpu", (2,))
    trained_on_its_share(model := sharded(new_model(), mesh))
    checkpoint.save(model.state_dict(), checkpoint_id="blocking")
    checkpoint.async_save(model.state_dict(), checkpoint_id="background").result()
    for name in ("blocking", "background"):
        restored = in_tensor_parallel(new_model(seed=1), mesh)
        checkpoint.load(state := restored.state_dict(), checkpoint_id=name)
        restored.load_state_dict(state)
        assert_close(weights(restored), trained(new_model()))


@needs_recent
@on_ranks()
def test_ddp_on_a_shrunk_group():
    if dist.get_rank() != 1:
        dist.shrink_group([1])
        model = DistributedDataParallel(new_model())
        assert_close(trained_on_its_share(model), trained(new_model()))
