"""Judgements that turn on timing. The dumps are written here, so that no test has to race."""

import json

import pytest

from ucx_doctor import looks
from ucx_doctor.dump import Worker

from .support import LARGE, hangs

NOW = 1000.0
CONNECTION = "0x77"
BEAT = 0xBEA7


def message(event, tag, age, size=1):
    return {
        "event": event,
        "service": "tag",
        "connection": CONNECTION,
        "tag": hex(tag),
        "size": size,
        "time": NOW - age,
    }


def beats(*ages):
    return [message(event, BEAT, age) for age in ages for event in ("send", "arrive")]


def past_send(number, began, ended):
    common = {"kind": "tag send", "connection": CONNECTION, "tag": "0x1", "number": number}
    return [
        common | {"event": "start", "time": NOW - began},
        common | {"event": "end", "time": NOW - ended},
    ]


def send(age, step="unmatched", moved=0, number=100):
    return {
        "kind": "tag send",
        "connection": CONNECTION,
        "peer": "host:2",
        "tag": "0x1",
        "number": number,
        "size": LARGE,
        "moved": moved,
        "step": step,
        "age": age,
        "since": number,
    }


def posted(age):
    return {"kind": "tag receive", "tag": "0xc0", "mask": "0xffff", "step": "unmatched", "age": age}


def worker(events, operations=(), unmatched=(), peer="host:2"):
    endpoint = {"connection": CONNECTION, "peer": peer, "state": "open", "sent": len(events)}
    return {
        "id": "0x1",
        "endpoints": [endpoint],
        "operations": list(operations),
        "unmatched": list(unmatched),
        "events": sorted(events, key=lambda event: event["time"]),
    }


def seen_twice(before, after):
    return looks.compared(Worker(before, NOW - 2), Worker(after, NOW)).to_json()


@pytest.fixture
def is_hung(tmp_path):
    """Judges the workers of the processes host:1, host:2 and so on, with the default wait."""

    def judge(*workers):
        head = {"format": "tagwire-dump", "version": 1, "host": "host", "cause": "asked"}
        for pid, each in enumerate(workers, 1):
            dump = head | {"pid": pid, "time": NOW, "workers": [each]}
            (tmp_path / f"{pid}.json").write_text(json.dumps(dump))
        return bool(hangs(*sorted(tmp_path.iterdir()), wait=2))

    return judge


@pytest.mark.parametrize(
    ("ages", "is_hang"),
    [
        ((64, 34, 4), False),
        ((9, 4), False),
        ((110, 80, 50), True),  # the next is long overdue
        ((64, 20), True),  # one long gap is no rhythm
        ((4,), True),
    ],
)
def test_a_heartbeat_may_be_slower_than_the_wait(is_hung, ages, is_hang):
    idle = worker(beats(*ages), [posted(200)])
    assert is_hung(idle) == is_hung(seen_twice(idle, idle)) == is_hang


@pytest.mark.parametrize("heartbeat", [[], beats(1.5, 1, 0.5)])
@pytest.mark.parametrize(("age", "is_hang"), [(4, False), (11, True)])
def test_a_consumer_that_is_slower_than_the_wait_is_held_to_its_own_pace(
    is_hung, heartbeat, age, is_hang
):
    earlier = past_send(1, age + 10, age + 5) + past_send(2, age + 5, age)
    assert is_hung(worker(earlier + heartbeat, [send(age)])) == is_hang


def test_later_sends_that_end_at_once_are_no_headway(is_hung):
    overtaking = past_send(101, 1.5, 1.4) + past_send(102, 0.5, 0.4)
    assert is_hung(worker(overtaking + beats(0.5), [send(9)]))


def test_a_send_may_be_early_while_its_connection_carries_long_messages(is_hung):
    assert not is_hung(worker([message("send", 2, 0.5, LARGE)], [send(9)]))


@pytest.mark.parametrize(("moved", "is_hang"), [(2000, False), (1000, True)])
@pytest.mark.parametrize("behind", ["queued", "unmatched"])
def test_a_long_transfer_and_the_sends_behind_it_hang_only_if_it_stands(
    is_hung, moved, is_hang, behind
):
    sender = seen_twice(
        worker(beats(2.5), [send(7, "sending", 1000), send(6, behind, number=101)]),
        worker(beats(2.5, 0.5), [send(9, "sending", moved), send(8, behind, number=101)]),
    )
    receiver = worker(beats(0.5), peer="host:1")
    assert is_hung(sender, seen_twice(receiver, receiver)) == is_hang


@pytest.mark.parametrize(
    ("received", "unread", "is_hang"),
    [([], [1], True), ([7], [1], True), ([1], [1], False), ([1], [2, 3], False)],
)
def test_a_short_message_has_the_wrong_tag_unless_its_like_has_been_received(
    is_hung, received, unread, is_hang
):
    arrivals = [message("arrive", tag, 9, 8) for tag in received + unread]
    backlog = [{"connection": CONNECTION, "tag": hex(tag), "size": 8, "age": 9} for tag in unread]
    assert is_hung(worker(arrivals + beats(0.5), [posted(20)], backlog)) == is_hang
