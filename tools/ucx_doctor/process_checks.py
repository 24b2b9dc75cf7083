"""Waits that one process causes: it is dead, is not progressed, or has spent its budget."""

from __future__ import annotations

import collections
from collections.abc import Iterator

from ucx_doctor import words
from ucx_doctor.dump import Loss, Process, Worker
from ucx_doctor.job import Peer
from ucx_doctor.ledger import Ledger
from ucx_doctor.verdicts import Verdict, process_names
from ucx_doctor.waits import Wait
from ucx_doctor.words import duration

STATE_ADVICE = {
    "stopped": "It is stopped by a signal; `kill -CONT` lets it go on.",
    "traced": "It is stopped in a debugger.",
    "running": "It is running, so it may only be computing.",
    "sleeping": "It is blocked outside the library; a debugger or `py-spy dump` shows where.",
}


def _stall(process: Process, neglected: list[Worker]) -> str:
    if process.silence is None:
        if neglected[0].busy:
            return "is held inside a library call or a callback"
        return f"had not called progress for {duration(neglected[0].since_progress)}"
    if process.silence.is_stopped:
        return "is not calling progress"
    return f"is not calling progress: no answer in {duration(process.silence.seconds)}"


def _blame(ledger: Ledger, peer: Peer, suspects: list[Wait]) -> tuple[list[Wait], list[str]]:
    """Those that only may be waiting for the peer stay open."""
    certain = ledger.take(wait for wait in suspects if wait.peer == peer)
    possible = [wait for wait in suspects if wait.peer != peer and ledger.is_stuck(wait)]
    lines = [*map(str, certain), *(f"Perhaps for it: {w}" for w in possible)]
    return certain + possible, words.shortened(lines)


def dead_peers(ledger: Ledger) -> Iterator[Verdict]:
    losses: dict[Peer, dict[Process, Loss]] = collections.defaultdict(dict)
    for process, worker in ledger.job.workers:
        for loss in worker.lost:
            losses[ledger.job.peer(process, loss.connection, loss.peer)][process] = loss
    for peer, seen in losses.items():
        lines = [
            f"{process.name} lost it {duration(loss.age)} ago: {loss.reason}."
            for process, loss in seen.items()
        ]
        # A peer that has connected again is not what they wait for.
        bereft = {process for process in seen if not ledger.job.is_connected(process, peer)}
        suspects = [wait for wait in ledger.waits_for[peer] if wait.process in bereft]
        held_up, waiting = _blame(ledger, peer, suspects)
        lost_at = max(process.time - loss.age for process, loss in seen.items())
        if peer.process is not None and peer.process.time > lost_at:
            kind, summary = "lost_connection", f"{peer.name} is alive, but a connection failed."
        else:
            kind, summary = "dead_peer", f"{peer.name} is gone, or the way to it has failed."
        yield Verdict(
            kind,
            any(not ledger.job.is_active(wait.process) for wait in held_up),
            process_names([peer.name, *(process.name for process in seen)]),
            summary,
            words.shortened(lines) + waiting,
        )


def stalled_processes(ledger: Ledger) -> Iterator[Verdict]:
    is_any_stuck = any(map(ledger.is_stuck, ledger.all_waits))
    for process in ledger.job.processes:
        neglected = [worker for worker in process.workers if worker in ledger.job.neglected]
        if process.silence is None and not neglected:
            continue
        tended = [worker for worker in process.workers if worker not in neglected]
        reachable = {end.connection for worker in tended for end in worker.endpoints}
        peer = Peer(process.name, process)
        suspects = [
            wait
            for wait in ledger.waits_for[peer]
            if not tended or wait.oldest.connection not in reachable | {None}
        ]
        if not process.workers:
            suspects += [w for w in ledger.open_waits if w.peer and w.peer.is_anonymous]
        held_up, waiting = _blame(ledger, peer, suspects)
        own = ledger.take(wait for wait in ledger.waits_of[process] if wait.worker in neglected)
        if process.silence is not None:
            # Its own waits are unknown. Only answers from others can show that all is well.
            is_suspect = is_any_stuck or not ledger.job.workers or process.silence.is_stopped
        else:
            is_suspect = any(worker.busy or worker.operations for worker in neglected)
        who = f"A worker of {process.name}" if tended else process.name
        if process.silence is not None and not tended:
            waiting.insert(0, STATE_ADVICE.get(process.silence.state, ""))
        yield Verdict(
            "no_progress",
            bool(held_up or own) or (is_suspect and not tended),
            process_names([process.name], held_up),
            f"{who} {_stall(process, neglected)}.",
            waiting + words.shortened(list(map(str, own))),
        )


def spent_budgets(ledger: Ledger) -> Iterator[Verdict]:
    for process, worker in ledger.job.workers:
        if not worker.total("tagwire_slowed_peers"):
            continue
        # Tagged sends go on as rendezvous, which the later checks explain.
        held_up = [
            wait
            for wait in ledger.waits_for[Peer(process.name, process)]
            if wait.oldest.step in ("out of credit", "queued") or wait.oldest.is_announced_send
        ]
        ledger.take(wait for wait in held_up if not wait.oldest.is_announced_send)
        yield Verdict(
            "budget_spent",
            any(map(ledger.is_stuck, held_up)),
            process_names([process.name], held_up),
            f"{process.name} holds {worker.total('tagwire_unexpected_bytes'):,} bytes that it "
            "has not asked for, so its senders must wait.",
            [
                *words.shortened(list(map(str, held_up))),
                "It must receive or release them, or have a larger UCX_MAX_UNEXPECTED than "
                f"{worker.total('tagwire_unexpected_limit_bytes'):,}.",
            ],
        )
