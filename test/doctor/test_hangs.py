"""Each kind of hang, staged between real processes, and then judged live and from dumps."""

import json

import pytest

from .actor import exchange, link
from .support import LARGE, doctor, eventually, hangs, report, said


@pytest.mark.parametrize("size", [8, LARGE])
def test_a_wrong_tag_is_named_with_the_nearest_posted_one(pair, inputs, size):
    sender, receiver = pair
    for tag in (0x12A, 0x29, 0x2E):
        receiver.receive(tag)
    sender.send(receiver, 0x2A, size)
    sender.receive(0x99)  # the reply, which makes this look like a cycle
    receiver.await_message(0x2A)
    verdict, *others = hangs(*inputs(sender, receiver))
    assert verdict["kind"] == "unreceived_send"
    assert verdict["processes"] == [receiver.name, sender.name]
    assert f"Nobody receives tag 0x2a ({size:,} bytes)" in verdict["summary"]
    assert "nearest receive posted there is for tag 0x29" in said(verdict)
    assert "cycle" not in [other["kind"] for other in others]


def test_the_nearest_tag_ignores_the_bits_that_a_mask_leaves_out(pair):
    sender, receiver = pair
    receiver.receive(0xABCD0003)
    receiver.receive(0x00000002, 0xFFFF)
    sender.send(receiver, 0xABCD0000, LARGE)
    receiver.await_message(0xABCD0000)
    assert "for tag 0x2 under mask 0xffff" in said(hangs(sender, receiver)[0])


def test_a_receiver_that_was_not_asked_is_not_blamed(pair, inputs):
    sender, receiver = pair
    sender.send(receiver, 5, LARGE)
    receiver.await_message(5)
    [verdict] = hangs(*inputs(sender))
    assert verdict["kind"] == "unreceived_send"
    assert f":{receiver.pid} is not among the dumps" in said(verdict)
    assert "Nobody" not in said(verdict)


def test_a_receive_that_nobody_sends_to_comes_before_the_wait_that_it_causes(start, inputs):
    idle, middle, last = start(), start(), start()
    link(idle, middle)
    link(middle, last)
    exchange(idle, middle, 1)
    middle.receive(1)
    last.receive(2)
    cause, effect = hangs(*inputs(last, middle, idle))
    assert (cause["kind"], cause["processes"]) == ("unsent_receive", [idle.name, middle.name])
    assert "which sent the earlier ones" in cause["summary"]
    assert (effect["kind"], effect["processes"]) == ("unsent_receive", [middle.name, last.name])
    assert f"In turn, {middle.name} has waited" in said(effect)


@pytest.fixture
def ring(start):
    """Three actors, each with the next."""
    actors = [start() for _ in range(3)]
    neighbours = list(zip(actors, actors[1:] + actors[:1], strict=True))
    for actor, following in neighbours:
        link(actor, following)
    return neighbours


def test_sends_that_wait_for_each_other_are_one_cycle(ring, inputs):
    for actor, following in ring:
        actor.send(following, 7, LARGE)
        following.await_message(7)
    [verdict] = hangs(*inputs(*dict(ring)))
    assert verdict["kind"] == "cycle"
    names = verdict["processes"]
    assert set(zip(names, names[1:] + names[:1], strict=True)) == {
        (actor.name, following.name) for actor, following in ring
    }


def test_receives_are_a_cycle_where_earlier_arrivals_name_their_senders(ring, inputs):
    for actor, following in ring:
        exchange(actor, following, 7)
        following.receive(7)
    [verdict] = hangs(*inputs(*dict(ring)))
    assert (verdict["kind"], len(verdict["processes"])) == ("cycle", 3)


def test_receives_from_unknown_senders_are_not_called_a_cycle(ring):
    for actor, _ in ring:
        actor.receive(7)
    assert [verdict["kind"] for verdict in hangs(*dict(ring))] == ["unsent_receive"] * 3


def test_receives_from_the_only_peer_are_a_cycle_without_the_recorder(start, inputs):
    first, second = start(TRACE_BUFFER_SIZE="0"), start(TRACE_BUFFER_SIZE="0", TLS="tcp")
    link(first, second)
    first.receive(1)
    second.receive(2)
    [verdict] = hangs(*inputs(first, second))
    assert verdict["kind"] == "cycle"
    assert said(verdict).count("its only peer") == 2


def test_a_process_that_does_not_call_progress_is_the_cause(pair):
    sender, receiver = pair
    receiver.receive(3, 2**64 - 1, LARGE)
    receiver.set_progress(False)
    sender.send(receiver, 3, LARGE)
    [verdict] = hangs(sender, receiver)
    assert (verdict["kind"], verdict["processes"]) == ("no_progress", [receiver.name, sender.name])
    assert "is not calling progress" in verdict["summary"]
    assert "blocked outside the library" in said(verdict)


def test_a_stopped_process_is_called_stopped_even_in_a_saved_report(pair, tmp_path):
    waiter, stopped = pair
    waiter.receive(3)
    stopped.stop()
    (tmp_path / "saved").write_text(json.dumps(report(stopped)))
    for source in (stopped, tmp_path / "saved"):
        [verdict] = hangs(waiter, source)
        assert verdict["kind"] == "no_progress"
        assert verdict["processes"] == [stopped.name, waiter.name]
        assert "stopped by a signal" in said(verdict)


def test_a_peer_behind_a_listener_is_found_by_its_connection_or_else_suspected(start):
    client, server = start(), start()
    client.dial(server, server.listen())
    client.send(server, 5, LARGE)
    server.await_message(5)
    [verdict] = hangs(client, server)
    assert verdict["processes"] == [server.name, client.name]
    server.stop()
    verdict = hangs(client, server)[0]
    assert verdict["kind"] == "no_progress"
    assert f"Perhaps for it: {client.name} has waited" in said(verdict)


def test_the_watchdog_dumps_a_process_that_does_not_call_progress(start, tmp_path):
    sender = start()
    receiver = start(HEARTBEAT_TIMEOUT="500ms", DUMP_FILE=tmp_path / "hung.json")
    link(sender, receiver)
    (tmp_path / "hung.json").unlink(missing_ok=True)  # a crowded host may have starved it
    receiver.receive(3)
    receiver.set_progress(False)
    sender.send(receiver, 3, LARGE)
    eventually((tmp_path / "hung.json").exists)
    verdicts = hangs(sender, tmp_path / "hung.json", wait=0.2)
    assert [verdict["kind"] for verdict in verdicts] == ["no_progress", "watchdog"]
    assert verdicts[0]["processes"] == [receiver.name, sender.name]


def test_the_watchdogs_shorter_timeout_overrules_the_default_wait(start, tmp_path):
    dump = tmp_path / "hung.json"
    sender, receiver = start(OP_TIMEOUT="300ms", DUMP_FILE=dump), start()
    link(sender, receiver)
    sender.send(receiver, 0x2A, LARGE)
    eventually(lambda: dump.exists() and "tag 0x2a" in json.loads(dump.read_text())["cause"])
    result = doctor(dump)
    assert result.returncode == 1
    assert "to send tag 0x2a (1,048,576 bytes)" in result.stdout
    assert f"The watchdog of {sender.name} reported" in result.stdout


@pytest.mark.parametrize("transport", ["sm", "tcp"])
def test_a_dead_peer_is_the_cause_of_a_receive_that_stays_posted(start, inputs, transport):
    survivor, victim = start(TLS=transport), start(TLS=transport)
    link(survivor, victim)
    survivor.receive(1)
    victim.kill()
    survivor.await_loss(victim)
    [verdict] = hangs(*inputs(survivor))
    assert verdict["kind"] == "dead_peer"
    assert verdict["processes"][0].endswith(f":{victim.pid}")
    assert "to receive tag 0x1" in said(verdict)


def test_a_peer_that_answers_is_not_called_dead(pair):
    sender, closer = pair
    sender.send(closer, 1, LARGE)
    closer.await_message(1)
    closer.hang_up(sender)
    sender.await_loss(closer)
    eventually(lambda: not hangs(sender, closer))  # the envelope stays, but its send has ended
    verdict = report(sender, closer)["verdicts"][0]
    assert (verdict["kind"], verdict["processes"][0]) == ("lost_connection", closer.name)
    assert f"{LARGE:,}  gone" in doctor(closer).stdout


def test_a_peer_that_left_in_good_order_is_not_called_dead(pair):
    waiter, leaver = pair
    waiter.receive(1)
    leaver.close()
    waiter.await_loss(leaver)
    [verdict] = hangs(waiter)
    assert verdict["kind"] == "unsent_receive"
    assert "may have exited or closed its end" in said(verdict)


def test_a_spent_budget_is_named_at_the_receiver(start, inputs):
    sender, receiver = start(), start(MAX_UNEXPECTED="64k")
    link(sender, receiver)
    sender.stream(receiver, 32 << 10, 64)
    receiver.await_spent_budget()
    exchange(receiver, sender, 1)  # behind the last credit
    exchange(sender, receiver, 1)  # behind what that let through
    [verdict] = hangs(*inputs(sender, receiver))
    assert (verdict["kind"], verdict["processes"]) == ("budget_spent", [receiver.name, sender.name])
    assert "UCX_MAX_UNEXPECTED" in said(verdict)
    assert "UCX_MAX_UNEXPECTED, or has stalled" in said(hangs(*inputs(sender))[0])


def test_a_spent_budget_explains_a_short_send_that_waits(start):
    sender, receiver = start(), start(MAX_UNEXPECTED="64k")
    link(sender, receiver)
    for tag in range(100):
        sender.send(receiver, tag, 4096)
    receiver.await_message(99)
    assert [each["kind"] for each in hangs(sender, receiver)] == ["budget_spent", "unreceived_send"]


def test_tcp_within_a_host_is_noted_as_a_slow_path(start, inputs):
    first, second = start(), start(TLS="tcp")
    link(first, second)
    verdicts = report(*inputs(first, second))["verdicts"]
    assert [(each["kind"], each["hang"]) for each in verdicts] == [("slow_path", False)] * 2
    assert verdicts[0]["processes"] == [first.name, second.name]
    assert "It uses tcp" in said(verdicts[0]) and "UCX_TLS" in said(verdicts[0])


def test_a_busy_job_with_old_waits_and_a_silent_bystander_is_no_hang(pair, start):
    first, second = pair
    bystander = start()
    bystander.set_progress(False)
    first.receive(0xC0)
    second.receive(0xC0)
    first.chat(second, 1)
    second.chat(first, 1)
    result = doctor("--wait", 0.5, first, second, bystander)
    assert result.returncode == 0
    assert f"Notes\n  * {bystander.name} is not calling progress" in result.stdout
    assert "No hang found: messages are moving." in result.stdout


def test_a_young_wait_is_no_hang(pair, tmp_path):
    first, _ = pair
    first.receive(1)
    first.dump(tmp_path / "dump")
    result = doctor("--wait", 100, tmp_path / "dump")
    assert result.returncode == 0
    assert "Waits under 100.0 s are not judged" in result.stdout


def test_an_idle_job_has_no_verdict(pair, inputs):
    assert report(*inputs(*pair), wait=2)["verdicts"] == []
