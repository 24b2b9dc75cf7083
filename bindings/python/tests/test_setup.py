"""Settings, logging, the synchronous layer, and what the package carries."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
import ucxx
from conftest import STUCK, make_pair
from ucxx import exceptions
from ucxx._lib import libucxx
from ucxx._lib.arr import Array


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=STUCK).stdout


def test_settings_are_the_librarys_registry():
    listed = output_of(Path(sys.executable).with_name("ucx_info"), "-c").splitlines()
    assert list(ucxx.get_config()) == [line[4:].split("=")[0] for line in listed]
    assert ucxx.get_config()["RNDV_THRESH"] == "8192" and ucxx.core._ctx is None
    ucxx.init({"PROTO_INFO": "y", "tls": "tcp", "SEG_SIZE": 4096})
    assert ucxx.get_config().items() >= {"PROTO_INFO": "y", "SEG_SIZE": "4096"}.items()
    assert ucxx.get_active_transports() == {"tcp"}
    assert "UCX_RNDV_THRESH" not in os.environ
    with pytest.raises(RuntimeError):
        ucxx.init()


def test_the_users_settings_beat_pythons_defaults(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("ucx.conf").write_text("UCX_RNDV_THRESH=2M")
    assert ucxx.get_config()["RNDV_THRESH"] == "2M"
    monkeypatch.setenv("UCX_RNDV_THRESH", "auto")
    for env_takes_precedence, expected in ((True, "auto"), (False, "1k")):
        ucxx.init({"RNDV_THRESH": "1k"}, env_takes_precedence)
        assert ucxx.get_config()["RNDV_THRESH"] == expected
        ucxx.reset()


def test_bad_settings_name_their_cause(monkeypatch):
    for options, cause in (
        ({"TSL": "sm"}, "did you mean TLS"),
        ({"SEG_SIZE": "20kk"}, "'20kk' for UCX_SEG_SIZE"),
    ):
        with pytest.raises(exceptions.UCXConfigError, match=cause):
            ucxx.init(options)
    with pytest.raises(exceptions.UCXConfigError, match="thread-polling"):
        ucxx.init(progress_mode="fast")
    monkeypatch.setenv("UCXPY_MAX_FRAMES", "many")
    with pytest.raises(exceptions.UCXConfigError, match="UCXPY_MAX_FRAMES"):
        ucxx.init()


async def test_the_librarys_log_reaches_logging(caplog, capfd):
    caplog.set_level(logging.INFO, "ucx")
    ucxx.init({"LOG_LEVEL": "info"})
    await make_pair()
    assert "over sm/memory" in caplog.text
    assert capfd.readouterr().err == ""


def test_addresses_of_devices():
    assert ucxx.get_address() == "127.0.0.1"
    with pytest.raises(exceptions.UCXNoDeviceError, match="absent0"):
        ucxx.get_address("absent0")


def test_the_synchronous_layer_works_alone():
    worker = libucxx.UCXWorker(libucxx.UCXContext({}, (libucxx.Feature.TAG, libucxx.Feature.AM)))
    clients = []
    listener = libucxx.UCXListener.create(worker, 0, clients.append, ip="127.0.0.1")
    ep = libucxx.UCXEndpoint.create(worker, "127.0.0.1", listener.port)
    while not clients:
        worker.progress()
    accepted = listener.create_endpoint_from_conn_request(clients[0], True)
    got = Array(bytearray(3))
    requests = [
        ep.tag_send(Array(b"tag"), libucxx.UCXXTag(1)),
        accepted.tag_recv(got, libucxx.UCXXTag(1)),
        accepted.am_send(b"am"),
        ep.am_recv(),
    ]
    while not all(request.completed for request in requests):
        worker.progress()
    assert got.obj == b"tag" and bytes(requests[-1].recv_buffer) == b"am"
    with pytest.raises(exceptions.UCXInvalidParamError, match="UCP_FEATURE_STREAM"):
        ep.stream_send(b"").check_error()
    unmatched = worker.tag_recv(got, 2)
    worker.close()
    with pytest.raises(exceptions.UCXCanceledError):
        unmatched.check_error()
    assert not ep.alive and listener.closed


def test_the_library_shares_no_symbol_with_another_ucx():
    assert " uc" not in output_of("nm", "-D", libucxx.__file__)


def test_the_echo_example_and_the_benchmark_run():
    assert (
        output_of(sys.executable, Path(__file__).parents[1] / "examples" / "echo.py") == "hello\n"
    )
    table = output_of(
        sys.executable, "-m", "ucxx.benchmarks.send_recv", "--sizes", "8", "--pairs", "1"
    )
    assert table.splitlines()[-1].startswith("| 8 |")
