"""The report for a terminal, the timeline and the metrics."""

import json
import os
import re
import shutil

import pytest

from .actor import exchange, link
from .support import KEPT_DUMPS, LARGE, check_metrics, doctor, report

ODD_NAME = 'a"b\\c\nd\x1b[2J\x9b\u202e\udcff é{x}%s'


@pytest.fixture
def oddly_named(tmp_path):
    def rename(members):
        names = {"host", "peer", "worker"} | ({"name"} if "help" not in members else set())
        return members | dict.fromkeys(names & set(members), ODD_NAME)

    dump = json.loads(KEPT_DUMPS[0].read_text(), object_hook=rename)
    (tmp_path / "odd").write_text(json.dumps(dump))
    return tmp_path / "odd"


def test_a_process_is_shown_oldest_first_and_long_lists_are_summarised(pair):
    first, second = pair
    first.receive(0xAB00, 0xFF00, 64)
    first.send(second, 0x2A, LARGE)
    doctor("--wait", 0, first)  # moves its clock on, as what is posted within a tick has one age
    for tag in range(100):
        second.send(first, tag)
        first.receive(0x1000 + tag)
    first.await_message(99)
    lines = [" ".join(line.split()) for line in doctor("--wait", 0, first).stdout.splitlines()]
    peer = rf"\S+:{second.pid}"
    operations = lines.index("AGE KIND PEER TAG MASK BYTES STEP")
    assert re.match(rf"{peer} .* open sm/\S+ 2 101 ", lines[operations - 2])
    assert lines[operations + 1].endswith("s tag receive - 0xab00 0xff00 64 unmatched")
    assert any(re.search(rf"tag send {peer} 0x2a - 1,048,576 unmatched", line) for line in lines)
    assert "... and 94 more: 94 tag receive (unmatched)" in lines
    assert any(re.fullmatch(rf"... and 92 more: 92 from {peer}", line) for line in lines)
    assert len(lines) < 50


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_names_cannot_act_on_a_terminal(oddly_named, encoding):
    result = doctor(oddly_named, "\x1b[2J", env=os.environ | {"PYTHONIOENCODING": encoding})
    assert r'Worker "a"b\c\nd\x1b[2J\x9b\u202e\udcff ' in result.stdout
    assert all(line.isprintable() for line in (result.stdout + result.stderr).split("\n"))


def test_names_stay_text_in_json_and_in_labels(oddly_named):
    assert report(oddly_named)["dumps"][0]["workers"][0]["name"] == ODD_NAME
    metrics = doctor("--prometheus", oddly_named).stdout
    check_metrics(metrics)
    assert 'worker="a\\"b\\\\c\\nd\ufffd[2J\ufffd\u202e\ufffd é{x}%s"' in metrics


def test_the_metrics_of_two_processes_count_their_messages(pair):
    first, second = pair
    for _ in range(4):
        exchange(first, second, 1)
    result = doctor("--prometheus", first, second)
    assert result.returncode == 0
    check_metrics(result.stdout)

    def total(name, actor, direction):
        sample = rf'^{name}{{.*pid="{actor}".*transport="sm",direction="{direction}".*}} (\d+)$'
        return sum(map(int, re.findall(sample, result.stdout, re.MULTILINE)))

    assert total("tagwire_messages_total", first, "sent") == 5
    assert total("tagwire_bytes_total", second, "received") == 40


def test_the_librarys_metrics_file_passes_promtool(start, tmp_path):
    actor = start(METRICS_FILE=tmp_path / "%p.prom")
    actor.add_worker()
    metrics = (tmp_path / f"{actor}.prom").read_text()
    check_metrics(metrics)
    assert metrics.count("\ntagwire_pending_operations{") == 2


@pytest.mark.parametrize("timing", ["y", "n"])
def test_each_arrow_of_the_timeline_leads_forward_to_its_arrival(start, tmp_path, timing):
    first, second = start(TRACE_TIMING=timing), start(TRACE_TIMING=timing)
    link(first, second)
    for tag in range(10):
        exchange(first, second, tag)
        exchange(second, first, 100 + tag)
    first.receive(0x77)
    doctor("--wait", 0, "--trace", tmp_path / "trace.json", first, second)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]

    def having(phase):
        return [event for event in events if event["ph"] == phase]

    slices = {(event["tid"], event["ts"]): event for event in having("X")}
    assert len(slices) == len(having("X"))
    starts, ends = ({e["id"]: slices[e["tid"], e["ts"]] for e in having(ph)} for ph in "sf")
    assert len(starts) == len(ends) == 22
    for number, send in starts.items():
        arrival = ends[number]
        assert send["name"].replace("send", "arrive") == arrival["name"]
        assert send["pid"] != arrival["pid"] and 0 <= send["ts"] < arrival["ts"]
    spans = [event["name"] for event in having("b")]
    assert "pending tag receive 0x77" in spans
    assert ("tag receive 0x9" in spans) == (timing == "y")
    assert len(having("e")) == len(spans)


def test_a_forgotten_trace_name_does_not_cost_a_dump(tmp_path):
    dumps = [shutil.copy(dump, tmp_path) for dump in KEPT_DUMPS]
    result = doctor("--trace", *dumps)
    assert result.returncode == 2 and "has not overwritten it" in result.stderr
    assert (tmp_path / KEPT_DUMPS[0].name).read_bytes() == KEPT_DUMPS[0].read_bytes()


def test_a_trace_that_cannot_be_written_leaves_the_verdict(tmp_path):
    result = doctor("--trace", tmp_path / "absent" / "trace", *KEPT_DUMPS)
    assert result.returncode == 2 and "cannot be written: No such file" in result.stderr
    assert "Nobody receives tag 0x2a" in result.stdout


def test_a_worker_that_was_held_when_it_was_dumped_is_the_cause(tmp_path):
    receiver = json.loads(KEPT_DUMPS[0].read_text())
    receiver["workers"] = [{"name": "held", "id": "0x1", "busy": True}]
    (tmp_path / "held").write_text(json.dumps(receiver))
    result = doctor(tmp_path / "held", KEPT_DUMPS[1])
    assert result.returncode == 1 and "held by a call or a callback" in result.stdout
    assert "first\n  * node1:27231 is held inside a library call or a callback" in result.stdout
