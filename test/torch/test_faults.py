"""Mismatches, deaths and time-outs raise, and the survivors can go on."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import (
    IS_RECENT,
    ROOT,
    STUCK,
    announce,
    await_announcement,
    fork,
    needs_recent,
    on_both_routes,
    on_ranks,
    run,
    same,
    start,
    total,
    until,
    values,
)
from torch._C._distributed_c10d import WorkResult
from torch.nn.parallel import DistributedDataParallel

BRIEF = timedelta(seconds=0.2)
KILLED = {1: signal.SIGKILL}


@contextlib.contextmanager
def fails(pattern, ranks):
    with pytest.raises(dist.DistBackendError, match=pattern) as caught:
        yield
    assert caught.value.ranks == ranks


def die_once_all_are_here(victim):
    announce(f"here-{dist.get_rank()}")
    if dist.get_rank() == victim:
        for rank in range(dist.get_world_size()):
            await_announcement(f"here-{rank}")
        os.kill(os.getpid(), signal.SIGKILL)


@on_both_routes
def test_a_mismatch_names_both_ranks_and_calls():
    for odd_call, text in (
        (lambda group: dist.all_reduce(torch.ones(5), group=group), "count=5"),
        (lambda group: dist.all_reduce(torch.ones(4).int(), group=group), "type=int32"),
        (lambda group: dist.all_reduce(torch.ones(4), dist.ReduceOp.MAX, group), "op=max"),
        (lambda group: dist.barrier(group, async_op=True).wait(), "barrier"),
    ):
        group = dist.new_group([0, 1])
        if dist.get_rank() < 2:
            with fails(rf"rank 0 called all_reduce\(count=4.*rank 1 called .*{text}", [0, 1]):
                odd_call(group) if dist.get_rank() else dist.all_reduce(torch.ones(4), group=group)
    dist.barrier()


@pytest.mark.parametrize(
    "call",
    [
        lambda: dist.all_reduce(torch.ones(4)),
        lambda: dist.all_reduce(torch.ones(4, 2).t(), async_op=True).wait(),
        lambda: dist.recv(torch.ones(4), 1),
    ],
    ids=["blocking", "async", "recv"],
)
@on_ranks(ends=KILLED)
def test_a_death_names_the_rank_and_the_call(call):
    die_once_all_are_here(1)
    with fails(rf"(all_reduce|recv) failed on rank {dist.get_rank()} .*rank 1 .*has died", [1]):
        call()


@on_ranks(ends=KILLED)
def test_a_future_carries_the_error():
    die_once_all_are_here(1)
    work = dist.all_reduce(torch.ones(4), async_op=True)
    with pytest.raises(RuntimeError, match="DistBackendError.*rank 1 .*has died"):
        work.get_future().then(lambda future: future.value()).wait()
    assert work.is_completed() and not work.is_success()
    assert work.exception().ranks == [1]
    assert work.get_future_result().wait() == WorkResult.COMM_ERROR.value


@on_both_routes
def test_a_future_tells_how_a_call_has_ended():
    assert dist.barrier(async_op=True).get_future_result().wait() == WorkResult.SUCCESS.value
    if dist.get_rank() == 0:
        dist.distributed_c10d._set_pg_timeout(BRIEF)
        assert dist.barrier(async_op=True).get_future_result().wait() == WorkResult.TIMEOUT.value
        announce("ended")
    await_announcement("ended")


@on_ranks(2)
def test_a_message_of_another_type_of_number_is_a_mismatch():
    if dist.get_rank() == 0:
        dist.send(torch.ones(2, dtype=torch.float16), 1)
        await_announcement("ended")
    else:
        with fails("type=float16.*type=bfloat16", [0, 1]):
            dist.recv(torch.ones(2, dtype=torch.bfloat16), 0)
        announce("ended")


@on_ranks(2, variables={"ASYNC_ERROR_HANDLING": 1})
def test_a_receive_that_nobody_waits_for_may_outlive_its_sender():
    if dist.get_rank() == 0:
        work = weakref.ref(dist.irecv(torch.ones(1), 1))
        announce("posted")
        until(lambda: work() is None)
    await_announcement("posted")


@on_ranks(ends=KILLED)
def test_a_death_under_ddp_raises_from_backward():
    loss = (model := DistributedDataParallel(torch.nn.Linear(4, 4)))(torch.ones(4)).sum()
    die_once_all_are_here(1)
    with fails("all_reduce failed.*has died", [1]):
        loss.backward()
    del model


@on_ranks(1)
def test_a_group_keeps_the_time_out_that_it_started_with():
    """Alone, so that the start itself cannot time out."""
    group = dist.new_group(timeout=timedelta(seconds=1))
    with fails("has timed out on rank 0 after 1 s", []):
        group.recv([torch.ones(1)], 0, 0).wait()


def limited_later():
    dist.group.WORLD.set_timeout(BRIEF)
    return dist.barrier


@pytest.mark.parametrize(
    "prepare",
    [
        limited_later,
        lambda: lambda: dist.all_reduce(torch.ones(1), async_op=True).wait(BRIEF),
        lambda: lambda: dist.irecv(torch.ones(1), 1).wait(BRIEF),
        pytest.param(lambda: lambda: dist.barrier(timeout=BRIEF), marks=needs_recent),
        lambda: lambda: dist.monitored_barrier(timeout=BRIEF),
    ],
    ids=["set_timeout", "wait", "recv", "barrier", "monitored_barrier"],
)
@on_ranks(2, variables={"DESYNC_DEBUG": 1})
def test_a_time_out_names_the_rank_that_is_out_of_step(prepare):
    if dist.get_rank() == 0:
        with fails("has timed out on rank 0 after 0.2 s: rank 1 ", [1]):
            prepare()()
        announce("ended")
    await_announcement("ended")


@needs_recent
@on_ranks(2)
def test_the_backend_reports_its_state():
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    assert backend.get_error().name == "SUCCESS"
    with fails("disagree", [0, 1]):
        dist.all_reduce(torch.ones(1 + dist.get_rank()))
    assert backend.get_error().name == "COMM_ERROR"


@on_ranks(2)
def test_a_call_may_be_given_longer_than_its_group():
    dist.group.WORLD.set_timeout(BRIEF)
    if dist.get_rank() == 1:
        time.sleep(4 * BRIEF.total_seconds())
    dist.group.WORLD.monitored_barrier(timedelta(seconds=STUCK))
    dist.group.WORLD.set_timeout(timedelta(seconds=STUCK))
    dist.all_reduce(out := torch.ones(1))
    assert out.item() == 2


def test_a_start_names_the_rank_that_never_comes():
    def alone(rank):
        with fails("rank 1, 2 did not come", [1, 2]):
            start(rank, 3, timeout=0.2)

    assert fork(alone, 1) == [0]


def test_a_store_can_be_used_again_whatever_was_left_in_it():
    def half_started(rank):
        with pytest.raises(dist.DistBackendError):
            start(rank + 1, 3, timeout=0.1)

    def restarts(rank):
        for _ in range(3):
            start(rank, 3)
            dist.all_reduce(out := values(rank, 4))
            same(out, total(4))
            dist.destroy_process_group()

    assert fork(half_started, 2) + fork(restarts, 3) == [0] * 5


@on_ranks(2)
def test_ctrl_c_interrupts_a_call():
    def interrupt(number, frame):
        if frame.f_code.co_qualname == "Channel.run":  # and not on its way there
            signal.alarm(0)
            raise KeyboardInterrupt

    if dist.get_rank() == 0:
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
        with pytest.raises(KeyboardInterrupt):
            dist.barrier()
        announce("interrupted")
    else:
        await_announcement("interrupted")
        with fails("was interrupted", [0]):
            dist.barrier()


@on_ranks(2)
def test_aborting_a_group_fails_the_other_ranks_calls():
    if dist.get_rank() == 0:
        await_announcement("started")
        group = dist.group.WORLD
        dist.distributed_c10d._abort_process_group()
        with fails("aborted", [0]):
            group.barrier().wait()
    else:
        announce("started")
        with fails("aborted", [0]):
            dist.barrier()


@on_ranks(2)
def test_groups_leave_no_threads_or_files_behind():
    def held():
        return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]

    def cycle():
        dist.barrier(group := dist.new_group())
        dist.destroy_process_group(group)

    cycle()
    before = held()
    for _ in range(10):
        cycle()
    until(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))


@needs_recent
@pytest.mark.parametrize("victim", [0, 2])
def test_survivors_shrink_the_group_and_go_on(victim):
    def body():
        dist.new_group()
        die_once_all_are_here(victim)
        with fails("has died", [victim]):
            dist.barrier()
        dist.shrink_group([victim], shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
        rank = dist.get_rank()
        until(dist.all_reduce(out := values(rank, 4), async_op=True).is_completed)
        same((out, dist.get_world_size()), (total(4), 3))
        if rank == 0:
            assert sorted(dist.recv(out) for _ in range(2)) == [1, 2]
        else:
            dist.send(out, 0)

    run(body, 4, ends={victim: signal.SIGKILL})


@needs_recent
@on_ranks(4, ends=KILLED)
def test_a_shrink_that_overlooks_a_death_says_so_and_can_be_repeated():
    die_once_all_are_here(1)
    if dist.get_rank() == 3:
        return
    with fails(r"the ranks to exclude are \[1, 3\]", [1, 3]):
        dist.shrink_group([3])
    dist.shrink_group([1, 3])
    dist.all_reduce(out := values(dist.get_rank(), 4))
    same((out, dist.get_world_size()), (total(4), 2))


@needs_recent
def test_the_example_survives_a_killed_rank():
    example = ROOT / "bindings/python/examples/torch_survivors.py"
    output = subprocess.check_output([sys.executable, example], text=True, timeout=STUCK)
    assert "rank 1 has died; 2 ranks go on" in output
    assert "the weights agree with training in one process" in output


@pytest.mark.skipif(IS_RECENT, reason="PyTorch 2.14 allows a mixed group")
def test_an_old_pytorch_is_refused_a_mixed_group():
    def body(rank):
        with pytest.raises(NotImplementedError, match="needs PyTorch 2.14"):
            start(rank, 1, "cpu:tagwire,cuda:gloo")

    assert fork(body, 1) == [0]
