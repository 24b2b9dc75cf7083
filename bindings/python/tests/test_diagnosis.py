import asyncio
import json
import os
import sys
from pathlib import Path

import pytest
import ucxx

DOCTOR = Path(sys.executable).with_name("ucx_doctor")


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
    assert b"to receive tag 0x2b" in (await doctor.communicate())[0]
    receive.cancel()
