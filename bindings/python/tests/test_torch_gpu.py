"""The PyTorch backend with tensors on a real GPU. Each rank runs this file as a program."""

import os
import subprocess
import sys

import pytest

SIZE = 2


@pytest.mark.parametrize("case", ["collectives", "messages", "training"])
def test_cuda_tensors_are_ordered_on_streams(case, tmp_path):
    from conftest import STUCK
    from test_gpu import skip_without

    skip_without("torch")
    command = [sys.executable, __file__, case, tmp_path / "store"]
    ranks = [subprocess.Popen([*command, str(rank)]) for rank in range(SIZE)]
    try:
        assert [rank.wait(2 * STUCK) for rank in ranks] == [0] * SIZE
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()


def late(torch, value, *shape):
    """A tensor that gets its value only after a long kernel."""
    tensor = torch.zeros(shape, device="cuda")
    torch.cuda._sleep(100_000_000)
    return tensor.add_(value)


def collectives(torch, dist, rank):
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            dist.all_reduce(summed := late(torch, rank + 1, 1 << 20))
            work = dist.all_reduce(strided := late(torch, rank + 1, 512, 512).t(), async_op=True)
            dist.all_gather(blocks := [late(torch, 0, 1 << 20) for _ in range(SIZE)], summed)
            work.wait()
            assert all((tensor == 3).all() for tensor in (summed, strided, *blocks))


def messages(torch, dist, rank):
    sent, got = late(torch, rank + 1, 1 << 20), late(torch, 7, 1 << 20)
    calls = [dist.P2POp(dist.isend, sent, 1 - rank), dist.P2POp(dist.irecv, got, 1 - rank)]
    for work in dist.batch_isend_irecv(calls):
        work.wait()
    assert (got == 2 - rank).all()
    receiving = dist.irecv(got, 1 - rank)
    dist.send(sent * 10, 1 - rank)
    receiving.wait()
    assert (got == 10 * (2 - rank)).all()


def training(torch, dist, rank):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256).cuda())
    for _ in range(3):
        model.zero_grad()
        model(late(torch, rank + 1, 1, 256)).sum().backward()
        assert (model.module.weight.grad == 1.5).all()


def main(case, store, rank):
    import tagwire.torch
    import torch
    import torch.distributed as dist

    tagwire.torch.register()
    os.environ.setdefault("UCX_NET_DEVICES", "lo")
    torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group("tagwire", f"file://{store}", rank=rank, world_size=SIZE)
    globals()[case](torch, dist, rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
