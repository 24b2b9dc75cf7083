"""Waits between live processes: wrong tags, cycles, and operations that nothing answers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ucx_doctor import waits, words
from ucx_doctor.dump import Message, Operation, Process, Worker
from ucx_doctor.job import DEPARTED, Peer
from ucx_doctor.ledger import Ledger
from ucx_doctor.verdicts import Verdict, process_names
from ucx_doctor.waits import Wait
from ucx_doctor.words import counted, duration

MOVING_STEPS = ("sending", "copying", "receiving")


def _missing_dumps(peers: Iterable[Peer]) -> list[str]:
    names = [peer.name for peer in peers if peer.process is None and peer != DEPARTED]
    if not names:
        return []
    return [f"{words.listed(names)} {'is' if len(names) == 1 else 'are'} not among the dumps."]


def _nearest(receives: Iterable[Operation], tag: int) -> Operation | None:
    def distance(receive: Operation) -> int:
        mask = receive.mask or 0
        return abs(((receive.tag or 0) & mask) - (tag & mask))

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


def _unreceived(ledger: Ledger, process: Process, worker: Worker, sender: Peer) -> Verdict:
    messages = ledger.unread.pop((process, worker, sender))
    message = next((each for each in messages if each.sender_waits), messages[0])
    ledger.take(_sends(ledger, sender, messages))
    receives = _receives_from(ledger, process, worker, sender)
    likely = [receive for wait in receives for receive in wait.operations]
    nearest = _nearest(likely or _posted(worker), message.tag)
    if nearest is None:
        details = [f"{process.name} has no tagged receive posted."]
    else:
        details = [
            f"The nearest receive posted there is for {words.tag_of(nearest)}, "
            f"{duration(nearest.age)} old; the bits that differ are "
            f"{nearest.differing_bits(message.tag):#x}."
        ]
        if any(wait.peer is None and nearest in wait.operations for wait in receives):
            details.append("That receive may be meant for another sender.")
        ledger.take(wait for wait in receives if wait.operations == [nearest])
    if worker.operation_count > len(worker.operations):
        details.append(f"Only its oldest {len(worker.operations):,} operations were compared.")
    if message.sender_waits:
        details.append("The send cannot complete until it is received.")
    if len(messages) > 1:
        details.append(f"It is one of {len(messages):,} such messages from there.")
    details += ledger.waits_in_turn(process, sender.process)
    is_quiet = not (ledger.job.is_active(process) or ledger.job.is_active(sender.process))
    return Verdict(
        "unreceived_send",
        is_quiet and (message.sender_waits or bool(receives)),
        process_names([process.name, sender.name]),
        f"Nobody receives tag {message.tag:#x} ({counted(message.size, 'byte')}), which "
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
    stuck = [wait for wait in ledger.all_waits if ledger.is_stuck(wait) and _is_blocked(wait)]
    # Sends name their peers, so a cycle of them is certain even if a wrong tag is its cause.
    found = waits.cycles(wait for wait in stuck if wait.oldest.is_announced_send)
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
        has_stood = wait.worker.moving is False or wait.process.is_from_watchdog
        details = [f'Its step is "{operation.step}"; {counted(operation.moved, "byte")} moved.']
        if operation.step == "out of credit":
            details.append("The receiver has spent its UCX_MAX_UNEXPECTED, or has stalled.")
        yield Verdict(
            "long_wait",
            ledger.is_stuck(wait) and (has_stood or operation.step not in MOVING_STEPS),
            process_names([wait.peer.name] if wait.peer else [], [wait]),
            str(wait),
            details + _missing_dumps(wait.candidates),
        )
