"""Processes that cannot be asked, and files as people really keep them."""

import json
import os
import socket
import subprocess
import sys

import pytest

from .support import KEPT_DUMPS, PREFIX, doctor, hangs, need, report, said

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")


def complaint(*arguments, **options):
    result = doctor(*arguments, **options)
    assert (result.returncode, result.stdout) == (2, "")
    assert "Traceback" not in result.stderr
    return result.stderr


def test_a_process_without_tagwire_and_one_that_is_gone():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as cat:
        assert f"process {cat.pid} does not use Tagwire" in complaint(cat.pid)
        cat.stdin.close()
        os.waitid(os.P_PID, cat.pid, os.WEXITED | os.WNOWAIT)
        assert f"process {cat.pid} is not running" in complaint(cat.pid)  # a zombie
    assert f"process {cat.pid} is not running" in complaint(cat.pid)


def test_one_bad_input_does_not_hide_the_others(pair, tmp_path):
    result = doctor(f"{pair[0]},{pair[1]}\n{pair[0]}", tmp_path / "absent")
    assert result.returncode == 2
    assert result.stdout.count("Process ") == 2
    assert "absent cannot be read: No such file" in result.stderr


def test_a_second_worker_that_nobody_needs_is_only_a_note(start):
    actor = start()
    actor.add_worker()
    [verdict] = report(actor)["verdicts"]
    assert (verdict["kind"], verdict["hang"]) == ("no_progress", False)
    assert verdict["summary"].startswith(f"A worker of {actor.name}")


def test_a_process_that_only_inherited_a_socket_is_not_taken_for_its_owner():
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(f"\0tagwire-doctor-{os.urandom(8).hex()}")
        listener.listen()
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[listener.fileno()]) as cat:
            assert f"only the socket of one in process {os.getpid()}" in complaint(cat.pid)


# In a process of its own, since earlier tests may have left this one a real worker.
WORKER_DOUBLE = r"""
import os, socket, sys
listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
listener.bind(f"\0tagwire-doctor-{os.urandom(8).hex()}")
listener.listen()
print(flush=True)
with listener.accept()[0] as line:
    if sys.argv[1]:
        socket.send_fds(line, [b"."], [os.open(sys.argv[1], os.O_RDONLY)])
sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("answer", "message"), [("", "hung up"), (os.devnull, "sent an answer that is empty")]
)
def test_a_worker_that_gives_no_dump_is_explained(answer, message):
    command = [sys.executable, "-c", WORKER_DOUBLE, answer]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as double:
        double.stdout.readline()
        try:
            assert message in complaint(double.pid)
        finally:
            double.kill()


def test_a_number_that_is_a_process_and_a_file_must_be_told_apart(start, tmp_path):
    actor = start()
    (tmp_path / str(actor)).write_bytes(KEPT_DUMPS[0].read_bytes())
    assert f"write '{actor},' for one, ./{actor} for the other" in complaint(actor, cwd=tmp_path)
    assert f"Process {actor.name}" in doctor(f"{actor},", cwd=tmp_path).stdout


def test_a_wait_must_be_seconds():
    assert "expected seconds up to 86400, not '5m'" in complaint("--wait=5m", *KEPT_DUMPS)


def test_another_network_namespace_is_named(start):
    unshare = [need("unshare"), "--net"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make a network namespace")
    actor = start()
    command = [*unshare, sys.executable, "-c", "from ucx_doctor.cli import main; exit(main())"]
    assert f"another network namespace; ask from there: nsenter -t {actor}" in complaint(
        actor, command=command
    )


@needs_root
def test_another_user_is_told_so(start):
    # The interpreter may be where that user cannot read, so all is loaded first.
    script = f"""if True:
        import os, ucx_doctor.cli as cli
        cli._parser().format_help()
        os.setuid({NOBODY})
        exit(cli.main())"""
    actor = start()
    assert "belongs to another user (uid 0)" in complaint(
        actor, command=[sys.executable, "-c", script]
    )


@needs_root
@pytest.mark.parametrize(("user", "descriptors"), [(0, 1), (NOBODY, 0)])
def test_a_worker_hangs_up_on_another_user(start, user, descriptors):
    script = """if True:
        import os, socket, sys, ucx_doctor.procfs
        [name] = ucx_doctor.procfs.worker_sockets(int(sys.argv[1]))
        os.setuid(int(sys.argv[2]))
        line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        line.connect(name)
        print(len(socket.recv_fds(line, 1, 1)[1]))"""
    result = doctor(start(), user, command=[sys.executable, "-c", f"import array\n{script}"])
    assert (result.stdout, result.stderr) == (f"{descriptors}\n", "")


def test_the_kept_dumps_of_version_1_are_read():
    """Never rewrite those files: they stand for what users have kept."""
    [verdict] = hangs(*KEPT_DUMPS, wait=2)
    assert verdict["kind"] == "unreceived_send"
    assert "tag 0x2a (1,048,576 bytes)" in said(verdict)
    assert "posted there is for tag 0x2b" in said(verdict)


def test_dumps_from_different_moments_prove_no_hang(tmp_path):
    receiver, sender = (json.loads(dump.read_text()) for dump in KEPT_DUMPS)
    receiver["time"] -= 60
    receiver["workers"][0] |= {"unmatched": [], "unmatched_count": 0, "operations": []}
    (tmp_path / "earlier").write_text(json.dumps(receiver))
    (tmp_path / "later").write_text(json.dumps(sender))
    verdicts = report(tmp_path / "earlier", tmp_path / "later")["verdicts"]
    assert [(each["kind"], each["hang"]) for each in verdicts] == [
        ("unreceived_send", False),
        ("dumps_apart", False),
    ]


def test_make_install_gives_the_same_tool():
    installed = doctor(*KEPT_DUMPS, command=[need(PREFIX / "bin/ucx_doctor")], cwd="/")
    assert (installed.returncode, installed.stdout) == (1, doctor(*KEPT_DUMPS).stdout)


def test_a_dump_saved_by_an_editor_or_a_later_release_reads_the_same(tmp_path):
    dump = json.loads(KEPT_DUMPS[0].read_text())
    dump["workers"][0]["added later"] = [1]
    text = json.dumps(dump, indent=2, sort_keys=True)
    (tmp_path / "4194305").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert doctor("4194305", cwd=tmp_path).stdout == doctor(KEPT_DUMPS[0]).stdout != ""


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda dump: b"", "is empty"),
        (lambda dump: b"\x7fELF\xff" + dump, "is not a Tagwire dump"),
        (lambda dump: b'{"traceEvents": []}', "is not a Tagwire dump"),
        (lambda dump: b'{"a": ' + b"[" * 100_000, "is not a Tagwire dump"),
        (lambda dump: dump.decode().encode("utf-16"), "JSON in UTF-8"),
        (lambda dump: dump[: len(dump) // 2], "is cut short"),
        (lambda dump: dump.replace(b'"version": 1', b'"version": 2'), "has version 2"),
        (lambda dump: dump.replace(b'"peer"', b'"other"'), '"peer" is missing'),
        (lambda dump: dump.replace(b'"pid": ', b'"pid": "", "x": '), '"pid" has the wrong type'),
        (lambda dump: dump.replace(b'"workers": [', b'"workers": [1, '), 'item of "workers"'),
        (lambda dump: dump.replace(b"tagwire_bytes", b"two words"), "cannot name a metric"),
        (lambda dump: dump.replace(b'"age": ', b'"age": NaN, "x": '), '"age" is not a number'),
    ],
)
def test_a_file_that_is_of_no_use_is_explained(tmp_path, spoil, message):
    (tmp_path / "file").write_bytes(spoil(KEPT_DUMPS[0].read_bytes()))
    assert message in complaint(tmp_path / "file")


def test_an_endless_file_is_refused():
    assert "is not a Tagwire dump" in complaint("/dev/zero")
