"""Runs the installed ucx_doctor."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from .actor import STUCK

ROOT = Path(__file__).resolve().parents[2]
PREFIX = ROOT / "build/release/prefix"
DOCTOR = Path(sys.executable).with_name("ucx_doctor")
KEPT_DUMPS = sorted(Path(__file__).with_name("version-1").glob("*.json"))
LARGE = 1 << 20  # a send of this size waits for its receive


def doctor(*arguments, command=(DOCTOR,), **options):
    return subprocess.run(
        [*command, *map(str, arguments)], capture_output=True, text=True, timeout=STUCK, **options
    )


def report(*inputs, wait=0):
    """The tests stage a hang before they ask, so by default every wait counts."""
    result = doctor("--json", "--wait", wait, *inputs)
    assert result.stderr == ""
    parsed = json.loads(result.stdout)
    assert result.returncode == any(verdict["hang"] for verdict in parsed["verdicts"])
    return parsed


def hangs(*inputs, wait=0):
    return [verdict for verdict in report(*inputs, wait=wait)["verdicts"] if verdict["hang"]]


def said(verdict):
    return " ".join([verdict["summary"], *verdict["details"]])


def eventually(look):
    deadline = time.monotonic() + STUCK
    while not (seen := look()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return seen


def need(program):
    """scripts/test installs or builds all of these."""
    return shutil.which(program) or pytest.skip(f"{program} is missing")


def build(name, tmp_path_factory):
    """Compiles a C program of this folder."""
    need(PREFIX / "bin/ucx_info")
    built = tmp_path_factory.mktemp("program") / Path(name).stem
    options = [f"-I{PREFIX}/include", f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib"]
    source = Path(__file__).with_name(name)
    subprocess.run([need("cc"), source, *options, "-lucp", "-lucs", "-o", built], check=True)
    return built


def check_metrics(text):
    promtool = shutil.which("promtool") or need(ROOT / "build/prometheus/usr/bin/promtool")
    result = subprocess.run(
        [promtool, "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
