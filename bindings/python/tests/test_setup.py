"""Settings, logging, and what the package carries."""

import logging
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import ucxx
from conftest import STUCK, make_pair
from ucxx import exceptions
from ucxx._lib import libucxx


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


def test_a_file_may_choose_the_librarys_default_and_an_empty_value_chooses_nothing(
    monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    Path("ucx.conf").write_text("UCX_RNDV_THRESH=auto\nUCX_FRAG_MEM_TYPE=host")
    monkeypatch.setenv("UCX_MAX_RNDV_RAILS", "")
    expected = {"RNDV_THRESH": "auto", "RNDV_FRAG_MEM_TYPE": "host", "MAX_RNDV_RAILS": "1"}
    assert ucxx.get_config().items() >= expected.items()
    ucxx.init({"MAX_RNDV_RAILS": "3"}, env_takes_precedence=True)
    assert ucxx.get_config()["MAX_RNDV_RAILS"] == "3"


@pytest.mark.parametrize(("text", "seconds"), [("500ms", 0.5), ("2 M", 120), ("0", math.inf)])
def test_times_and_sizes_are_written_as_for_the_library(monkeypatch, text, seconds):
    monkeypatch.setenv("UCXPY_CONNECT_TIMEOUT", text)
    monkeypatch.setenv("UCXPY_MAX_MESSAGE_SIZE", "0.5GiB")
    ucxx.init(progress_mode="Polling", max_frames="2k")
    context = ucxx.core._ctx
    assert (context.time_limit(None), context.worker.max_message_size) == (seconds, 1 << 29)
    assert (context.time_limit(0), context.time_limit(3)) == (math.inf, 3)
    assert (context.progress_mode, context.worker.max_frames) == ("polling", 2048)


def test_bad_settings_name_their_cause():
    for options, cause in (
        ({"TSL": "sm"}, "did you mean TLS"),
        ({"SEG_SIZE": "20kk"}, "'20kk' for UCX_SEG_SIZE"),
    ):
        with pytest.raises(exceptions.UCXConfigError, match=cause):
            ucxx.init(options)
    with pytest.raises(exceptions.UCXConfigError, match="thread-polling"):
        ucxx.init(progress_mode="fast")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("UCXPY_MAX_FRAMES", "many"),
        ("UCXPY_MAX_MESSAGE_SIZE", "-1"),
        ("UCXPY_CONNECT_TIMEOUT", "nan"),
        ("UCXPY_CONNECT_TIMEOUT", "-1"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(exceptions.UCXConfigError, match=f"'{value}' for {name}"):
        ucxx.init()


def test_variables_may_have_quotes_spaces_and_units(monkeypatch):
    monkeypatch.setenv("UCXPY_CONNECT_TIMEOUT", "30s")
    monkeypatch.setenv("UCXPY_IFNAME", ' "lo" ')
    assert ucxx.core._get_ctx().connect_timeout == 30 and ucxx.get_address() == "127.0.0.1"


def test_the_log_level_variable_sends_the_log_to_stderr(python):
    process = python("import ucxx; ucxx.init()", UCXPY_LOG_LEVEL="Warning", UCX_TSL="sm")
    assert "UCXPY WARNING ignoring 1 unknown setting" in process.communicate(timeout=STUCK)[1]


def test_the_log_level_variable_takes_the_librarys_words(python):
    assert python("import ucxx", UCXPY_LOG_LEVEL="diag").wait(STUCK) == 0
    refused = python("import ucxx", UCXPY_LOG_LEVEL="loud")
    assert "expected error, warn" in refused.communicate(timeout=STUCK)[1]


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


def test_a_listener_needs_a_running_loop():
    with pytest.raises(RuntimeError, match="no event loop is running"):
        ucxx.create_listener(print, ip="127.0.0.1")


def test_init_logs_its_settings_and_refuses_a_bad_one_as_rapids_does(caplog):
    caplog.set_level("INFO", "ucx")
    with pytest.raises(ucxx.exceptions.UCXInvalidParamError):
        ucxx.init({"RNDV_THRESH": "some"})
    ucxx.init({"TLS": "tcp"})
    assert "'TLS': 'tcp'" in caplog.text
