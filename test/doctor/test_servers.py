"""The verdict names what a server in C has left undone."""

import os
import subprocess

import pytest

from .support import LARGE, build, doctor, eventually, hangs, report, said

BEAT = 0xBEA7
REPLY = 5


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build("server.c", tmp_path_factory)


@pytest.fixture(params=["sm", "tcp"])
def connect(request, program, start):
    """Gives a client, and the id of its server, which neglects that duty."""
    servers = []

    def start_both(duty):
        settings = {"UCX_NET_DEVICES": "lo", "UCX_TLS": request.param, "UCX_LOG_LEVEL": "error"}
        servers.append(subprocess.Popen([program, duty], env=settings, stdout=subprocess.PIPE))
        client = start(TLS=request.param)
        client.dial(servers[-1].pid, int(servers[-1].stdout.readline()))
        return client, servers[-1].pid

    yield start_both
    for server in servers:
        server.kill()
        server.communicate()


def await_hangs(kind, *inputs, wait=0):
    def look():
        found = hangs(*inputs, wait=wait)
        return found if found and found[0]["kind"] == kind else None

    return eventually(look)


def name_of(pid):
    return f"{os.uname().nodename}:{pid}"


@pytest.mark.parametrize(
    ("duty", "kind", "words", "table"),
    [
        ("accept", "unaccepted_connection", "has not accepted", "Connections not accepted"),
        ("fetch", "unfetched_message", "(id 0, 1,048,576 bytes)", "Active messages kept"),
        ("handler", "missing_handler", "no handler for id 0", "Active messages dropped"),
    ],
)
def test_the_cause_is_the_only_verdict_and_the_server_alone_shows_it(
    connect, duty, kind, words, table
):
    client, server = connect(duty)
    client.am_send(server, LARGE)
    client.receive(REPLY)
    await_hangs(kind, server)
    [verdict] = eventually(lambda: (found := hangs(client, server))[1:] == [] and found)
    assert (verdict["kind"], verdict["processes"]) == (kind, [name_of(server), client.name])
    assert words in verdict["summary"]
    assert f"{client.name} has waited" in said(verdict)
    assert table in doctor("--wait=0", server).stdout


@pytest.mark.parametrize(
    ("duty", "words"), [("accept", "has not accepted"), ("fetch", "has not fetched")]
)
def test_the_client_alone_suggests_the_cause(connect, duty, words):
    client, server = connect(duty)
    client.am_send(server, LARGE)
    assert eventually(lambda: [each for each in hangs(client) if words in said(each)])


@pytest.mark.parametrize(
    ("duty", "kind"), [("fetch", "unfetched_message"), ("handler", "missing_handler")]
)
def test_a_heartbeat_does_not_hide_the_cause(connect, duty, kind):
    client, server = connect(duty)
    client.finish(client.send(server, BEAT))
    client.chat(server, BEAT)
    client.request(server, LARGE, REPLY)
    assert await_hangs(kind, client, server, wait=0.5)[0]["processes"][0] == name_of(server)


@pytest.mark.parametrize(
    ("duty", "kind"), [("fetch", "unfetched_message"), ("handler", "missing_handler")]
)
def test_a_short_message_that_holds_nobody_up_is_only_a_note(connect, duty, kind):
    client, server = connect(duty)
    client.finish(client.am_send(server, 8))
    client.finish(client.send(server, BEAT))
    client.finish(client.receive(BEAT))
    verdicts = report(client, server)["verdicts"]
    assert [each["hang"] for each in verdicts if each["kind"] == kind] == [False]


def test_a_client_that_has_given_up_is_not_held_up(connect):
    client, server = connect("accept")
    await_hangs("unaccepted_connection", client, server)
    client.hang_up(server)
    eventually(lambda: not hangs(client, server))
    assert "The client has given up." in said(report(client, server)["verdicts"][0])
