"""Making and splitting groups, and using several at once."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from ranks import needs_recent, on_both_routes, on_ranks, run, same, total, until, values
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader


@on_both_routes
def test_new_groups():
    rank = dist.get_rank()
    for members in ([0, 2], [1], [0, 1, 2], [0, 2]):
        group = dist.new_group(members)
        if rank in members:
            dist.all_reduce(out := values(rank, 4), group=group)
            same(out, sum(values(r, 4) for r in members))
            dist.broadcast(out := values(rank, 4), members[-1], group=group)
            same(out, values(members[-1], 4))
            dist.destroy_process_group(group)
    dist.monitored_barrier()


@on_ranks(backend="gloo")
def test_a_group_beside_gloo():
    dist.all_reduce(out := values(dist.get_rank(), 4), group=dist.new_group(backend="tagwire"))
    same(out, total(4))


@needs_recent
@on_ranks(backend="cpu:tagwire,cuda:gloo")
def test_the_other_half_of_a_mixed_group_keeps_its_backend():
    backend_for = dist.group.WORLD._get_backend
    assert [backend_for(torch.device(it)).name() for it in ("cpu", "cuda")] == ["tagwire", "gloo"]


@needs_recent
@pytest.mark.parametrize("backend", ["tagwire", "cpu:tagwire,cuda:gloo"])
def test_a_job_that_is_bound_to_a_device_splits_its_groups(backend):
    def body():
        # PyTorch splits only beside an accelerator, so a test double claims to be one.
        rank, cpu = dist.get_rank(), torch.device("cpu")
        dist.group.WORLD.bound_device_id = torch.device("cuda", 0)
        with mock.patch.multiple(
            torch.accelerator, is_available=lambda: True, current_accelerator=lambda *_, **__: cpu
        ):
            team = dist.split_group(split_ranks=[[3, 0], [1]])
            mesh = init_device_mesh("cpu", (2, 2))
        dist.all_reduce(torch.ones(1))  # until Gloo has connected every group
        if rank == 2:
            assert team == dist.GroupMember.NON_GROUP_MEMBER
        else:
            members = [1] if rank == 1 else [3, 0]
            dist.all_gather_object(out := [None] * len(members), rank, team)
            assert out == members == dist.get_process_group_ranks(team)
        work = dist.all_reduce(out := values(rank, 4), group=mesh.get_group(0), async_op=True)
        until(work.is_completed)
        same(out, values(rank % 2, 4) + values(rank % 2 + 2, 4))
        if backend == "tagwire":  # beside Gloo, PyTorch fails here by itself
            dist.all_reduce(out := torch.ones(1), group=dist.new_group([1, 2]))
            assert out.item() == (2 if rank in (1, 2) else 1)

    run(body, 4, backend=backend)


@on_ranks(2)
def test_threads_use_groups_side_by_side():
    rank, groups = dist.get_rank(), [dist.new_group() for _ in range(3)]

    def use(index):
        for _ in range(20):
            dist.all_reduce(out := values(rank, 2, index + 1).t(), group=groups[index])
            same(out, total(2, index + 1).t())
            work = dist.irecv(out := torch.zeros(4), 1 - rank, tag=index)
            dist.send(values(index, 4), 1 - rank, tag=index)
            work.wait()
            same(out, values(index, 4))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(use, range(3)))


@on_ranks(2)
def test_forked_loaders_leave_a_pending_call_alone():
    rank = dist.get_rank()
    work = dist.irecv(message := torch.zeros(4), 1 - rank)
    loader = DataLoader(values(rank, 4, 3), 2, num_workers=2, multiprocessing_context="fork")
    for batch, expected in zip(loader, total(4, 3).split(2), strict=True):
        dist.all_reduce(batch)
        same(batch, expected)
    dist.send(values(rank, 4), 1 - rank)
    work.wait()
    same(message, values(1 - rank, 4))
