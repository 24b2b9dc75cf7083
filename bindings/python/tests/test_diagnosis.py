import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import ucxx
from conftest import make_pair
from ucxx import _tags

DOCTOR = Path(sys.executable).with_name("ucx_doctor")
LARGE = 1 << 20  # a send of this size waits for its receive


def total(name, **labels):
    samples = ucxx.get_stats()[name]["samples"]
    return sum(each["value"] for each in samples if labels.items() <= each["labels"].items())


async def test_stats_count_messages_and_bytes(pair):
    first, second = await pair()
    transport = ucxx.get_config()["TLS"]
    names = ("tagwire_messages_total", "tagwire_bytes_total")
    before = [total(name, transport=transport, direction="sent") for name in names]
    for _ in range(3):
        await first.send(bytes(100))
    await second.recv(bytearray(100))
    after = [total(name, transport=transport, direction="sent") for name in names]
    assert after == [before[0] + 3, before[1] + 300]
    assert ucxx.get_stats()["tagwire_bytes_total"]["type"] == "counter"


async def test_a_dump_has_what_is_pending_and_no_payload(pair, tmp_path):
    first, second = await pair()
    await first.send(b"a secret", tag=0x2A, force_tag=True)
    await first.send(b"x")
    await second.recv(bytearray(1))
    ucxx.dump(tmp_path / "%p.json")
    text = (tmp_path / f"{os.getpid()}.json").read_text()
    [worker] = json.loads(text)["workers"]
    assert [(each["tag"], each["size"]) for each in worker["unmatched"]] == [("0x2a", 8)]
    assert "secret" not in text


def test_a_dump_goes_to_the_configured_file_or_raises_the_reason(tmp_path):
    ucxx.init({"DUMP_FILE": tmp_path / "default"})
    ucxx.dump()
    assert json.loads((tmp_path / "default").read_text())["pid"] == os.getpid()
    with pytest.raises(ucxx.exceptions.UCXError, match="No such file"):
        ucxx.dump(tmp_path / "absent" / "dump")
    with pytest.raises(ValueError, match="NUL"):
        ucxx.dump(f"{tmp_path}/default\0ignored")


@pytest.mark.parametrize("mode", ["blocking", "thread"])
async def test_a_sleeping_program_answers_the_doctor(mode):
    ucxx.init(progress_mode=mode)
    receive = asyncio.create_task(ucxx.recv(bytearray(1), tag=0x2B))
    await asyncio.sleep(0)
    doctor = await asyncio.create_subprocess_exec(
        DOCTOR, "--wait=0", str(os.getpid()), stdout=asyncio.subprocess.PIPE
    )
    assert b"to receive tag 43 (forced, 0x2b)" in (await doctor.communicate())[0]
    receive.cancel()


async def test_a_held_up_loop_is_blamed_although_its_transfers_go_on(client):
    process, ep = await client("await ep.recv(bytearray())\nawait ep.send(b'')\ninput()")
    await ep.send(b"")
    await ep.recv(bytearray())
    request = asyncio.create_task(ep.send(bytes(LARGE)))
    pids = map(str, (os.getpid(), process.pid))
    doctor = await asyncio.create_subprocess_exec(DOCTOR, *pids, stdout=asyncio.subprocess.PIPE)
    text = (await doctor.communicate())[0].decode()
    assert re.search(f":{process.pid} had not called progress", text) and doctor.returncode == 1
    assert f":{os.getpid()} had not" not in text
    request.cancel()


async def test_an_active_message_that_nobody_fetches_is_a_hang_beside_a_heartbeat(client):
    process, ep = await client(
        """
        await ep.am_send(bytes(80_000))
        while True:
            await ep.send(b"", "beat")
            await asyncio.sleep(0.2)
        """
    )

    async def listen():
        while True:
            await ep.recv(bytearray(), "beat")

    listening = asyncio.create_task(listen())
    pids = map(str, (os.getpid(), process.pid))
    doctor = await asyncio.create_subprocess_exec(DOCTOR, *pids, stdout=asyncio.subprocess.PIPE)
    text = (await doctor.communicate())[0].decode()
    assert "has not fetched or released an active message" in text and doctor.returncode == 1
    listening.cancel()


def doctor(*arguments):
    command = [DOCTOR, "--wait=0", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stderr == ""
    return result.stdout


def diagnosis(folder):
    ucxx.dump(folder / "dump")
    return doctor(folder / "dump")


async def started(operation):
    task = asyncio.ensure_future(operation)
    await asyncio.sleep(0)
    return task


async def settle(sender, receiver):
    """Returns once all that has been sent has arrived."""
    await sender.send(b"", tag=999)
    await receiver.recv(bytearray(), tag=999)


@pytest.mark.parametrize(
    ("tag", "force", "cell"),
    [
        (1, False, "1"),
        (-5, False, "-5"),
        (1 << 70, False, str(1 << 70)),
        ("beat", False, "'beat'"),
        ("größe", False, "'größe'"),
        ((224, 3), False, "(224, 3)"),
        (None, False, "default"),
        (7, True, "7 (forced)"),
        (-5, True, "-5 (forced)"),
        (_tags.private(1), True, f"{_tags.private(1)} (forced)"),
        ("beat", True, "'beat' (forced)"),
    ],
)
async def test_the_doctor_shows_a_tag_as_it_was_written(tmp_path, tag, force, cell):
    first, second = await make_pair()
    receive = await started(second.recv(bytearray(1), tag, force))
    assert re.search(f"tag receive .*  {re.escape(cell)}  ", diagnosis(tmp_path))
    await first.send(b"x", tag, force)
    await receive
    send = await started(first.send(bytes(LARGE), tag, force))
    await settle(first, second)
    text = diagnosis(tmp_path)
    assert re.search(f"tag send .*  {re.escape(cell)}  ", text)
    assert re.search(f"  {re.escape(cell)} +1,048,576  waits", text)
    assert f"Nobody receives {'the default tag' if tag is None else f'tag {cell}'} (" in text
    send.cancel()


async def test_the_nearest_tag_is_the_one_that_reads_alike(tmp_path):
    first, second = await make_pair()
    receives = [await started(second.recv(bytearray(1), tag)) for tag in ("stop", "request", 3)]
    await first.send(b"x", "reqest")
    await settle(first, second)
    assert re.search(r"posted there is for tag 'request', [^;]* old\.\n", diagnosis(tmp_path))
    for receive in receives:
        receive.cancel()


async def test_a_receive_on_another_endpoint_is_said_to_be_so(tmp_path):
    (first, second), (_third, fourth) = await make_pair(), await make_pair()
    receive = await started(fourth.recv(bytearray(1), "job"))
    await first.send(b"x", "job")
    await settle(first, second)
    assert re.search("for tag 'job', .* but on another endpoint", diagnosis(tmp_path))
    receive.cancel()


@pytest.mark.parametrize(
    ("tag", "phrase"), [("model", "tag 'model'"), (4, "tag 4"), (None, "the default tag")]
)
async def test_frames_are_shown_with_their_messages_tag(tmp_path, tag, phrase):
    first, second = await make_pair()
    send = await started(first.send_obj(bytes(LARGE), tag))
    await settle(first, second)
    assert f"Nobody receives the frames of a message with {phrase} (" in diagnosis(tmp_path)
    await second.recv_obj(tag)
    await send


async def test_names_in_use_outlast_any_number_of_others(tmp_path):
    first, second = await make_pair()
    receive = await started(second.recv(bytearray(1), "posted"))
    await first.send(b"x", "unread")
    await settle(first, second)
    for number in range(30_000):
        _tags.private(("job", number))
        _tags.private("repeated")
    await first.send(b"x", "repeated")
    await settle(first, second)
    text = diagnosis(tmp_path)
    assert all(f"  '{name}'  " in text for name in ("posted", "unread", "repeated"))
    assert len(json.loads((tmp_path / "dump").read_text())["workers"][0]["tag_names"]) == 4096
    receive.cancel()


async def test_a_repeated_tag_and_its_frames_are_named_only_once(tmp_path):
    first, second = await make_pair()
    for _ in range(5):
        await asyncio.gather(first.send_obj(bytes(LARGE), "model"), second.recv_obj("model"))
    ucxx.dump(tmp_path / "dump")
    names = json.loads((tmp_path / "dump").read_text())["workers"][0]["tag_names"]
    frames = f"{_tags.private('model'):x} 'model'"
    assert [each["tag_name"] for each in names] == [frames, "'model'", "ucxx"]


async def test_a_tag_is_named_again_after_a_reset(tmp_path):
    for _ in range(2):
        ucxx.core._shut_down()
        receive = await started(ucxx.recv(bytearray(1), "again"))
        assert "to receive tag 'again' (forced)" in diagnosis(tmp_path)
        receive.cancel()
        await asyncio.wait([receive])


SENDER = """
    import asyncio, sys, ucxx
    from ucxx import _tags

    async def main():
        endpoint = await ucxx.create_endpoint("127.0.0.1", int(sys.argv[1]))
        send = asyncio.ensure_future(endpoint.send_obj(bytes(1 << 20), "model"))
        await asyncio.sleep(0)
        for number in range(10_000):
            _tags.private(("job", number))
        await endpoint.send(b"x", "typo")
        ucxx.dump(sys.argv[2])
        await endpoint.send(b"", 999)
        await send

    asyncio.run(main())
"""


async def test_a_tag_that_only_its_sender_knows_is_named_from_that_dump(python, tmp_path):
    accepted = asyncio.get_running_loop().create_future()
    async with ucxx.create_listener(accepted.set_result, ip="127.0.0.1") as listener:
        python(SENDER, listener.port, tmp_path / "sender")
        endpoint = await accepted
    await endpoint.recv(bytearray(), 999)
    alone = diagnosis(tmp_path)
    assert "(hashed; no dump has its name)" in alone
    assert "the frames of a send_multi or send_obj" in alone
    both = doctor(tmp_path / "dump", tmp_path / "sender")
    assert "tags: 'model', frames of 'model' and 'typo'." in both


class Unruly(str):
    def __repr__(self):
        return str(self)


@pytest.mark.parametrize(
    ("tag", "shown"),
    [
        ('"\\\n\x1b[2J', r"""'"\\\n\x1b[2J'"""),
        (Unruly('"\n\x1b[2J\0\u202e\ud800'), r'"\n\x1b[2J\x00\u202e\ud800'),
        ("é" * 100_000, "'" + "é" * 59 + "... (0xdb"),
    ],
    ids=["escapes", "raw", "long"],
)
async def test_a_name_stays_text(tmp_path, tag, shown):
    _first, second = await make_pair()
    receive = await started(second.recv(bytearray(1), tag))
    text = diagnosis(tmp_path)
    assert f"to receive tag {shown}" in text
    assert text.replace("\n", "").isprintable()
    assert json.loads(doctor("--json", tmp_path / "dump"))["errors"] == []
    receive.cancel()
