"""Asks running processes for their dumps, all at once."""

from __future__ import annotations

import os
import selectors
import socket
import struct
import time
from collections.abc import Callable, Iterable

from ucx_doctor import looks, procfs, reader
from ucx_doctor.dump import Process, Silence
from ucx_doctor.job import LEAST_NEGLECT_SECONDS
from ucx_doctor.reader import InputError

CREDENTIALS = struct.Struct("iII")  # struct ucred: pid, uid, gid


class _Inquiry:
    """The questions to one worker, and its answers."""

    def __init__(self, pid: int, name: bytes, selector: selectors.BaseSelector) -> None:
        self.pid = pid
        self.answers: list[Process] = []
        self.error: str | None = None
        self.is_waiting = False
        self._name = name
        self._selector = selector

    def ask(self) -> None:
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        try:
            connection.connect(self._name)
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
        except BlockingIOError:
            self.is_waiting = True  # its backlog is full of questions that it has not answered
        except OSError as error:
            self.error = f"cannot be asked: {error.strerror}"
        else:
            owner = CREDENTIALS.unpack(peer)[0]
            if owner == self.pid:
                self.is_waiting = True
                self._selector.register(connection, selectors.EVENT_READ, self)
                return
            self.error = f"has no worker of its own, only the socket of one in process {owner}"
        connection.close()

    def receive(self, connection: socket.socket) -> None:
        self._selector.unregister(connection)
        self.is_waiting = False
        try:
            with connection:
                descriptors = socket.recv_fds(connection, 1, 1)[1]
            if not descriptors:
                raise ConnectionResetError
            os.lseek(descriptors[0], 0, os.SEEK_SET)
            self.answers += reader.read_file(descriptors[0])
        except OSError:
            self.error = procfs.other_user(self.pid) or (
                "hung up: it has closed its worker, or cannot tell which user is asking"
            )
        except InputError as error:
            self.error = f"sent an answer that {error}"


def _listen(selector: selectors.BaseSelector, seconds: float, is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + seconds
    while not is_done():
        left = deadline - time.monotonic()
        for key, _ in selector.select(left):
            key.data.receive(key.fileobj)
        if left <= 0:
            return


def _await_answers(
    selector: selectors.BaseSelector, inquiries: list[_Inquiry], seconds: float
) -> None:
    able = [inquiry for inquiry in inquiries if procfs.state(inquiry.pid) != "stopped"]
    _listen(selector, seconds, lambda: not any(inquiry.is_waiting for inquiry in able))


def _has_pending_work(inquiry: _Inquiry) -> bool:
    workers = [worker for answer in inquiry.answers for worker in answer.workers]
    has_calls = any(group.pending for worker in workers for group in worker.groups)
    return has_calls or any(each.source.get(queue) for each in workers for queue in looks.QUEUES)


def _last_answer(inquiry: _Inquiry) -> Process:
    answer = inquiry.answers[-1]
    if len(inquiry.answers) > 1:
        before = {worker.id: worker for worker in inquiry.answers[0].workers}
        answer.workers = [
            looks.compared(before[worker.id], worker) if worker.id in before else worker
            for worker in answer.workers
        ]
    for worker in answer.workers:
        if not worker.source.get("taken_over"):
            worker.since_progress = 0  # the program answered from a progress call
    return answer


def _outcome(pid: int, inquiries: list[_Inquiry], waited: float) -> list[Process]:
    state = procfs.state(pid)
    if state == "gone":
        raise InputError(procfs.GONE)
    answers = [_last_answer(inquiry) for inquiry in inquiries if inquiry.answers]
    if silent := sum(inquiry.is_waiting and not inquiry.answers for inquiry in inquiries):
        host = answers[0].host if answers else socket.gethostname()
        silence = Silence(silent, waited, state)
        answers.append(Process(host, procfs.own_pid(pid), time.time(), silence=silence))
    if not answers:
        raise InputError(inquiries[0].error)
    return answers


def gather(pids: Iterable[int], patience: float, twice: bool) -> tuple[list[Process], list[str]]:
    """Gives dumps and complaints. A second look, `patience` later, shows what has not moved."""
    processes: list[Process] = []
    errors = []
    inquiries_of: dict[int, list[_Inquiry]] = {}
    answer_seconds = max(patience, LEAST_NEGLECT_SECONDS)
    with selectors.DefaultSelector() as selector:
        for pid in dict.fromkeys(map(procfs.process_of, pids)):
            try:
                inquiries_of[pid] = [
                    _Inquiry(pid, name, selector) for name in procfs.worker_sockets(pid)
                ]
            except InputError as error:
                errors.append(f"process {pid} {error}")
        inquiries = [inquiry for some in inquiries_of.values() for inquiry in some]
        started = time.monotonic()
        for inquiry in inquiries:
            inquiry.ask()
        _await_answers(selector, inquiries, answer_seconds)
        if twice and any(map(_has_pending_work, inquiries)):
            answered = [inquiry for inquiry in inquiries if inquiry.answers]
            latest = max(inquiry.answers[0].time for inquiry in answered)
            _listen(selector, min(patience, latest + patience - time.time()), lambda: False)
            for inquiry in answered:
                inquiry.ask()
            _await_answers(selector, answered, answer_seconds)
        for key in selector.get_map().values():
            assert isinstance(key.fileobj, socket.socket)
            key.fileobj.close()
    for pid, some in inquiries_of.items():
        try:
            processes += _outcome(pid, some, time.monotonic() - started)
        except InputError as error:
            errors.append(f"process {pid} {error}")
    return processes, errors
