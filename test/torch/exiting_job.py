"""Ranks that end without destroying their groups, while those are still needed."""

import atexit
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist


def count_ranks():
    dist.all_reduce(count := torch.ones(1))
    print(f"a hook counts {count.item()}", flush=True)


def work(rank):
    dist.init_process_group("tagwire", store=dist.FileStore("store", -1), rank=rank, world_size=2)
    groups = [dist.new_group() for _ in range(3)]
    dist.barrier(groups[rank], async_op=True)  # which the other rank never makes
    while rank == 1 and not Path("exiting").exists():
        time.sleep(0.002)
    summing = dist.all_reduce(out := torch.ones(1 << 20), group=groups[2], async_op=True)
    Path("exiting").touch()
    if rank == 1:
        summing.wait()
        print(f"the sum is {out.unique().item()}", flush=True)


if sys.argv[1] == "multiprocessing":
    torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
else:
    atexit.register(count_ranks)
    # The output is complete only when both processes have closed it.
    work(1 if os.fork() else 0)
