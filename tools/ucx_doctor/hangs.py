"""Runs the checks, in the order in which they explain waits."""

from __future__ import annotations

from ucx_doctor import dump_checks, group_checks, process_checks, server_checks, wait_checks
from ucx_doctor.job import Job
from ucx_doctor.ledger import Ledger
from ucx_doctor.verdicts import Verdict


def diagnose(job: Job) -> list[Verdict]:
    """Hangs come before notes, and causes before what follows from them."""
    ledger = Ledger(job)
    found = [
        *group_checks.diagnose(job),
        *process_checks.dead_peers(ledger),
        *process_checks.stalled_processes(ledger),
        *process_checks.spent_budgets(ledger),
        *server_checks.unaccepted_connections(ledger),
        *server_checks.missing_handlers(ledger),
        *server_checks.unfetched_messages(ledger),
        *wait_checks.wrong_tags(ledger),
        *wait_checks.cycles(ledger),
    ]
    chained = [
        *wait_checks.unreceived_sends(ledger),
        *wait_checks.idle_cycles(ledger),
        *wait_checks.unsent_receives(ledger),
        *wait_checks.other_waits(ledger),
    ]
    depth = {process.name: steps for process, steps in ledger.depth.items()}
    found += sorted(chained, key=lambda verdict: depth.get(verdict.processes[0], 0))
    found += [
        *dump_checks.watchdog_reports(job),
        *dump_checks.slow_paths(job),
        *dump_checks.spread_in_time(job),
    ]
    return sorted(found, key=lambda verdict: not verdict.hang)
