"""The recorder, the metrics, the watchdog and the doctor know collectives."""

import json
import re
import signal

import psutil
import pytest

from ucx_doctor import dump, looks

from .ranks import Rank, introduce, together
from .support import build, check_metrics, doctor, eventually, hangs, report, said

REDUCE = "all_reduce(count=8, type=float32, op=sum)"
# Over tcp each rank counts as a host, so its collectives are made of messages.
on_one_host_and_several = pytest.mark.parametrize("tls", ["sm,tcp", "tcp"])


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build("rank.c", tmp_path_factory)


@pytest.fixture
def form(program, tmp_path):
    ranks = []

    def form_group(size, **settings):
        ranks.extend(Rank(program, rank, size, tmp_path, settings) for rank in range(size))
        introduce(ranks)
        return ranks

    yield form_group
    for rank in ranks:
        rank.kill()


def await_calls(*ranks):
    """Returns once each has a pending call that it waits for."""

    def waits(dump):
        groups = dump["workers"][0]["groups"]
        return any(call["blocks"] for group in groups for call in group["pending"])

    eventually(lambda: all(map(waits, report(*ranks)["dumps"])))


def stall(ranks, *call, group=0):
    for rank in ranks:
        rank.begin(*call, group=group)
    await_calls(*ranks)


@on_one_host_and_several
def test_a_rank_that_computes_is_missing_from_the_call(form, tls, tmp_path):
    ranks = form(3, TLS=tls)
    together(ranks, "barrier")
    number = ranks[2].dump()["groups"][0]["calls"]
    stall(ranks[:2], "reduce", 8)
    (verdict,) = hangs(*ranks)
    assert verdict["kind"] == "missing_ranks"
    assert verdict["summary"].startswith(f"Rank 2 is missing from call {number}, {REDUCE}")
    assert verdict["processes"][0].endswith(f":{ranks[2]}")
    assert f"is busy outside the group; its last was call {number - 1}, barrier" in said(verdict)
    assert "Ranks 0 and 1 have waited" in said(verdict)
    text = doctor("--wait", 0, *ranks).stdout
    assert re.search(rf"s +{number} +{re.escape(REDUCE)} +\w", text) and "tag receive" not in text

    (tmp_path / "saved").write_text(json.dumps(report(*ranks)))
    assert hangs(tmp_path / "saved")[0]["summary"] == verdict["summary"]
    (verdict,) = hangs(*ranks[:2])
    assert re.search(rf"Rank 2 \(\S+:{ranks[2]}\) is not among the inputs", said(verdict))


def test_a_stopped_rank_is_missing(form):
    ranks = form(3)
    ranks[1].process.send_signal(signal.SIGSTOP)
    eventually(lambda: psutil.Process(ranks[1].pid).status() == "stopped")
    stall(ranks[::2], "barrier")
    assert re.match(r"Rank 1 is missing from .* Rank 1 \(\S+\) is stopped", said(hangs(*ranks)[0]))


@on_one_host_and_several
def test_teams_that_wait_for_each_other_are_a_deadlock(form, tls):
    ranks = form(2, TLS=tls)
    together(ranks, "split", 0)
    together(ranks, "split", 0)
    stall(ranks[:1], "reduce", 8, group=1)
    stall(ranks[1:], "barrier", group=2)
    deadlock, *missing = hangs(*ranks)
    assert deadlock["kind"] == "group_deadlock"
    assert REDUCE in said(deadlock) and "barrier" in said(deadlock)
    assert re.search(r"Rank 1 \(\S+\) waits in call \d+, barrier, as rank 1 of", said(missing[0]))


def test_a_collective_and_a_receive_can_be_a_deadlock(form):
    ranks = form(2)
    together(ranks[:1], "send", 1, 6)
    stall(ranks[:1], "barrier")
    stall(ranks[1:], "receive", 0, 7)
    found = {verdict["kind"]: said(verdict) for verdict in hangs(*ranks)}
    assert "waits in receive(count=1, type=float32, from rank 0, tag=7)" in found["group_deadlock"]
    assert "Rank 1 holds unreceived messages, with tag 6." in found["stuck_call"]


@pytest.mark.parametrize(("moved", "kinds"), [(100, ["stuck_call"]), (200, [])])
def test_a_long_transfer_is_a_hang_only_if_it_has_stopped(form, tmp_path, moved, kinds):
    """No transfer on loopback lasts long enough, so the two looks are edited."""
    ranks = form(2)
    stall(ranks[:1], "receive", 1, 0)
    saved = report(ranks[0])["dumps"][0]
    worker = saved["workers"][0]

    def look(count):
        operation = worker["operations"][0] | {"step": "receiving", "moved": count}
        return dump.Worker(worker | {"operations": [operation]}, saved["time"])

    saved["workers"] = [looks.compared(look(100), look(moved)).to_json()]
    (tmp_path / "saved").write_text(json.dumps(saved))
    assert [verdict["kind"] for verdict in hangs(tmp_path / "saved")] == kinds


@on_one_host_and_several
def test_a_healthy_job_alarms_neither_the_doctor_nor_the_watchdog(form, tls):
    ranks = form(3, TLS=tls, OP_TIMEOUT="1s", HEARTBEAT_TIMEOUT="1s")
    together(ranks, "split", 0)
    together(ranks[:1], "post", 1, 5, group=1)
    together(ranks[1:2], "send", 2, 9, group=1)
    for rank in ranks:
        rank.begin("loop")
    assert hangs(*ranks, wait=1.5) == []
    assert [rank.log() for rank in ranks] == [""] * 3


@on_one_host_and_several
def test_at_a_time_out_every_rank_dumps_what_it_was_doing(form, tls):
    ranks = form(3, TLS=tls, GROUP_TIMEOUT="1s", GROUP_DUMP_ON_FAULT="y")
    for rank in ranks[:2]:
        rank.begin("reduce", 8)
    assert all("timed out" in rank.outcome() for rank in ranks[:2])
    eventually(ranks[2].dump_file.exists)
    missing, fault = hangs(*(rank.dump_file for rank in ranks), wait=60)
    assert missing["summary"].startswith("Rank 2 is missing") and REDUCE in missing["summary"]
    assert fault["kind"] == "broken_group" and "has timed out" in fault["summary"]


def test_a_death_breaks_the_group_which_is_no_hang_and_by_default_no_dump(form):
    ranks = form(2)
    stall(ranks[:1], "barrier")
    ranks[1].kill()
    assert "has died" in ranks[0].outcome()
    assert not ranks[0].dump_file.exists()
    verdict = report(ranks[0])["verdicts"][0]
    assert (verdict["kind"], verdict["hang"]) == ("broken_group", False)
    assert f":{ranks[1]}) has died" in verdict["summary"]
    assert ranks[0].dump()["groups"][0]["members"][1]["gone"] == "dead"
    assert re.search(r'faults_total{.*kind="rank_failed"} 1\n', metrics_of(ranks[0]))


@on_one_host_and_several
def test_the_watchdog_reports_a_stuck_collective_and_can_fail_it(form, tls):
    ranks = form(2, TLS=tls, OP_TIMEOUT="500ms", TIMEOUT_ACTION="fail")
    ranks[0].begin("reduce", 8)
    expected = rf"UCX_OP_TIMEOUT for {re.escape(REDUCE)}, call \d+, on rank 0 .* waits for rank 1 "
    assert re.search(expected, ranks[0].outcome())
    assert re.search(expected, ranks[0].log())
    kinds = [verdict["kind"] for verdict in hangs(ranks[0].dump_file, wait=60)]
    assert kinds == ["missing_ranks", "watchdog"]


def test_the_pipe_dumps_a_rank_that_is_blocked(form, tmp_path):
    ranks = form(2, DUMP_PIPE="%p.pipe", TRACE_STACK="y")
    stall(ranks[:1], "reduce", 8)
    (tmp_path / f"{ranks[0]}.pipe").write_text("\n")
    eventually(ranks[0].dump_file.exists)
    text = doctor("--wait", 0, ranks[0].dump_file).stdout
    assert "Rank 1 is missing" in text and "not called progress" not in text
    assert re.search(r"started from\n(.*\n)*.*tw_all_reduce", text)


def test_a_dump_that_cannot_be_written_leaves_the_group_usable(form):
    ranks = form(2)
    ranks[0].begin("dump", 1)
    assert "cannot be written" in ranks[0].outcome()
    together(ranks, "barrier")


@pytest.mark.parametrize("size", [0, 3])
def test_the_recorder_keeps_as_many_collectives_as_the_setting_says(form, size):
    ranks = form(2, TRACE_BUFFER_SIZE=size)
    for count in range(10):
        together(ranks, "reduce", count)
    group = ranks[0].dump()["groups"][0]
    assert group["recent"] == [
        {"number": group["calls"] - 10 + count, "call": REDUCE.replace("=8", f"={count}")}
        for count in range(10 - size, 10)
    ]


@pytest.mark.parametrize("timing", ["y", "n"])
def test_the_timeline_shows_collectives(form, tmp_path, timing):
    ranks = form(2, TRACE_TIMING=timing)
    stall(ranks[:1], "reduce", 8)
    waited = report(ranks[0])["dumps"][0]["workers"][0]["groups"][0]["pending"][0]["age"]
    together(ranks[1:], "reduce", 8)
    assert ranks[0].outcome() == "ok"
    stall(ranks[:1], "barrier")
    doctor("--wait", 0, "--trace", tmp_path / "trace", ranks[0])
    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    begins, ends = ({e["name"]: e for e in events if e["ph"] == phase} for phase in "be")
    assert begins["pending barrier"]["args"]["awaits"] == [1]
    if timing == "y":
        assert ends[REDUCE]["ts"] - begins[REDUCE]["ts"] > (waited - 0.02) * 1e6 > 0
    else:
        assert REDUCE in begins["recent collectives"]["args"].values()


def metrics_of(rank):
    return doctor("--prometheus", rank).stdout


def test_the_metrics_outlast_a_destroyed_team_and_reach_the_file(form, tmp_path):
    ranks = form(2, METRICS_FILE="%p.prom")
    together(ranks, "split", 0)
    together(ranks, "reduce", 8, group=1)
    together(ranks, "destroy", group=1)
    together(ranks, "reduce", 2)
    together(ranks[:1], "post", 1, 0)
    assert re.search(r"pending_group_calls{.*} 1\n", metrics_of(ranks[0]))
    live = metrics_of(ranks[1])
    together(ranks[1:], "destroy")
    for text in live, (tmp_path / f"{ranks[1]}.prom").read_text():
        samples = re.findall(r'_(\w+)_total{.*collective="(?!setup)(\w+)"} ([1-9]\d*)', text)
        assert samples == [
            ("collectives", "all_reduce", "2"),
            ("collective_bytes", "all_reduce", "40"),
        ]
        assert 'kind="aborted"} 0' in text
    check_metrics(live)
    check_metrics(text)
