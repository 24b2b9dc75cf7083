"""Waits between live processes: wrong tags, cycles, and operations that nothing answers."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator

from ucx_doctor import headway, waits, words
from ucx_doctor.dump import MOVING_STEPS, Message, Operation, Process, Worker
from ucx_doctor.job import DEPARTED, Peer
from ucx_doctor.ledger import Ledger
from ucx_doctor.verdicts import Verdict, process_names
from ucx_doctor.waits import Wait
from ucx_doctor.words import counted, duration

MOST_NAMES_COMPARED = 256  # for each verdict, since comparing two takes a while


def _missing_dumps(peers: Iterable[Peer]) -> list[str]:
    names = [peer.name for peer in peers if peer.process is None and peer != DEPARTED]
    if not names:
        return []
    return [f"{words.listed(names)} {'is' if len(names) == 1 else 'are'} not among the dumps."]


def _nearest(receives: list[Operation], message: Message) -> Operation | None:
    """By number; but a Python tag by its text, since its number may be a hash."""

    def distance(receive: Operation) -> int:
        mask = receive.mask or 0
        return abs(((receive.tag or 0) & mask) - (message.tag & mask))

    def unlikeness(receive: Operation) -> tuple[bool, float, int]:
        is_elsewhere = receive.connection not in (None, message.connection)
        likeness = difflib.SequenceMatcher(None, receive.label.cell, message.label.cell).ratio()
        return is_elsewhere and receive.tag != message.tag, -likeness, distance(receive)

    if message.label.is_python:
        return min(receives[:MOST_NAMES_COMPARED], key=unlikeness, default=None)
    return min(receives, key=distance, default=None)


def _posted(worker: Worker) -> list[Operation]:
    return [each for each in worker.operations if each.is_posted_receive and each.tag is not None]


def _receives_from(ledger: Ledger, process: Process, worker: Worker, sender: Peer) -> list[Wait]:
    return [
        wait
        for wait in ledger.waits_of[process]
        if wait.worker is worker
        and (wait.oldest.kind, wait.oldest.step) == ("tag receive", "unmatched")
        and wait.peer in (sender, None)
    ]


def _sends(ledger: Ledger, sender: Peer, messages: list[Message]) -> list[Wait]:
    connections = {message.connection for message in messages}
    return [
        wait
        for wait in (ledger.waits_of[sender.process] if sender.process else [])
        if (wait.oldest.kind, wait.oldest.step) == ("tag send", "unmatched")
        and wait.oldest.connection in connections
    ]


def _nearest_receive(nearest: Operation, message: Message) -> list[str]:
    text = (
        f"The nearest receive posted there is for {nearest.label.phrase}, "
        f"{duration(nearest.age)} old"
    )
    if nearest.connection not in (None, message.connection):
        return [f"{text}, but on another endpoint."]
    if nearest.label.is_python:
        return [f"{text}."]
    return [f"{text}; the bits that differ are {nearest.differing_bits(message.tag):#x}."]


def _is_wrong_tag(
    ledger: Ledger, worker: Worker, sender: Peer, messages: list[Message], receives: list[Wait]
) -> bool:
    """For messages whose sends have ended, so that only a receive can be held up."""
    if not receives:
        return False
    receiver = receives[0].process
    if ledger.job.are_quiet(receiver, sender.process):
        return True
    senders_waits = ledger.waits_of[sender.process] if sender.process else []
    is_awaited = any(wait.peer == sender for wait in receives) or any(
        wait.target is receiver for wait in senders_waits
    )
    return is_awaited and headway.is_unwanted(worker, messages)


def _unreceived(ledger: Ledger, process: Process, worker: Worker, sender: Peer) -> Verdict:
    messages = ledger.unread.pop((process, worker, sender))
    message = next((each for each in messages if each.sender_waits), messages[0])
    sends = _sends(ledger, sender, messages)
    ledger.take(sends)
    receives = _receives_from(ledger, process, worker, sender)
    likely = [receive for wait in receives for receive in wait.operations]
    nearest = _nearest(likely or _posted(worker), message)
    if nearest is None:
        details = [f"{process.name} has no tagged receive posted."]
    else:
        details = _nearest_receive(nearest, message)
        if any(wait.peer is None and nearest in wait.operations for wait in receives):
            details.append("That receive may be meant for another sender.")
        ledger.take(wait for wait in receives if wait.operations == [nearest])
    if worker.operation_count > len(worker.operations):
        details.append(f"Only its oldest {len(worker.operations):,} operations were compared.")
    if message.sender_waits:
        details.append("The send cannot complete until it is received.")
    if len(messages) > 1:
        labels = words.listed(list(dict.fromkeys(each.label.cell for each in messages)))
        details.append(f"It is one of {len(messages):,} such messages from there; tags: {labels}.")
    if ledger.headway.line_moves(Peer(process.name, process), message.age, message.sender_waits):
        details.append("The receiver is taking messages that have waited, so it may only be slow.")
    details += ledger.waits_in_turn(process, sender.process)
    return Verdict(
        "unreceived_send",
        ledger.is_left_waiting(process, worker, message, sends)
        and (message.sender_waits or _is_wrong_tag(ledger, worker, sender, messages, receives)),
        process_names([process.name, sender.name]),
        f"Nobody receives {message.label.phrase} ({counted(message.size, 'byte')}), which "
        f"{sender.name} sent to {process.name} {duration(message.age)} ago.",
        details,
    )


def wrong_tags(ledger: Ledger) -> Iterator[Verdict]:
    """A worker waits for one tag from a peer that has sent it another."""
    for process, worker, sender in list(ledger.unread):
        receives = _receives_from(ledger, process, worker, sender)
        if any(wait in ledger.open_waits for wait in receives):
            ledger.mistaken.update(receives)
            yield _unreceived(ledger, process, worker, sender)


def _is_blocked(wait: Wait) -> bool:
    """False for a send that its receiver's dump, from another moment, does not bear out."""
    if wait.oldest.kind != "tag send" or wait.target is None:
        return wait.oldest.step == "unmatched"
    return wait.oldest.step == "unmatched" and any(
        worker.unmatched_count > len(worker.unmatched)
        or any(
            (message.connection, message.tag) == (wait.oldest.connection, wait.oldest.tag)
            for message in worker.unmatched
        )
        for worker in wait.target.workers
    )


def cycles(ledger: Ledger) -> Iterator[Verdict]:
    blocked = list(filter(_is_blocked, ledger.all_waits))
    stuck = list(filter(ledger.is_stuck, blocked))
    # Sends name their peers, so a cycle of them is certain even if a wrong tag is its cause, and
    # whatever else the processes are exchanging.
    found = waits.cycles(
        wait
        for wait in blocked
        if wait.oldest.is_announced_send
        and not ledger.is_served(wait)
        and (wait.oldest.moving is False or wait.worker.events or ledger.is_quiet(wait))
    )
    in_cycle = {wait.process for cycle in found for wait in cycle}
    unexplained = (w for w in stuck if w in ledger.open_waits and w not in ledger.mistaken)
    found += waits.cycles(wait for wait in unexplained if wait.process not in in_cycle)
    for cycle in found:
        names = process_names([], cycle)
        details = words.shortened(list(map(str, cycle)))
        for wait in ledger.take(cycle):
            for key in [key for key in ledger.unread if key[0] is wait.target]:
                if key[2].process is wait.process and wait.oldest.is_announced_send:
                    del ledger.unread[key]
        if all(wait.oldest.is_announced_send for wait in cycle):
            details.append("Each send needs its receive: post the receives before waiting.")
        elif all(wait.oldest.is_posted_receive for wait in cycle):
            details.append("None of them is sending. Processes that are only idle look the same.")
        summary = f"{words.listed(names)} wait for each other in a cycle."
        yield Verdict("cycle", True, names, summary, details)


def idle_cycles(ledger: Ledger) -> Iterator[Verdict]:
    """The cycles of receives that are left have traffic beside them."""
    receives = [
        wait
        for wait in ledger.open_waits
        if wait.oldest.is_posted_receive and wait not in ledger.mistaken
    ]
    for cycle in waits.cycles(receives):
        names = process_names([], ledger.take(cycle))
        yield Verdict(
            "cycle",
            False,
            names,
            f"{words.listed(names)} each wait to receive from the next, while other messages move.",
            [
                *words.shortened(list(map(str, cycle))),
                "Idle servers do that. It is a deadlock only if one should have sent first.",
            ],
        )


def unreceived_sends(ledger: Ledger) -> Iterator[Verdict]:
    for key in sorted(ledger.unread, key=lambda key: ledger.depth.get(key[0], 0)):
        if key[1] not in ledger.job.neglected:
            yield _unreceived(ledger, *key)
    for wait in ledger.take_if(lambda wait: wait.oldest.is_announced_send):
        is_blocked = _is_blocked(wait)
        details = _missing_dumps(wait.candidates)
        if details:
            details.append("Either no receive there matches, or it is not calling progress.")
        elif not is_blocked:
            details.append("Its dump lacks the message, so a receive or a probe has taken it.")
        yield Verdict(
            "unreceived_send",
            is_blocked and ledger.is_stuck(wait),
            process_names([peer.name for peer in wait.candidates], [wait]),
            f"A send has not been received: {wait}",
            details + ledger.waits_in_turn(wait.target, wait.process),
        )


def unsent_receives(ledger: Ledger) -> Iterator[Verdict]:
    for wait in ledger.take_if(lambda wait: wait.oldest.is_posted_receive):
        if ledger.job.is_active(wait.process):
            continue  # busy programs keep receives posted for what is rare
        details = _missing_dumps(wait.candidates)
        if not wait.candidates:
            details.append("It has no peer at present.")
        elif wait.peer and not ledger.job.is_connected(wait.process, wait.peer):
            details = ["No connection to it is open, so it may have exited or closed its end."]
        if further := ledger.waits_in_turn(wait.target, wait.process):
            details += further
        elif ledger.is_stuck(wait):
            details.append("A process that is only idle looks the same.")
        yield Verdict(
            "unsent_receive",
            ledger.is_stuck(wait),
            process_names([wait.peer.name] if wait.peer else [], [wait]),
            f"Nothing comes for a receive: {wait}",
            details,
        )


def other_waits(ledger: Ledger) -> Iterator[Verdict]:
    for wait in ledger.take_if(lambda wait: True):
        operation = wait.oldest
        # One look cannot tell a long transfer from one that has stopped.
        has_stood = False in (operation.moving, wait.worker.moving) or wait.process.is_from_watchdog
        details = [f'Its step is "{operation.step}"; {counted(operation.moved, "byte")} moved.']
        if operation.step == "out of credit":
            details.append("The receiver has spent its UCX_MAX_UNEXPECTED, or has stalled.")
        elif operation.awaits_fetch:
            details.append("The receiver has not fetched the message's data.")
        elif operation.step == "connecting" and wait.peer and wait.peer.is_anonymous:
            details.append("The server has not accepted the connection, or cannot be reached.")
        yield Verdict(
            "long_wait",
            ledger.is_stuck(wait) and (has_stood or operation.step not in MOVING_STEPS),
            process_names([wait.peer.name] if wait.peer else [], [wait]),
            str(wait),
            details + _missing_dumps(wait.candidates),
        )
