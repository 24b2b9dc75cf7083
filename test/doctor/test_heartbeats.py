"""Traffic beside a wait neither hides a hang nor makes one, between real processes."""

import json

import pytest

from .actor import link
from .support import LARGE, hangs, report, said

WAIT = 0.5
BEAT = 0xBEA7
BACKLOG = 2000  # enough to outlast any test, at one message in 50 ms


def beat(first, second):
    first.chat(second, BEAT)
    second.chat(first, BEAT)


def kinds(verdicts):
    return [verdict["kind"] for verdict in verdicts]


def aged(*actors):
    """Returns once what is pending now is old enough to be judged: the doctor takes that long."""
    report(*actors, wait=WAIT)
    return actors


@pytest.mark.parametrize("transport", ["sm", "tcp"])
def test_peers_that_both_send_first_are_a_cycle(start, inputs, transport):
    first, second = start(TLS=transport), start(TLS=transport)
    link(first, second)
    first.send(second, 1, LARGE)
    second.send(first, 1, LARGE)
    beat(first, second)
    assert kinds(hangs(*inputs(*aged(first, second)), wait=WAIT)) == ["cycle"]


@pytest.mark.parametrize("size", [8, LARGE])
def test_a_wrong_tag_is_a_hang(pair, size, tmp_path):
    sender, receiver = pair
    receiver.receive(0x2B)
    sender.send(receiver, 0x2A, size)
    beat(sender, receiver)
    saved = report(*aged(sender, receiver), wait=WAIT)
    (tmp_path / "saved").write_text(json.dumps(saved))
    [verdict] = hangs(tmp_path / "saved", wait=WAIT)
    assert verdict in saved["verdicts"]
    assert "Nobody receives tag 0x2a" in said(verdict)
    assert "posted there is for tag 0x2b" in said(verdict)


def test_either_end_alone_shows_a_send_that_nobody_receives(start):
    sender, receiver = start(TRACE_BUFFER_SIZE="0"), start(TRACE_BUFFER_SIZE="0")
    link(sender, receiver)
    sender.send(receiver, 1, LARGE)
    beat(sender, receiver)
    for actor in aged(sender, receiver):
        assert kinds(hangs(actor, wait=WAIT)) == ["unreceived_send"]


def test_a_stream_that_nobody_reads_is_a_hang(start):
    sender, receiver = start(), start(MAX_UNEXPECTED="64k")
    link(sender, receiver)
    sender.stream(receiver, 32 << 10, 64)
    receiver.await_spent_budget()
    beat(sender, receiver)
    assert kinds(hangs(*aged(sender, receiver), wait=WAIT)) == ["budget_spent"]


def test_peers_that_idle_in_receives_get_only_a_note(pair):
    first, second = pair
    first.receive(0xC0)
    second.receive(0xC1)
    beat(first, second)
    [verdict] = report(*aged(first, second), wait=WAIT)["verdicts"]
    assert (verdict["kind"], verdict["hang"]) == ("cycle", False)


@pytest.mark.parametrize("size", [8, 16 << 10])
@pytest.mark.parametrize("order", [list, reversed])
def test_a_slow_consumer_is_no_hang(pair, size, order):
    producer, consumer = pair
    tags = range(1, BACKLOG + 1)
    consumer.receive(0xC0C0)
    producer.send_many(consumer, tags, size)
    consumer.await_message(BACKLOG)
    consumer.consume(list(order(tags)), size, 0.05)
    beat(producer, consumer)
    [verdict] = report(*aged(producer, consumer), wait=WAIT)["verdicts"]
    assert (verdict["kind"], verdict["hang"]) == ("unreceived_send", False)
    assert "may only be slow" in said(verdict)


def test_a_client_that_waits_its_turn_behind_another_is_no_hang(start):
    server, served, waiting = start(), start(), start()
    link(served, server)
    link(waiting, server)
    served.send_many(server, [1] * BACKLOG, 16 << 10)
    served.send(server, 2)
    server.await_message(2)
    waiting.send(server, 3, LARGE)
    server.consume([1] * BACKLOG, 16 << 10, 0.05)
    beat(waiting, server)
    verdicts = report(*aged(waiting, server), wait=WAIT)["verdicts"]
    assert any("Nobody receives tag 0x3" in said(each) for each in verdicts)
    assert not any(each["hang"] for each in verdicts)
