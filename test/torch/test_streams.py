"""Calls with CUDA tensors, on a double for torch.cuda."""

import os
import signal

import cuda_double
import pytest
import torch
import torch.distributed as dist
from ranks import announce, await_announcement, fork, same, start, total, until, values

pytestmark = pytest.mark.skipif(
    not cuda_double.LIBRARY.exists(), reason=f"the CUDA double is not built in {cuda_double.FOLDER}"
)
LONG = 1 << 18


def on_streams(ends=(0, 0), **variables):
    """The body takes its rank and its current stream. `variables` are TORCH_NCCL_ ones."""

    def decorate(body):
        def on_rank(rank):
            os.environ.update({f"TORCH_NCCL_{name}": str(it) for name, it in variables.items()})
            stream = cuda_double.install()
            start(rank, 2)
            dist.all_reduce(torch.ones(1))  # loads the kernel, which may wait for a paused stream
            stream.synchronize()
            body(rank, stream)
            dist.destroy_process_group()

        def test():
            assert fork(on_rank, 2) == [-number for number in ends]

        return test

    return decorate


@on_streams()
def test_a_blocking_call_is_queued_on_the_current_stream(rank, stream):
    tensor = torch.zeros(LONG)
    stream.pause()
    dist.all_reduce(tensor)
    tensor.copy_(values(rank, LONG))  # as the stream's earlier work would
    stream.resume()
    stream.synchronize()
    same(tensor, total(LONG))
    assert cuda_double.Stream.made == [stream]


@on_streams(HIGH_PRIORITY=1)
def test_an_asynchronous_call_holds_the_current_stream_only_once_it_is_waited_for(rank, stream):
    tensor = torch.zeros(LONG)
    stream.pause()
    if rank == 1:
        await_announcement("waited")
    work = dist.all_reduce(tensor, async_op=True)
    tensor.copy_(values(rank, LONG))
    stream.resume()
    stream.synchronize()
    work.wait()
    if rank == 0:
        assert not stream.query() and not work.is_completed()
        announce("waited")
    stream.synchronize()
    same(tensor, total(LONG))
    same(work.get_future().wait()[0], total(LONG))
    assert [made.priority for made in cuda_double.Stream.made] == [0, -1]


@on_streams(BLOCKING_WAIT=1)
def test_blocking_wait_blocks_the_host(rank, stream):
    dist.all_reduce(tensor := values(rank, LONG), async_op=True).wait()
    same(tensor, total(LONG))


@on_streams(BLOCKING_WAIT=1)
def test_ddp_and_the_profiler_take_queued_calls(rank, stream):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4), init_sync=False)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model(torch.full((1, 4), rank + 1.0)).sum().backward()
    same(model.module.weight.grad, torch.full((4, 4), 1.5))
    assert "tagwire:all_reduce" in {event.name for event in profile.events()}


@on_streams()
def test_a_batch_of_messages_takes_one_stream(rank, stream):
    got = torch.zeros(LONG)
    calls = (dist.isend, values(rank, LONG)), (dist.irecv, got)
    for work in dist.batch_isend_irecv([dist.P2POp(*call, 1 - rank) for call in calls]):
        work.wait()
    stream.synchronize()
    same(got, values(1 - rank, LONG))
    assert len(cuda_double.Stream.made) == 2


@on_streams()
def test_single_messages_do_not_wait_for_each_other(rank, stream):
    receiving = dist.irecv(got := torch.zeros(LONG), 1 - rank)
    dist.all_reduce(torch.ones(1))
    dist.send(values(rank, LONG), 1 - rank)
    receiving.wait()
    stream.synchronize()
    same(got, values(1 - rank, LONG))


def sum_without_the_peer(rank):
    if rank == 1:
        await_announcement("queued")
        os.kill(os.getpid(), signal.SIGKILL)
    dist.all_reduce(torch.ones(LONG))
    announce("queued")


@on_streams(ends=(signal.SIGABRT, signal.SIGKILL))
def test_a_failure_that_a_stream_has_gone_past_ends_the_process(rank, stream):
    sum_without_the_peer(rank)
    until(lambda: False)


@on_streams(ends=(0, signal.SIGKILL), ASYNC_ERROR_HANDLING=0)
def test_a_program_that_handles_errors_gets_one_from_its_next_call(rank, stream):
    sum_without_the_peer(rank)
    stream.synchronize()
    with pytest.raises(dist.DistBackendError) as raised:
        dist.all_reduce(torch.ones(1))
    assert raised.value.ranks == [1]
