"""A job may end without destroy_process_group."""

import subprocess
import sys
from pathlib import Path

import pytest
from ranks import STUCK


@pytest.mark.parametrize("start, hooks", [("plain", 2), ("multiprocessing", 0)])
def test_an_exit_runs_the_programs_hooks_and_finishes_its_collectives(start, hooks):
    command = [sys.executable, "-u", Path(__file__).with_name("exiting_job.py"), start]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=STUCK)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert ended.stdout.count("the sum is 2.0") == 1
    assert ended.stdout.count("a hook counts 2.0") == hooks
