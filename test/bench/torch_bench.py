"""usage: torch_bench.py RANKS ROUNDS NAME:BYTES...

Times calls and jobs on Gloo and on Tagwire in turns, in the same processes. Each round prints
`name bytes backend placement microseconds`, which is the median time of the slowest rank. BYTES is
a rank's largest buffer. Every result is checked.
"""

import itertools
import multiprocessing
import multiprocessing.connection
import os
import sys
import tempfile
import time

os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from torch_jobs import JOBS  # noqa: E402

SECONDS_FOR_A_ROUND = {"call": 0.06, "job": 1.0}
SECONDS_FOR_A_SAMPLE = 2e-3
FEWEST_SAMPLES, MOST_SAMPLES, LONGEST_BATCH = 3, 100, 20


def collective(name, size, group):
    """Gives the call, once it has been seen to be right."""
    rank, ranks = group.rank(), group.size()
    each = max(1, size // 4 // ranks)

    def of(rank):
        return (torch.arange(each * ranks) % 1000 + rank).float()

    source, whole, block = of(rank), of(rank), torch.zeros(each)
    first, own = source[:each], slice(rank * each, (rank + 1) * each)
    total = of(0) * ranks + sum(range(ranks))
    call, output, expected = {
        "all_reduce": (lambda: dist.all_reduce(whole, group=group), whole, lambda: total),
        "reduce_scatter": (
            lambda: dist.reduce_scatter_single(block, source, group=group),
            block,
            lambda: total[own],
        ),
        "all_gather": (
            lambda: dist.all_gather_single(whole, first, group=group),
            whole,
            lambda: torch.cat([first + other - rank for other in range(ranks)]),
        ),
        "broadcast": (lambda: dist.broadcast(whole, 0, group=group), whole, lambda: of(0)),
        "all_to_all": (
            lambda: dist.all_to_all_single(whole, source, group=group),
            whole,
            lambda: torch.cat([source[own] + other - rank for other in range(ranks)]),
        ),
        "barrier": (lambda: dist.barrier(group=group), whole, lambda: source),
    }[name]
    call()
    assert torch.equal(output, expected()), f"{name} of {size} bytes is wrong on {group.name()}"
    return call


def slowest(call, group, samples, batch):
    seconds = torch.zeros(samples, dtype=torch.float64)
    for sample in range(samples):
        dist.barrier(group=group)
        start = time.perf_counter()
        for _ in range(batch):
            call()
        seconds[sample] = (time.perf_counter() - start) / batch
    dist.all_reduce(seconds, dist.ReduceOp.MAX, group=group)
    return seconds.median().item()


def measure(call, group, budget):
    guess = slowest(call, group, 1, 1)
    batch = max(1, min(LONGEST_BATCH, int(SECONDS_FOR_A_SAMPLE / guess)))
    samples = max(FEWEST_SAMPLES, min(MOST_SAMPLES, int(budget / guess / batch)))
    return slowest(call, group, samples, batch)


def run_rank(rank, ranks, rounds, rows, path):
    dist.init_process_group("gloo", store=dist.FileStore(path, ranks), rank=rank, world_size=ranks)
    groups = {name: dist.new_group(backend=name) for name in ("gloo", "tagwire")}
    cpus = sorted(os.sched_getaffinity(0))
    placements = {"free": cpus} | ({"pinned": [cpus[rank]]} if ranks <= len(cpus) else {})
    turns = list(itertools.product(groups, placements))
    for name, size in rows:
        calls = {
            backend: JOBS[name](group) if name in JOBS else collective(name, int(size), group)
            for backend, group in groups.items()
        }
        budget = SECONDS_FOR_A_ROUND["job" if name in JOBS else "call"]
        for _ in range(rounds):
            for backend, placement in turns:
                for thread in os.listdir("/proc/self/task"):
                    os.sched_setaffinity(int(thread), placements[placement])
                seconds = measure(calls[backend], groups[backend], budget)
                if rank == 0:
                    print(name, size, backend, placement, seconds * 1e6, flush=True)
            turns.reverse()
    dist.barrier()
    dist.destroy_process_group()


def main():
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    ranks, rounds, rows = int(sys.argv[1]), int(sys.argv[2]), [it.split(":") for it in sys.argv[3:]]
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            multiprocessing.get_context("fork").Process(
                target=run_rank, args=(rank, ranks, rounds, rows, f"{folder}/store"), daemon=True
            )
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        while processes := [process for process in processes if process.exitcode != 0]:
            if any(process.exitcode for process in processes):
                sys.exit("a rank has failed")
            multiprocessing.connection.wait([process.sentinel for process in processes])


if __name__ == "__main__":
    main()
