"""A host of its own for a snippet, on which Tagwire is installed as the README says."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from .pages import ROOT

PREFIX = ROOT / "build/release/prefix"
CUDA_DOUBLE = ROOT / "build/release/test/doubles/cuda/.libs"
HOST = "localhost"
STUCK = 120  # seconds; only turns a hang into a failure

# Loopback is its only network, its ports are free, and what it starts ends with it.
UNSHARE = ["unshare", "--map-root-user", "--net", "--uts", "--pid", "--kill-child", "--mount-proc"]
BOOT = f"set -eo pipefail; hostname {HOST}; ip link set lo up\n"
MPI_ON_ONE_HOST = {
    "HYDRA_LAUNCHER": "fork",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
}


class Sandbox:
    def __init__(self, home):
        if not PREFIX.exists():
            pytest.skip("nothing is built in build/release")
        self._home = home
        (home / "tagwire").symlink_to(PREFIX)
        for name in ("README.md", "examples", "bindings", "examples/hello.c"):
            (home / Path(name).name).symlink_to(ROOT / name)
        folders = PREFIX / "bin", Path(sys.executable).parent, os.environ["PATH"], "/usr/sbin"
        self._environment = MPI_ON_ONE_HOST | {
            "HOME": str(home),
            "TMPDIR": str(home),
            "PATH": ":".join(map(str, folders)),
            "LD_LIBRARY_PATH": str(PREFIX / "lib"),
            "PKG_CONFIG_PATH": str(PREFIX / "lib/pkgconfig"),
            "UCX_NET_DEVICES": "lo",
        }
        if (probe := self._start("")).returncode != 0:
            pytest.skip(f"cannot make namespaces: {probe.stdout}")

    def need(self, program):
        if shutil.which(program, path=self._environment["PATH"]) is None:
            pytest.skip(f"{program} is missing; scripts/test installs it")

    def add_cuda_double(self):
        if not CUDA_DOUBLE.exists():
            pytest.skip("the CUDA double is not built; scripts/test builds it")
        self._environment["LD_LIBRARY_PATH"] += f":{CUDA_DOUBLE}"

    def _start(self, script):
        return subprocess.run(
            [*UNSHARE, "bash", "-c", BOOT + script],
            cwd=self._home,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=STUCK,
        )

    def run(self, script):
        """Gives all that it has printed. Any command's failure is the test's."""
        result = self._start(script)
        assert result.returncode == 0, f"{script}\n{result.stdout}"
        assert "Traceback" not in result.stdout, result.stdout
        return result.stdout
