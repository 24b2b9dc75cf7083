"""Real clusters."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy
from conftest import STUCK
from distributed import Client, LocalCluster, wait


def test_a_cluster_shuffles_rechunks_and_ends_with_no_traceback():
    example = Path(__file__).parents[1] / "examples" / "dask_shuffle.py"
    result = subprocess.run(
        [sys.executable, example], capture_output=True, text=True, timeout=2 * STUCK
    )
    assert result.stdout == "shuffle: True\nrechunk: True\n", result.stderr
    assert "Traceback" not in result.stderr and result.returncode == 0, result.stderr


def test_a_cluster_that_is_left_open_ends_with_no_traceback(python):
    process = python(
        """
        from distributed import Client, LocalCluster
        options = dict(host="127.0.0.1", n_workers=1, dashboard_address=None)
        client = Client(LocalCluster(protocol="ucx", **options))
        print(client.submit(sum, [1, 2]).result())
        """
    )
    output, log = process.communicate(timeout=STUCK)
    assert output == "3\n" and "Traceback" not in log, log


def test_a_killed_workers_tasks_are_rerun():
    def produce(index):
        time.sleep(0.02)
        return numpy.full(100_000, index), os.getpid()

    cluster = LocalCluster(
        protocol="ucx", host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        parts = client.map(produce, range(60))
        victim = next(iter(wait(parts, return_when="FIRST_COMPLETED").done)).result()[1]
        os.kill(victim, signal.SIGKILL)
        # Only now, or the other worker might already have fetched the victim's parts for it.
        total = client.submit(
            lambda parts: (sum(int(part.sum()) for part, _ in parts), {pid for _, pid in parts}),
            parts,
        )
        value, producers = total.result(timeout=STUCK)
    assert value == 100_000 * sum(range(60)) and victim not in producers


def test_the_command_line_scheduler_and_worker_with_a_nanny(tmp_path):
    dask_command = Path(sys.executable).with_name("dask")
    scheduler_file = tmp_path / "scheduler.json"
    shared = [
        "--protocol",
        "ucx",
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        scheduler_file,
    ]
    processes = [
        subprocess.Popen([dask_command, *command, *shared], stderr=subprocess.PIPE, text=True)
        for command in (["scheduler", "--port", "0"], ["worker", "--nthreads", "1"])
    ]
    try:
        with Client(scheduler_file=str(scheduler_file), timeout=STUCK) as client:
            assert json.loads(scheduler_file.read_text())["address"].startswith("ucx://")
            assert client.submit(sum, [1, 2]).result(timeout=STUCK) == 3
            assert all(
                worker["nanny"].startswith("ucx://")
                for worker in client.scheduler_info()["workers"].values()
            )
    finally:
        logs = []
        for process in reversed(processes):
            process.send_signal(signal.SIGINT)
            logs.append(process.communicate(timeout=STUCK)[1])
    assert "Traceback" not in "".join(logs)
