"""Compares two dumps of a live worker, and writes what has changed into the second.

The changes become members of the dump, so that a saved report is judged as the live job was.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator

from ucx_doctor.dump import Worker
from ucx_doctor.members import Json

QUEUES = ("operations", "unmatched", "unfetched", "unaccepted")


def _identity(item: Json) -> tuple[object, ...]:
    return tuple(map(item.get, ("kind", "connection", "tag", "id", "size", "since")))


def _state(operation: Json) -> tuple[object, ...]:
    return _identity(operation), operation["step"], operation.get("moved")


def _gone(before: list[Json], after: list[Json]) -> Iterator[Json]:
    left = collections.Counter(map(_identity, after))
    for item in before:
        left[_identity(item)] -= 1
        if left[_identity(item)] < 0:
            yield item


def _ended(before: Worker, after: Worker) -> Iterator[Json]:
    for queue in QUEUES:
        for item in _gone(before.source.get(queue, []), after.source.get(queue, [])):
            kind = item.get("kind", "")
            if not (kind.endswith("receive") and item["step"] == "unmatched"):
                yield {
                    "connection": item.get("connection"),
                    "is_outgoing": queue == "operations" and not kind.endswith("receive"),
                    "sender_waited": item.get("sender_waits", True),
                    "waited": item["age"],
                    "age": item["age"] + after.time - before.time,
                }


def _counts(worker: Worker) -> object:
    return (
        sum(endpoint.sent + endpoint.received for endpoint in worker.endpoints),
        sum(endpoint.unread for endpoint in worker.endpoints),
        sum(operation.moved for operation in worker.operations),
        [
            [sample.value for sample in metric.samples]
            for metric in worker.metrics
            if metric.type == "counter"
        ],
    )


def _calls(worker: Worker) -> object:
    return [(group.id, group.calls) for group in worker.groups]


def _transfers(worker: Worker) -> set[tuple[object, ...]]:
    return {_state(item) for item in worker.source.get("operations", []) if item.get("moved")}


def compared(before: Worker, after: Worker) -> Worker:
    if after.serves_groups:
        signs = {
            "moving": _calls(before) != _calls(after),
            "transferring": bool(_transfers(after) - _transfers(before)),
        }
        return Worker(after.source | signs, after.time)
    states = set(map(_state, before.source.get("operations", [])))
    unread = {each.connection: each.unread for each in before.endpoints}
    ended = list(_ended(before, after))
    changes = {
        "moving": bool(ended) or _counts(before) != _counts(after),
        "ended": ended,
        "operations": [
            item | {"moving": _state(item) not in states}
            for item in after.source.get("operations", [])
        ],
        "endpoints": [
            item | {"being_read": each.unread < unread.get(each.connection, 0)}
            for item, each in zip(after.source.get("endpoints", []), after.endpoints)
        ],
    }
    return Worker(after.source | changes, after.time)
