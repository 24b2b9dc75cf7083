"""Runs a test's body on every rank of a new group, in processes that the tests share."""

import asyncio
import functools
import importlib
import inspect
import multiprocessing
import os
import signal
import traceback
from unittest import mock

import pytest

import tagwire

SIZE = 3
STUCK = 60  # seconds; only turns a hang into a failure
BOTH_TRANSPORTS = ("all", "tcp")


def serve(pipe):
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((function(*arguments), None))
        except BaseException:
            pipe.send((None, traceback.format_exc()))


def make_id():
    return tagwire.unique_id()


def run_body(module, name, unique_id, rank, options):
    body = getattr(importlib.import_module(module), name).body
    with tagwire.Group(unique_id, rank, SIZE, **{"timeout": STUCK / 2} | options) as group:
        result = body(group)
        if inspect.iscoroutine(result):
            asyncio.run(result)


class Ranks:
    def __init__(self, environment):
        self.environment = environment
        self.workers = {}

    def ask(self, rank, function, *arguments):
        if rank not in self.workers:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            process = context.Process(target=serve, args=(theirs,), daemon=True)
            with mock.patch.dict(os.environ, self.environment):
                process.start()
            theirs.close()
            self.workers[rank] = process, ours
        self.workers[rank][1].send((function, arguments))

    def answer(self, rank):
        """The result and the failure."""
        process, pipe = self.workers[rank]
        try:
            if pipe.poll(STUCK):
                return pipe.recv()
            failure = "is stuck"
        except EOFError:
            process.join()
            failure = f"ended with {process.exitcode}"
        del self.workers[rank]
        process.kill()
        process.join()
        return None, failure

    def run(self, body, victim, options):
        for rank in range(SIZE):
            self.ask(rank, make_id if rank == 0 else int)
        (unique_id, failure), *_ = map(self.answer, range(SIZE))
        assert failure is None, failure
        for rank in range(SIZE):
            self.ask(rank, run_body, body.__module__, body.__name__, unique_id, rank, options)
        failures = [self.answer(rank)[1] for rank in range(SIZE)]
        if failures != ["ended with -9" if rank == victim else None for rank in range(SIZE)]:
            report = "\n".join(f"rank {rank}: {text}" for rank, text in enumerate(failures))
            pytest.fail(report, pytrace=False)


@functools.cache
def ranks_with(**environment):
    return Ranks(environment)


def on_ranks(transports=("all",), victim=None, environment=dict, **options):
    """The body takes the group, and may be a coroutine. The victim must end by calling `die`."""

    def decorate(body):
        @pytest.mark.parametrize("tls", transports)
        def test(tls):
            ranks_with(UCX_TLS=tls, **environment()).run(body, victim, options)

        test.body = body
        return test

    return decorate


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def shared_id(group):
    """A new unique id, which every rank has."""
    own = tagwire.unique_id() if group.rank == 0 else b""
    length = bytearray(len(own).to_bytes(4))
    group.broadcast(length)
    data = bytearray(own or int.from_bytes(length))
    group.broadcast(data)
    return bytes(data)
