"""Jobs under torchrun, with no import and no setting, in network namespaces of their own."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from ranks import ROOT, STUCK

TWO_HOSTS = ROOT / "scripts/two-hosts"
JOB = Path(__file__).with_name("job.py")
MEETING = "--master-addr 10.0.0.1 --master-port 29500"


def on_first_host(script):
    if subprocess.run([TWO_HOSTS, "run", "true"]).returncode != 0:
        pytest.skip("cannot make network namespaces")
    unset = ("UCX_", "GLOO_", "MASTER_")
    environment = {name: text for name, text in os.environ.items() if not name.startswith(unset)}
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    command = [TWO_HOSTS, "run", "bash", "-ec", script]
    return subprocess.check_output(command, env=environment, text=True, timeout=STUCK).splitlines()


def test_torchrun_on_two_hosts():
    node = f"torchrun --nnodes 2 {MEETING} --node-rank {{}} --nproc-per-node {{}} {JOB}"
    remote = f"{TWO_HOSTS} 10.0.0.2 {shlex.quote(node.format(1, 1))}"
    lines = on_first_host(f"{remote} & {node.format(0, 2)}; wait $!")
    assert sorted(lines) == [f"rank {rank} has [6.0] from 2 hosts" for rank in range(3)]


def test_torchrun_restarts_its_workers():
    lines = on_first_host(
        f"torchrun {MEETING} --nproc-per-node 2 --max-restarts 1 {JOB} --fail-once"
    )
    assert sorted(lines) == [f"rank {rank} has [3.0] from 1 hosts" for rank in range(2)]


def test_the_guides_program():
    page = (ROOT / "docs/pytorch.md").read_text()
    blocks = dict(reversed(re.findall(r"^```(.+)\n((?:.*\n)*?)```$", page, re.MULTILINE)))
    Path("train.py").write_text(blocks["python torch"])
    assert on_first_host(blocks["sh torch"]) == blocks["text"].splitlines()
