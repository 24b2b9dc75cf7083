"""Starting a group, changing its members, and the ways in which it breaks."""

import concurrent.futures
import json
import math
import os
import pickle
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import pytest
from group_support import BOTH_TRANSPORTS, SIZE, STUCK, die, on_ranks, shared_id

import tagwire


def sum_of_ranks(group):
    group.all_reduce(total := numpy.array(group.rank + 1))
    return total


class StoreDouble:
    """For ranks that are threads."""

    def __init__(self):
        self.values = {}

    def set(self, key, value):
        self.values.setdefault(key, concurrent.futures.Future()).set_result(value)

    def get(self, key):
        return self.values.setdefault(key, concurrent.futures.Future()).result(STUCK)


@on_ranks()
def test_a_group_starts_through_a_function(group):
    def all_gather(own):
        group.all_gather(out := numpy.empty((SIZE, len(own)), "u1"), own)
        return list(out)

    with tagwire.Group.from_exchange(all_gather, group.rank, SIZE) as second:
        assert (second.rank, second.size, sum_of_ranks(second)) == (group.rank, SIZE, 6)
        assert second.hosts == [0] * SIZE


def test_a_group_starts_through_a_store():
    def run(rank):
        with tagwire.Group.from_exchange(store, rank, SIZE, timeout=STUCK) as group:
            return sum_of_ranks(group)

    store = StoreDouble()
    with concurrent.futures.ThreadPoolExecutor(SIZE) as pool:
        assert list(pool.map(run, range(SIZE))) == [6] * SIZE


def test_an_exchanges_exception_propagates():
    with pytest.raises(ZeroDivisionError):
        tagwire.Group.from_exchange(lambda own: 1 / 0, 0, 2)
    with pytest.raises(ValueError, match="a list of 2 ranks' bytes"):
        tagwire.Group.from_exchange(lambda own: [own], 0, 2)


@on_ranks()
def test_a_group_starts_from_the_environment(group):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = numpy.array(free.getsockname()[1])
    group.broadcast(port)
    variables = dict(RANK=group.rank, WORLD_SIZE=SIZE, MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, str(value))
        with tagwire.Group.from_env(timeout=STUCK / 2) as second:
            assert (second.rank, sum_of_ranks(second)) == (group.rank, 6)


@on_ranks(settings={"TLS": "tcp"})
def test_settings_reach_the_library(group):
    assert (group.hosts, sum_of_ranks(group)) == ([0, 1, 2], 6)


def test_a_bad_start_names_its_cause(capfd):
    zeros = bytes(len(tagwire.unique_id(timeout=0.01)))
    for text, start in (
        ("a unique id has", lambda: tagwire.Group(b"id", 0, 1)),
        ("id", lambda: tagwire.Group(zeros, 0, 1)),
        ("rank must be from 0 to 1", lambda: tagwire.Group(zeros, 2, 2)),
        ("timeout must be over 0", lambda: tagwire.Group(zeros, 0, 1, timeout=math.nan)),
        ("did you mean TLS", lambda: tagwire.Group(zeros, 0, 1, settings={"TSL": "sm"})),
        ("'20kk' for UCX_SEG_SIZE", lambda: tagwire.unique_id(settings={"SEG_SIZE": "20kk"})),
    ):
        with pytest.raises(ValueError, match=text):
            start()
    with pytest.raises(TimeoutError):
        tagwire.Group(tagwire.unique_id(), 0, 2, timeout=0.05)
    assert capfd.readouterr().err == ""


@on_ranks(BOTH_TRANSPORTS)
def test_teams_are_ordered_by_key_and_outlive_their_group(group):
    team = group.split(None if group.rank == 1 else 5, key=-group.rank)
    group.close()
    if group.rank == 1:
        assert team is None
    else:
        assert (team.former_ranks, team.rank) == ([2, 0], 1 - group.rank // 2)
        assert sum_of_ranks(team) == 3


@on_ranks(BOTH_TRANSPORTS)
def test_a_newcomer_joins(group):
    unique_id, pair = shared_id(group), group.split(0 if group.rank > 0 else None)
    if pair is None:
        larger = tagwire.Group.join(unique_id)
    else:
        larger = pair.grow(unique_id if pair.rank == 0 else None, 1)
        assert larger.former_ranks == [0, 1, None]
    assert (larger.rank, sum_of_ranks(larger)) == ((group.rank - 1) % SIZE, 6)


@on_ranks(BOTH_TRANSPORTS, victim=1)
def test_survivors_name_a_killed_rank_and_go_on(group):
    if group.rank == 1:
        die()
    with pytest.raises(tagwire.RankFailedError, match="rank 1") as caught:
        group.barrier()
    assert caught.value.ranks == [1]
    smaller = group.shrink()
    assert (smaller.former_ranks, sum_of_ranks(smaller)) == ([0, 2], 3)


@on_ranks()
def test_a_rank_can_be_excluded(group):
    if group.rank > 0:
        smaller = group.shrink(exclude=[0])
        assert (smaller.former_ranks, sum_of_ranks(smaller)) == ([1, 2], 3)


@on_ranks(BOTH_TRANSPORTS)
def test_a_mismatch_names_both_calls(group):
    with pytest.raises(tagwire.MismatchError) as caught:
        group.all_reduce(numpy.ones(4, "int32" if group.rank == 2 else "float32"))
    assert 2 in caught.value.ranks and all(t in str(caught.value) for t in ("int32", "float32"))


@on_ranks()
def test_a_time_out_names_the_missing_rank(group):
    team = group.split(0)
    team.set_timeout(0.1)
    if group.rank != 1:
        with pytest.raises(TimeoutError) as caught:
            team.barrier()
        assert (type(caught.value), caught.value.ranks) == (tagwire.TimedOutError, [1])
    group.barrier()


@on_ranks()
def test_a_broken_group_can_be_dumped(group):
    group.barrier()
    team = group.split(0)
    team.abort("out of data")
    with tempfile.TemporaryDirectory() as folder:
        team.dump(Path(folder, "%p.json"))
        (worker,) = json.loads(Path(folder, f"{os.getpid()}.json").read_text())["workers"]
        assert [each["fault"]["kind"] for each in worker["groups"] if "fault" in each] == [
            "aborted"
        ]
        with pytest.raises(OSError, match="cannot be written"):
            team.dump(Path(folder, "missing", "dump.json"))
    group.barrier()


@on_ranks()
def test_an_abort_reaches_every_rank(group):
    if group.rank == 2:
        group.abort("out of data")
    with pytest.raises(tagwire.AbortedError, match="out of data") as caught:
        group.barrier_async().wait()
    assert caught.value.ranks == [2]


@on_ranks(check_nan=True)
def test_a_nan_names_its_rank(group):
    with pytest.raises(tagwire.NaNError) as caught:
        group.all_reduce(numpy.array([1, math.nan if group.rank == 1 else 2], "float32"))
    assert caught.value.ranks == [1]


@pytest.mark.parametrize("kind", [tagwire.RankFailedError, tagwire.TimedOutError])
def test_errors_can_be_pickled(kind):
    error = pickle.loads(pickle.dumps(kind("late", [1, 2])))
    assert (type(error), str(error), error.ranks) == (kind, "late", [1, 2])


def test_the_example_survives_a_killed_rank():
    example = Path(__file__).parents[1] / "examples/groups.py"
    result = subprocess.run(
        [sys.executable, example], capture_output=True, text=True, timeout=STUCK
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == (
        "lost rank 0; ranks [1, 2, 3] go on\nweights after 200 steps: [2.0, -3.0]\n"
    )
