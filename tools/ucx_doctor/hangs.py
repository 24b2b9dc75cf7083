"""Explains the long waits. Each check takes those that it accounts for, and leaves the rest."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator

from ucx_doctor import verdicts, waits, words
from ucx_doctor.dump import Loss, Message, Operation, Process, Worker
from ucx_doctor.job import DEPARTED, Job, Peer
from ucx_doctor.verdicts import Verdict
from ucx_doctor.waits import Wait
from ucx_doctor.words import counted, duration

STATE_ADVICE = {
    "stopped": "It is stopped by a signal; `kill -CONT` lets it go on.",
    "traced": "It is stopped in a debugger.",
    "running": "It is running, so it may only be computing.",
    "sleeping": "It is blocked outside the library; a debugger or `py-spy dump` shows where.",
}
MOVING_STEPS = ("sending", "copying", "receiving")


def _names(first: Iterable[str], held_up: Iterable[Wait] = ()) -> list[str]:
    return list(dict.fromkeys([*first, *(wait.process.name for wait in held_up)]))


def _unseen(peers: Iterable[Peer]) -> list[str]:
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


def _stall(process: Process, neglected: list[Worker]) -> str:
    if process.silence is None:
        if neglected[0].busy:
            return "is held inside a library call or a callback"
        return f"had not called progress for {duration(neglected[0].since_progress)}"
    if process.silence.is_stopped:
        return "is not calling progress"
    return f"is not calling progress: no answer in {duration(process.silence.seconds)}"


class _Diagnosis:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.all_waits = list(waits.long_waits(job))
        self.open_waits = dict.fromkeys(self.all_waits)
        self.waits_of = collections.defaultdict(list)
        self.waits_for = collections.defaultdict(list)
        for wait in self.all_waits:
            self.waits_of[wait.process].append(wait)
            for peer in wait.candidates:
                self.waits_for[peer].append(wait)
        self.mistaken: set[Wait] = set()  # receives whose sender has sent another tag
        self.depth = waits.depths(self.all_waits)
        self.unread = self._old_messages()

    def _old_messages(self) -> dict[tuple[Process, Worker, Peer], list[Message]]:
        unread = collections.defaultdict(list)
        for process, worker in self.job.workers:
            for message in worker.unmatched:
                if message.age >= self.job.patience:
                    sender = self.job.peer(process, message.connection)
                    unread[process, worker, sender].append(message)
        return dict(unread)

    def _take(self, chosen: Iterable[Wait]) -> list[Wait]:
        taken = [wait for wait in chosen if wait in self.open_waits]
        for wait in taken:
            del self.open_waits[wait]
        return taken

    def _take_if(self, is_chosen: Callable[[Wait], bool]) -> list[Wait]:
        chosen = self._take(list(filter(is_chosen, self.open_waits)))
        return sorted(chosen, key=lambda wait: (self.depth.get(wait.process, 0), -wait.oldest.age))

    def _is_stuck(self, wait: Wait) -> bool:
        involved = [wait.process, *(peer.process for peer in wait.candidates)]
        return not any(map(self.job.is_active, involved))

    def _blame(self, peer: Peer, suspects: list[Wait]) -> tuple[list[Wait], list[str]]:
        """Those that only may be waiting for the peer stay open."""
        certain = self._take(wait for wait in suspects if wait.peer == peer)
        possible = [wait for wait in suspects if wait.peer != peer and self._is_stuck(wait)]
        lines = [*map(str, certain), *(f"Perhaps for it: {w}" for w in possible)]
        return certain + possible, words.shortened(lines)

    def _waits_in_turn(self, process: Process | None, waiter: Process | None) -> list[str]:
        further = [] if process is None else self.waits_of[process]
        return [f"In turn, {wait}" for wait in further if wait.target not in (None, waiter)][:1]

    def dead_peers(self) -> Iterator[Verdict]:
        losses: dict[Peer, dict[Process, Loss]] = collections.defaultdict(dict)
        for process, worker in self.job.workers:
            for loss in worker.lost:
                losses[self.job.peer(process, loss.connection, loss.peer)][process] = loss
        for peer, seen in losses.items():
            lines = [
                f"{process.name} lost it {duration(loss.age)} ago: {loss.reason}."
                for process, loss in seen.items()
            ]
            # A peer that has connected again is not what they wait for.
            bereft = {process for process in seen if not self._is_connected(process, peer)}
            suspects = [wait for wait in self.waits_for[peer] if wait.process in bereft]
            held_up, waiting = self._blame(peer, suspects)
            lost_at = max(process.time - loss.age for process, loss in seen.items())
            if peer.process is not None and peer.process.time > lost_at:
                kind, summary = "lost_connection", f"{peer.name} is alive, but a connection failed."
            else:
                kind, summary = "dead_peer", f"{peer.name} is gone, or the way to it has failed."
            yield Verdict(
                kind,
                any(not self.job.is_active(wait.process) for wait in held_up),
                _names([peer.name, *(process.name for process in seen)]),
                summary,
                words.shortened(lines) + waiting,
            )

    def _is_connected(self, process: Process, peer: Peer) -> bool:
        return any(
            each.state == "open" and self.job.peer(process, each.connection, each.peer) == peer
            for worker in process.workers
            for each in worker.endpoints
        )

    def stalled_processes(self) -> Iterator[Verdict]:
        is_any_stuck = any(map(self._is_stuck, self.all_waits))
        for process in self.job.processes:
            neglected = [worker for worker in process.workers if worker in self.job.neglected]
            if process.silence is None and not neglected:
                continue
            tended = [worker for worker in process.workers if worker not in neglected]
            reachable = {end.connection for worker in tended for end in worker.endpoints}
            peer = Peer(process.name, process)
            suspects = [
                wait
                for wait in self.waits_for[peer]
                if not tended or wait.oldest.connection not in reachable | {None}
            ]
            if not process.workers:
                suspects += [w for w in self.open_waits if w.peer and w.peer.is_anonymous]
            held_up, waiting = self._blame(peer, suspects)
            own = self._take(wait for wait in self.waits_of[process] if wait.worker in neglected)
            if process.silence is not None:
                # Its own waits are unknown. Only answers from others can show that all is well.
                is_suspect = is_any_stuck or not self.job.workers or process.silence.is_stopped
            else:
                is_suspect = any(worker.busy or worker.operations for worker in neglected)
            who = f"A worker of {process.name}" if tended else process.name
            if process.silence is not None and not tended:
                waiting.insert(0, STATE_ADVICE.get(process.silence.state, ""))
            yield Verdict(
                "no_progress",
                bool(held_up or own) or (is_suspect and not tended),
                _names([process.name], held_up),
                f"{who} {_stall(process, neglected)}.",
                waiting + words.shortened(list(map(str, own))),
            )

    def spent_budgets(self) -> Iterator[Verdict]:
        for process, worker in self.job.workers:
            if not worker.total("tagwire_slowed_peers"):
                continue
            # Tagged sends go on as rendezvous, which the later checks explain.
            held_up = [
                wait
                for wait in self.waits_for[Peer(process.name, process)]
                if wait.oldest.step in ("out of credit", "queued") or wait.oldest.is_announced_send
            ]
            self._take(wait for wait in held_up if not wait.oldest.is_announced_send)
            yield Verdict(
                "budget_spent",
                any(map(self._is_stuck, held_up)),
                _names([process.name], held_up),
                f"{process.name} holds {worker.total('tagwire_unexpected_bytes'):,} bytes that it "
                "has not asked for, so its senders must wait.",
                [
                    *words.shortened(list(map(str, held_up))),
                    "It must receive or release them, or have a larger UCX_MAX_UNEXPECTED than "
                    f"{worker.total('tagwire_unexpected_limit_bytes'):,}.",
                ],
            )

    def _receives_from(self, process: Process, worker: Worker, sender: Peer) -> list[Wait]:
        return [
            wait
            for wait in self.waits_of[process]
            if wait.worker is worker
            and (wait.oldest.kind, wait.oldest.step) == ("tag receive", "unmatched")
            and wait.peer in (sender, None)
        ]

    def _sends(self, sender: Peer, messages: list[Message]) -> list[Wait]:
        connections = {message.connection for message in messages}
        return [
            wait
            for wait in (self.waits_of[sender.process] if sender.process else [])
            if (wait.oldest.kind, wait.oldest.step) == ("tag send", "unmatched")
            and wait.oldest.connection in connections
        ]

    def _unreceived(self, process: Process, worker: Worker, sender: Peer) -> Verdict:
        messages = self.unread.pop((process, worker, sender))
        message = next((each for each in messages if each.sender_waits), messages[0])
        self._take(self._sends(sender, messages))
        receives = self._receives_from(process, worker, sender)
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
            self._take(wait for wait in receives if wait.operations == [nearest])
        if worker.operation_count > len(worker.operations):
            details.append(f"Only its oldest {len(worker.operations):,} operations were compared.")
        if message.sender_waits:
            details.append("The send cannot complete until it is received.")
        if len(messages) > 1:
            details.append(f"It is one of {len(messages):,} such messages from there.")
        details += self._waits_in_turn(process, sender.process)
        is_quiet = not (self.job.is_active(process) or self.job.is_active(sender.process))
        return Verdict(
            "unreceived_send",
            is_quiet and (message.sender_waits or bool(receives)),
            _names([process.name, sender.name]),
            f"Nobody receives tag {message.tag:#x} ({counted(message.size, 'byte')}), which "
            f"{sender.name} sent to {process.name} {duration(message.age)} ago.",
            details,
        )

    def wrong_tags(self) -> Iterator[Verdict]:
        """A worker waits for one tag from a peer that has sent it another."""
        for process, worker, sender in list(self.unread):
            receives = self._receives_from(process, worker, sender)
            if any(wait in self.open_waits for wait in receives):
                self.mistaken.update(receives)
                yield self._unreceived(process, worker, sender)

    def cycles(self) -> Iterator[Verdict]:
        stuck = [wait for wait in self.all_waits if self._is_stuck(wait) and self._blocks(wait)]
        # Sends name their peers, so a cycle of them is certain even if a wrong tag is its cause.
        found = waits.cycles(wait for wait in stuck if wait.oldest.is_announced_send)
        in_cycle = {wait.process for cycle in found for wait in cycle}
        unexplained = (w for w in stuck if w in self.open_waits and w not in self.mistaken)
        found += waits.cycles(wait for wait in unexplained if wait.process not in in_cycle)
        for cycle in found:
            names = _names([], cycle)
            details = words.shortened(list(map(str, cycle)))
            for wait in self._take(cycle):
                for key in [key for key in self.unread if key[0] is wait.target]:
                    if key[2].process is wait.process and wait.oldest.is_announced_send:
                        del self.unread[key]
            if all(wait.oldest.is_announced_send for wait in cycle):
                details.append("Each send needs its receive: post the receives before waiting.")
            elif all(wait.oldest.is_posted_receive for wait in cycle):
                details.append(
                    "None of them is sending. Processes that are only idle look the same."
                )
            summary = f"{words.listed(names)} wait for each other in a cycle."
            yield Verdict("cycle", True, names, summary, details)

    def _blocks(self, wait: Wait) -> bool:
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

    def unreceived_sends(self) -> Iterator[Verdict]:
        for key in sorted(self.unread, key=lambda key: self.depth.get(key[0], 0)):
            if key[1] not in self.job.neglected:
                yield self._unreceived(*key)
        for wait in self._take_if(lambda wait: wait.oldest.is_announced_send):
            is_blocked = self._blocks(wait)
            details = _unseen(wait.candidates)
            if details:
                details.append("Either no receive there matches, or it is not calling progress.")
            elif not is_blocked:
                details.append("Its dump lacks the message, so a receive or a probe has taken it.")
            yield Verdict(
                "unreceived_send",
                is_blocked and self._is_stuck(wait),
                _names([peer.name for peer in wait.candidates], [wait]),
                f"A send has not been received: {wait}",
                details + self._waits_in_turn(wait.target, wait.process),
            )

    def unsent_receives(self) -> Iterator[Verdict]:
        for wait in self._take_if(lambda wait: wait.oldest.is_posted_receive):
            if self.job.is_active(wait.process):
                continue  # busy programs keep receives posted for what is rare
            details = _unseen(wait.candidates)
            if not wait.candidates:
                details.append("It has no peer at present.")
            elif wait.peer and not self._is_connected(wait.process, wait.peer):
                details = ["No connection to it is open, so it may have exited or closed its end."]
            if further := self._waits_in_turn(wait.target, wait.process):
                details += further
            elif self._is_stuck(wait):
                details.append("A process that is only idle looks the same.")
            yield Verdict(
                "unsent_receive",
                self._is_stuck(wait),
                _names([wait.peer.name] if wait.peer else [], [wait]),
                f"Nothing comes for a receive: {wait}",
                details,
            )

    def other_waits(self) -> Iterator[Verdict]:
        for wait in self._take_if(lambda wait: True):
            operation = wait.oldest
            # One look cannot tell a long transfer from one that has stopped.
            has_stood = wait.worker.moving is False or wait.process.is_from_watchdog
            details = [f'Its step is "{operation.step}"; {counted(operation.moved, "byte")} moved.']
            if operation.step == "out of credit":
                details.append("The receiver has spent its UCX_MAX_UNEXPECTED, or has stalled.")
            yield Verdict(
                "long_wait",
                self._is_stuck(wait) and (has_stood or operation.step not in MOVING_STEPS),
                _names([wait.peer.name] if wait.peer else [], [wait]),
                str(wait),
                details + _unseen(wait.candidates),
            )


def diagnose(job: Job) -> list[Verdict]:
    """Hangs come before notes, and causes before what follows from them."""
    diagnosis = _Diagnosis(job)
    found = [
        *diagnosis.dead_peers(),
        *diagnosis.stalled_processes(),
        *diagnosis.spent_budgets(),
        *diagnosis.wrong_tags(),
        *diagnosis.cycles(),
    ]
    chained = [
        *diagnosis.unreceived_sends(),
        *diagnosis.unsent_receives(),
        *diagnosis.other_waits(),
    ]
    depth = {process.name: steps for process, steps in diagnosis.depth.items()}
    found += sorted(chained, key=lambda verdict: depth.get(verdict.processes[0], 0))
    found += [
        *verdicts.watchdog_reports(job),
        *verdicts.slow_paths(job),
        *verdicts.spread_in_time(job),
    ]
    return sorted(found, key=lambda verdict: not verdict.hang)
