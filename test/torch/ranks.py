"""Running a test on several ranks. They are forked, so PyTorch is imported only once."""

import functools
import os
import signal
import sys
import time
import traceback
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

STUCK = 100  # seconds; only turns a hang into a failure
ROOT = Path(__file__).resolve().parents[2]
IS_RECENT = torch.__version__ >= "2.14"

needs_recent = pytest.mark.skipif(not IS_RECENT, reason="PyTorch allows this from 2.14")
all_gather_single = dist.all_gather_single if IS_RECENT else dist.all_gather_into_tensor
reduce_scatter_single = dist.reduce_scatter_single if IS_RECENT else dist.reduce_scatter_tensor


def start(rank, size, backend="tagwire", timeout=STUCK / 2):
    store = dist.FileStore("store", -1)
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=size, timeout=timedelta(seconds=timeout)
    )


def fork(body, size):
    """Gives how each `body(rank)` has ended: 0, 1 for an exception, or minus a signal."""
    children = []
    for rank in range(size):
        if (child := os.fork()) == 0:
            status = 1
            try:
                signal.alarm(STUCK)
                body(rank)
                status = 0
            except BaseException:
                print(f"rank {rank}: {traceback.format_exc()}", file=sys.stderr, flush=True)
            finally:
                os._exit(status)
        children.append(child)
    return [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]


def run(body, size=3, *, ends=None, variables=None, **options):
    """`variables` are TORCH_NCCL_ ones. `ends` has the signal for each rank that is to die."""

    def in_group(rank):
        os.environ.update({f"TORCH_NCCL_{k}": str(v) for k, v in (variables or {}).items()})
        start(rank, size, **options)
        if "gloo" in options.get("backend", ""):
            dist.barrier()  # Gloo's start fails on a rank whose peer has finished and left
        body()
        if dist.is_initialized():
            dist.destroy_process_group()

    assert fork(in_group, size) == [-(ends or {}).get(rank, 0) for rank in range(size)]


def on_ranks(size=3, **options):
    def decorate(test):
        @functools.wraps(test)
        def on_each(**arguments):
            run(lambda: test(**arguments), size, **options)

        return on_each

    return decorate


def on_both_routes(test):
    """Alone, the backend is a ProcessGroup. Beside another, PyTorch's C++ calls it."""

    def on_route(backend):
        run(test, backend=backend)

    mixed = pytest.param("cpu:tagwire,cuda:gloo", marks=needs_recent, id="mixed")
    return pytest.mark.parametrize("backend", ["tagwire", mixed])(on_route)


def until(is_true):
    while not is_true():
        time.sleep(0.002)


def announce(name):
    """A signal between ranks that does not use the group."""
    Path(name).touch()


def await_announcement(name):
    until(Path(name).exists)


def values(rank, *shape, dtype=torch.float32):
    """Small whole numbers that differ by rank and place, so that sums are exact."""
    count = torch.Size(shape).numel()
    return ((torch.arange(count) * (rank + 2) + rank) % 251).reshape(shape).to(dtype)


def total(*shape, dtype=torch.float32):
    return sum(values(rank, *shape, dtype=dtype) for rank in range(dist.get_world_size()))


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
