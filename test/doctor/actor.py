"""A real process with one worker, which does what a test tells it and meanwhile makes progress."""

import multiprocessing
import os
import signal
import time

import psutil
from ucxx._lib import libucxx

STUCK = 60  # seconds; only turns a hang into a failure
FULL_MASK = 2**64 - 1

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["psutil", "pytest", "ucxx"])


class Program:
    def __init__(self, settings):
        for name in [name for name in os.environ if name.startswith("UCX_")]:
            del os.environ[name]
        defaults = {"NET_DEVICES": "lo", "RNDV_THRESH": "8192"}
        self.worker = libucxx.UCXWorker(libucxx.UCXContext(defaults | settings))
        self.is_progressing = True
        self.endpoints = {}
        self.requests = []
        self.chores = []

    def address(self):
        return self.worker.get_address()

    def connect(self, pid, address):
        self.endpoints[pid] = self.worker.create_endpoint_from_worker_address(address)

    def listen(self):
        def accept(request):
            self.endpoints["client"] = self.listener.create_endpoint_from_conn_request(request)

        self.listener = libucxx.UCXListener.create(self.worker, 0, accept, ip="127.0.0.1")
        return self.listener.port

    def dial(self, pid, port):
        self.endpoints[pid] = self.worker.create_endpoint_from_hostname("127.0.0.1", port)

    def _keep(self, request):
        self.requests.append(request)
        return len(self.requests) - 1

    def send(self, pid, tag, size=8):
        return self._keep(self.endpoints[pid].tag_send(bytes(size), tag))

    def send_many(self, pid, tags, size):
        data = bytes(size)
        for tag in tags:
            self._keep(self.endpoints[pid].tag_send(data, tag))

    def am_send(self, pid, size):
        return self._keep(self.endpoints[pid].am_send(bytes(size)))

    def request(self, pid, size, reply_tag):
        """Sends an active message, and at once posts the receive for its reply."""
        self.am_send(pid, size)
        self.receive(reply_tag)

    def receive(self, tag, mask=FULL_MASK, size=8):
        return self._keep(self.worker.tag_recv(bytearray(size), tag, mask))

    def stream(self, pid, size, count):
        for _ in range(count):
            self._keep(self.endpoints[pid].stream_send(bytes(size)))

    def _until(self, condition):
        while not condition():
            self.worker.progress()

    def finish(self, request):
        self._until(lambda: self.requests[request].completed)
        self.requests[request].check_error()

    def await_message(self, tag):
        self._until(lambda: self.worker.tag_probe(tag).matched)

    def await_loss(self, pid):
        self._until(lambda: not self.endpoints[pid].alive)

    def await_spent_budget(self):
        self._until(lambda: self.worker.get_stats()["tagwire_slowed_peers"]["samples"][0]["value"])

    def chat(self, pid, tag):
        """Keeps exchanging messages with a peer that does the same."""
        pending = []

        def turn():
            if all(request.completed for request in pending):
                pending[:] = [
                    self.worker.tag_recv(bytearray(8), tag),
                    self.endpoints[pid].tag_send(bytes(8), tag),
                ]

        self.chores.append(turn)

    def consume(self, tags, size, pause):
        """Receives one of those tags after another, with a pause after each."""
        tags = iter(tags)
        buffer = bytearray(size)
        due = 0

        def turn():
            nonlocal due
            if time.monotonic() >= due and (tag := next(tags, None)) is not None:
                self._keep(self.worker.tag_recv(buffer, tag))
                due = time.monotonic() + pause

        self.chores.append(turn)

    def set_progress(self, is_on):
        self.is_progressing = is_on

    def dump(self, path):
        self.worker.dump(path)

    def hang_up(self, pid):
        self.endpoints[pid].close()

    def close(self):
        self.is_progressing = False
        self.worker.close()

    def add_worker(self):
        """One that nobody progresses."""
        self.spare = libucxx.UCXWorker(self.worker.context)


def _serve(pipe, settings, prepare):
    if prepare is not None:
        prepare()
    program = Program(settings)
    while True:
        if pipe.poll(0.002 if program.is_progressing else None):
            method, arguments = pipe.recv()
            pipe.send(getattr(program, method)(*arguments))
        if program.is_progressing:
            program.worker.progress()
            for chore in program.chores:
                chore()


class Actor:
    """Calls the methods of a Program in its own process."""

    def __init__(self, settings, prepare=None):
        self._pipe, far_end = processes.Pipe()
        self._process = processes.Process(target=_serve, args=(far_end, settings, prepare))
        self._process.start()
        far_end.close()
        self.pid = self._process.pid
        self.name = f"{os.uname().nodename}:{self.pid}"
        self.address()  # by now it has its worker

    def __getattr__(self, method):
        def call(*arguments):
            plain = [each.pid if isinstance(each, Actor) else each for each in arguments]
            self._pipe.send((method, plain))
            assert self._pipe.poll(STUCK), f"{method} hangs"
            return self._pipe.recv()

        return call

    def __str__(self):
        return str(self.pid)

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)
        while psutil.Process(self.pid).status() != psutil.STATUS_STOPPED:
            os.sched_yield()

    def kill(self):
        self._process.kill()
        self._process.join()


def exchange(sender, receiver, tag):
    receive = receiver.receive(tag)
    sender.finish(sender.send(receiver, tag))
    receiver.finish(receive)


def link(first, second):
    """Connects them, and proves it in both directions."""
    greeting = 0xFFFF
    first.connect(second, second.address())
    second.connect(first, first.address())
    exchange(first, second, greeting)
    exchange(second, first, greeting)
