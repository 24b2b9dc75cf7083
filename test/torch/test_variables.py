"""Each TORCH_NCCL_ variable has its effect."""

import ctypes
import faulthandler
import json
import mmap
import os
import resource
import signal
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import STUCK, announce, await_announcement, fork, on_ranks, run, start, until
from tagwire.torch._channel import Channel
from tagwire.torch._settings import DUMP_WAIT_MILLISECONDS, read_settings
from tagwire.torch._watcher import watcher

import tagwire

ABORTED = signal.SIGABRT
PIPE = {"DEBUG_INFO_PIPE_FILE": "ask-", "DEBUG_INFO_TEMP_FILE": "dump-"}


@pytest.fixture(autouse=True)
def aborts_quietly():
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def groups_in(path):
    workers = json.loads(Path(path).read_text())["workers"]
    return [group for worker in workers for group in worker.get("groups", ())]


def recent_calls():
    """As a user gets them: by a write to the pipe."""
    for count in range(1, 11):
        dist.all_reduce(torch.ones(count))
    Path(f"ask-{dist.get_rank()}.pipe").write_text("now")
    until(Path(f"dump-{dist.get_rank()}").exists)
    (group,) = groups_in(f"dump-{dist.get_rank()}")
    return group["recent"]


@on_ranks(2, variables=PIPE)
def test_a_write_to_the_pipe_makes_a_dump():
    last = recent_calls()[-1]
    assert last["call"] == "all_reduce(count=10, type=float32, op=sum)"
    assert not {"duration", "stack"} & last.keys()


@pytest.mark.parametrize("size", [0, 4])
def test_trace_buffer_size(size):
    def body():
        assert len(recent_calls()) == size

    run(body, 2, variables=PIPE | {"TRACE_BUFFER_SIZE": size})


@on_ranks(2, variables=PIPE | {"ENABLE_TIMING": " True "})
def test_enable_timing():
    if dist.get_rank() == 1:
        await_announcement("waiting")
        time.sleep(0.1)
    work = dist.barrier(async_op=True)
    announce("waiting") if dist.get_rank() == 0 else None
    work.wait()
    barrier = recent_calls()[-11]
    assert barrier["call"] == "barrier"
    assert barrier["duration"] >= (0.1 if dist.get_rank() == 0 else 0)


@on_ranks(2, variables=PIPE | {"TRACE_CPP_STACK": 1})
def test_trace_cpp_stack():
    assert len(recent_calls()[-1]["stack"]) > 2


@on_ranks(2, variables={"NAN_CHECK": 1})
def test_nan_check():
    dist.all_reduce(torch.tensor([float("inf")]))
    with pytest.raises(dist.DistBackendError, match="all_reduce") as caught:
        dist.all_reduce(torch.tensor([1.0, float("nan") if dist.get_rank() == 1 else 0]))
    assert caught.value.ranks == [1]
    assert "rank 1" in str(caught.value.__cause__) and "NaN" in str(caught.value)


@on_ranks(2, variables={"NAN_CHECK": 1})
def test_nan_check_of_a_message():
    swap = dist.send if dist.get_rank() == 1 else dist.recv
    swap(torch.ones(2), 1 - dist.get_rank())
    with pytest.raises(dist.DistBackendError, match="rank 1 has a NaN in its input to send"):
        swap(torch.tensor([1, torch.nan]), 1 - dist.get_rank())


def disagree(group=None):
    return dist.all_reduce(torch.ones(1 + dist.get_rank()), group=group, async_op=True)


@pytest.mark.parametrize("mode", ["", 0, 2])
def test_error_handling_that_lets_the_process_live(mode):
    def body():
        with pytest.raises(dist.DistBackendError, match="disagree"):
            disagree().wait()
        with pytest.raises(dist.DistBackendError):
            dist.barrier()

    run(body, 2, variables={"ASYNC_ERROR_HANDLING": mode})


@pytest.mark.parametrize("mode", [1, 3])
@pytest.mark.parametrize("cause", ["disagree", "timed out"])
def test_error_handling_ends_a_process_that_does_not_wait(mode, cause, capfd):
    def body():
        dist.group.WORLD.set_timeout(timedelta(seconds=0.2 if cause == "timed out" else STUCK))
        if cause == "disagree":
            disagree()
        elif dist.get_rank() == 0:
            dist.barrier(async_op=True)
        else:
            dist.irecv(torch.ones(1), 0)
        time.sleep(STUCK)

    run(body, 2, variables={"ASYNC_ERROR_HANDLING": mode}, ends={0: ABORTED, 1: ABORTED})
    said = capfd.readouterr().err
    assert cause in said and said.count("as TORCH_NCCL_ASYNC_ERROR_HANDLING asks") == 2


@on_ranks(2, variables={"ASYNC_ERROR_HANDLING": 1})
def test_error_handling_spares_a_process_that_gives_up_its_own_group():
    group = dist.new_group()
    work = dist.irecv(torch.ones(1), 1, group) if dist.get_rank() == 0 else None
    if work is not None:
        dist.destroy_process_group(group)
        with pytest.raises(dist.DistBackendError):
            work.wait()
    dist.barrier()


DUMPS = {"DUMP_ON_TIMEOUT": 1, "DEBUG_INFO_TEMP_FILE": "dump-"}


@on_ranks(variables=DUMPS | {"COORD_CHECK_MILSEC": 10, "WAIT_TIMEOUT_DUMP_MILSEC": 1000 * STUCK})
def test_every_rank_dumps_when_a_group_of_some_fails():
    pair = dist.new_group([0, 1])
    dist.barrier()
    if dist.get_rank() == 2:
        await_announcement("seen")
        return
    with pytest.raises(dist.DistBackendError):
        disagree(pair).wait()
    assert [groups_in(f"dump-{rank}")[0]["size"] for rank in range(3)] == [3] * 3
    for rank in range(2):
        assert groups_in(f"dump-{rank}.group-{pair.group_name}")[0]["fault"]["kind"] == "mismatch"
    announce("seen")


@on_ranks(
    2,
    variables=DUMPS | {"WAIT_TIMEOUT_DUMP_MILSEC": 400, "COORD_CHECK_MILSEC": 1000 * STUCK},
    timeout=STUCK,
)
def test_a_rank_waits_only_so_long_for_the_others_dumps():
    if dist.get_rank() == 1:
        # Until its one look at the store is over.
        until(lambda: Channel.job_dumps.next_check > 0 and not watcher.is_looking)
        announce("deaf")
        await_announcement("raised")
    else:
        await_announcement("deaf")
        began = time.monotonic()
        with pytest.raises(dist.DistBackendError):
            dist.barrier(async_op=True).wait(timedelta(seconds=0.1))
        assert 0.5 <= time.monotonic() - began < DUMP_WAIT_MILLISECONDS / 1000
        announce("raised")
    until(Path(f"dump-{dist.get_rank()}").exists)
    assert groups_in(f"dump-{dist.get_rank()}")[0]["fault"]["kind"] == "timed_out"


@on_ranks(2)
def test_nothing_is_dumped_by_default():
    with pytest.raises(dist.DistBackendError):
        disagree().wait()
    assert os.listdir() == ["store"]


def get_stuck_inside_the_library(seconds):
    """The library faults on this tensor, and the signal's handler sleeps, again and again."""
    libc, page = ctypes.CDLL(None), mmap.mmap(-1, mmap.PAGESIZE)
    tensor = torch.frombuffer(page, dtype=torch.float32)
    libc.mprotect(ctypes.c_void_p(tensor.data_ptr()), mmap.PAGESIZE, 0)
    libc.signal(signal.SIGSEGV, libc.sleep)
    signal.alarm(seconds)
    dist.all_gather([torch.ones(len(tensor))], tensor)


@pytest.mark.parametrize("monitors, end", [(1, ABORTED), (0, signal.SIGALRM)])
def test_monitoring_ends_a_stuck_process(monitors, end):
    variables = {"ENABLE_MONITORING": monitors, "HEARTBEAT_TIMEOUT_SEC": 1}
    seconds = STUCK if monitors else 2
    run(lambda: get_stuck_inside_the_library(seconds), 1, variables=variables, ends={0: end})


def test_high_priority_reaches_the_library(monkeypatch):
    """The library's own tests show what the setting does to its streams."""
    monkeypatch.setenv("TORCH_NCCL_HIGH_PRIORITY", "1")
    settings = read_settings(0, None).library
    assert settings == {"CUDA_HIGH_PRIORITY": "y"}
    assert fork(lambda rank: tagwire.unique_id(settings=settings), 1) == [0]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU, and PyTorch for CUDA")
@on_ranks(2, variables={"BLOCKING_WAIT": 1, "HIGH_PRIORITY": 1})
def test_blocking_wait_with_cuda_tensors():
    out = torch.ones(1 << 10, 1 << 10, device="cuda").t()
    dist.all_reduce(out, async_op=True).wait()
    assert torch.cuda.current_stream().query() and bool((out == 2).all())


@pytest.mark.parametrize(
    "name, text",
    [("NAN_CHECK", "maybe"), ("ASYNC_ERROR_HANDLING", "4"), ("TRACE_BUFFER_SIZE", "-1")],
)
def test_a_bad_value_is_named(name, text, monkeypatch):
    def body(rank):
        with pytest.raises(ValueError, match=f"TORCH_NCCL_{name} must be .*'{text}'"):
            start(rank, 1)

    monkeypatch.setenv(f"TORCH_NCCL_{name}", text)
    assert fork(body, 1) == [0]
