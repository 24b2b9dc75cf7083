"""What a server has left undone: accepting a client, and fetching or handling its messages."""

from __future__ import annotations

import collections
from collections.abc import Iterator

from ucx_doctor import words
from ucx_doctor.dump import ActiveMessage, Drop, Process, Worker
from ucx_doctor.job import Job, Peer
from ucx_doctor.ledger import Ledger
from ucx_doctor.tags import DEFAULT_TAG, UCXX
from ucx_doctor.verdicts import Verdict, process_names
from ucx_doctor.waits import Wait
from ucx_doctor.words import counted, duration

# A receive that was posted within this many seconds of a request is taken to be for its reply.
REPLY_SECONDS = 1.0


def _waits_of(ledger: Ledger, client: Peer) -> list[Wait]:
    return ledger.waits_of[client.process] if client.process else []


def _replies_awaited(ledger: Ledger, client: Peer, server: Process) -> list[Wait]:
    return [
        wait
        for wait in _waits_of(ledger, client)
        if wait.oldest.is_posted_receive and Peer(server.name, server) in wait.candidates
    ]


def _take(ledger: Ledger, held_up: list[Wait]) -> list[str]:
    """A receive that may be for another peer is left for the later checks too."""
    ledger.take(wait for wait in held_up if wait.peer is not None)
    return words.shortened(list(map(str, held_up)))


def _given_up(worker: Worker) -> set[int | None]:
    """The connections that it has closed or lost, and on which it waits for nothing."""
    ended = {event.connection for event in worker.events if event.event == "disconnect"}
    ended |= {each.connection for each in worker.endpoints if each.state in ("closing", "ended")}
    ended |= {loss.connection for loss in worker.lost}
    return ended - {operation.connection for operation in worker.operations}


def unaccepted_connections(ledger: Ledger) -> Iterator[Verdict]:
    job = ledger.job
    given_up = {connection for _, worker in job.workers for connection in _given_up(worker)}
    for process, worker in job.workers:
        old = [each for each in worker.unaccepted if each.age >= job.patience]
        if not old:
            continue
        waiting = [each for each in old if each.connection not in given_up]
        callers = waiting or old
        clients = [job.peer(process, each.connection, each.peer) for each in callers]
        connections = {each.connection for each in callers}
        held_up = [
            wait
            for client in dict.fromkeys(clients)
            for wait in _waits_of(ledger, client)
            if wait.oldest.connection in connections
            or (wait.oldest.is_posted_receive and wait.target is process)
        ]
        details = [
            "Its listener's handler got the request. The program must accept it with "
            "ucp_ep_create, or call ucp_listener_reject."
        ]
        if len(callers) > 1:
            names = words.listed([client.name for client in dict.fromkeys(clients)])
            details.append(f"It is the oldest of {len(callers):,} such requests, from {names}.")
        if not waiting:
            details.append("The client has given up.")
        yield Verdict(
            "unaccepted_connection",
            bool(waiting)
            and not ledger.headway.line_moves(Peer(process.name, process), callers[0].age),
            process_names([process.name, *(client.name for client in clients)]),
            f"{process.name} has not accepted the connection that {clients[0].name} asked for "
            f"{duration(callers[0].age)} ago.",
            details + _take(ledger, held_up),
        )


def _is_last_word(job: Job, process: Process, worker: Worker, drop: Drop) -> bool:
    """Whether a dropped message is the last that has crossed its connection."""
    for event in reversed(worker.events):
        if event.connection == drop.connection and event.event in ("send", "arrive"):
            return (event.event, event.what, event.tag) == ("arrive", "am", drop.id)
    return job.are_quiet(process)


def missing_handlers(ledger: Ledger) -> Iterator[Verdict]:
    job = ledger.job
    for process, worker in job.workers:
        connections = {each.connection for each in worker.endpoints if each.state == "open"}
        for drop in worker.unhandled:
            client = job.peer(process, drop.connection, drop.peer)
            held_up = [
                wait
                for wait in _replies_awaited(ledger, client, process)
                if ledger.is_stuck(wait)
                or any(
                    drop.age - REPLY_SECONDS <= each.age <= drop.first_age + REPLY_SECONDS
                    for each in wait.operations
                )
            ]
            # A client that waits for an active message in reply has no operation to show for it.
            is_silent = _is_last_word(job, process, worker, drop)
            yield Verdict(
                "missing_handler",
                drop.first_age >= job.patience
                and drop.connection in connections
                and (bool(held_up) or is_silent),
                process_names([process.name, client.name]),
                f"{process.name} had no handler for id {drop.id}, so it dropped "
                f"{counted(drop.count, 'active message')} from {client.name}, "
                f"{'the last ' if drop.count > 1 else ''}{duration(drop.age)} ago.",
                [
                    "It must call ucp_worker_set_am_recv_handler for that id before such a "
                    "message arrives.",
                    *_take(ledger, held_up),
                ],
            )


def _unfetched(
    ledger: Ledger, process: Process, worker: Worker, messages: list[ActiveMessage]
) -> Verdict:
    message = next((each for each in messages if each.sender_waits), messages[0])
    client = ledger.job.peer(process, message.connection)
    sends = [
        wait
        for wait in _waits_of(ledger, client)
        if wait.oldest.awaits_fetch and wait.oldest.connection == message.connection
    ]
    replies = [wait for wait in _replies_awaited(ledger, client, process) if ledger.is_stuck(wait)]
    details = [
        "Its handler has kept the message. The program must fetch the data with "
        "ucp_am_recv_data_nbx (in Python, am_recv), or release it."
    ]
    if message.sender_waits:
        details.append("The send cannot complete until then.")
    if len(messages) > 1:
        details.append(f"It is one of {len(messages):,} such messages from there.")
    # A handler in C may keep data that has arrived for as long as it likes. Python's keeps it only
    # until am_recv.
    is_hang = bool(replies)
    if message.sender_waits or (worker.tag_names.get(DEFAULT_TAG) == UCXX and not is_hang):
        is_hang = ledger.is_left_waiting(process, worker, message, sends)
    verb = "fetched" if message.sender_waits else "fetched or released"
    return Verdict(
        "unfetched_message",
        is_hang,
        process_names([process.name, client.name]),
        f"{process.name} has not {verb} an active message (id {message.id}, "
        f"{counted(message.size, 'byte')}) that {client.name} sent {duration(message.age)} ago.",
        details
        + _take(ledger, sends + (replies if message.sender_waits and is_hang else []))
        + ledger.waits_in_turn(process, client.process),
    )


def unfetched_messages(ledger: Ledger) -> Iterator[Verdict]:
    for process, worker in ledger.job.workers:
        by_connection = collections.defaultdict(list)
        for message in worker.unfetched:
            if message.age >= ledger.job.patience and not message.is_lost:
                by_connection[message.connection].append(message)
        if worker not in ledger.job.neglected:
            for messages in by_connection.values():
                yield _unfetched(ledger, process, worker, messages)
