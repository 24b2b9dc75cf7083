"""Data-parallel training that goes on when a rank is killed. It needs PyTorch 2.14.

Run it with plain python. torchrun would end the other ranks as soon as one dies.
"""

import multiprocessing
import os
import signal
import sys
import tempfile

import torch
import torch.distributed as dist
from torch.nn.utils import parameters_to_vector, vector_to_parameters

RANKS, STEPS, BATCH = 3, 20, 24
VICTIM, FATAL_STEP = 1, 8
LEARNING_RATE = 0.05


def new_model() -> torch.nn.Module:
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))


def gradient(model: torch.nn.Module, step: int, rank: int, size: int) -> torch.Tensor:
    """Of this rank's share of the step's batch, which is the same however many ranks are left."""
    batch = torch.randn(BATCH, 8, generator=torch.Generator().manual_seed(step))[rank::size]
    loss = (model(batch) - batch.sum(1, keepdim=True).sin()).square().sum() / BATCH
    return parameters_to_vector(torch.autograd.grad(loss, list(model.parameters())))


def descend(model: torch.nn.Module, slope: torch.Tensor) -> None:
    weights = parameters_to_vector(model.parameters())
    vector_to_parameters(weights - LEARNING_RATE * slope, model.parameters())


def recover(model: torch.nn.Module, step: int, dead: list[int]) -> int:
    """A death during a call may leave some ranks a step ahead, so all take over rank 0's state."""
    dist.shrink_group(dead)
    state = [step, model.state_dict()]
    dist.broadcast_object_list(state, src=0)
    model.load_state_dict(state[1])
    if dist.get_rank() == 0:
        print(f"rank {dead[0]} has died; {dist.get_world_size()} ranks go on", flush=True)
    return int(state[0])


def train(first_rank: int, folder: str) -> None:
    # The store must outlive any rank, so it is a file and not rank 0's server.
    store = dist.FileStore(f"{folder}/store", -1)
    dist.init_process_group("tagwire", store=store, rank=first_rank, world_size=RANKS)
    model, step = new_model(), 0
    while step < STEPS:
        if (first_rank, step) == (VICTIM, FATAL_STEP):
            os.kill(os.getpid(), signal.SIGKILL)
        slope = gradient(model, step, dist.get_rank(), dist.get_world_size())
        try:
            dist.all_reduce(slope)
        except dist.DistBackendError as error:
            step = recover(model, step, error.ranks)
        else:
            descend(model, slope)
            step += 1
    if dist.get_rank() == 0:
        torch.save(model.state_dict(), f"{folder}/weights")
    dist.destroy_process_group()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        context = multiprocessing.get_context("fork")
        ranks = [context.Process(target=train, args=(rank, folder)) for rank in range(RANKS)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
        if sum(process.exitcode != 0 for process in ranks) != 1:
            sys.exit("a survivor has failed")
        trained = torch.load(f"{folder}/weights")

    model = new_model()
    for step in range(STEPS):
        descend(model, gradient(model, step, 0, 1))
    torch.testing.assert_close(trained, model.state_dict())
    print("the weights agree with training in one process")


if __name__ == "__main__":
    main()
