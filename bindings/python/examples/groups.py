"""Four ranks fit a line by summing their gradients. One is killed, and the others go on.

python groups.py
"""

import multiprocessing
import os
import signal

import numpy
import numpy.typing

import tagwire

RANKS = 4
STEPS = 200
VICTIM = 0
LEARNING_RATE = 0.1


def agree(group: tagwire.Group, state: numpy.typing.NDArray[numpy.float64]) -> tagwire.Group:
    """Survivors may be a step apart, as a call can succeed on some ranks and fail on others."""
    while True:
        with group:
            group = group.shrink()
        try:
            first = state.copy()  # a call that fails may leave anything in its array
            group.broadcast(first)
        except tagwire.RankFailedError:
            continue
        state[:] = first
        return group


def train(unique_id: bytes, rank: int) -> None:
    group = tagwire.Group(unique_id, rank, RANKS)
    inputs = numpy.random.default_rng(rank).normal(size=(100, 2))
    outputs = inputs @ [2.0, -3.0]
    state = numpy.zeros(3)
    step, weights = state[:1], state[1:]

    while step < STEPS:
        if rank == VICTIM and step == STEPS // 2:
            os.kill(os.getpid(), signal.SIGKILL)
        gradient = inputs.T @ (inputs @ weights - outputs) / len(inputs)
        try:
            group.all_reduce(gradient, op="sum")
        except tagwire.RankFailedError as error:
            group = agree(group, state)
            if group.rank == 0:
                print(f"lost rank {error.ranks[0]}; ranks {group.former_ranks} go on")
        else:
            weights -= LEARNING_RATE * gradient / group.size
            step += 1
    if group.rank == 0:
        print(f"weights after {STEPS} steps: {weights.round(3).tolist()}")
    group.close()


if __name__ == "__main__":
    unique_id = tagwire.unique_id()
    start = multiprocessing.get_context("spawn").Process
    processes = [start(target=train, args=(unique_id, rank)) for rank in range(RANKS)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
