"""Debian's MPI libraries on the build in build/release, with no setting made for the doctor."""

import contextlib
import os
import subprocess
from pathlib import Path

from .support import PREFIX, eventually, hangs, need, said

LAUNCHERS = {
    "mpich": "mpiexec.mpich -launcher fork -localhost 127.0.0.1",
    "openmpi": "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none"
    " --mca plm isolated --mca oob_tcp_if_include lo --mca btl self --mca pml ucx"
    " --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any",
}


@contextlib.contextmanager
def ring(library, folder, *arguments):
    """Gives the ids of three ranks, in order."""
    need(PREFIX / "bin/ucx_info")
    source, program = Path(__file__).with_name("mpi_deadlock.c"), folder / "deadlock"
    subprocess.run([need(f"mpicc.{library}"), source, "-o", program], check=True)
    with subprocess.Popen(
        [*LAUNCHERS[library].split(), "-n", "3", program, *arguments],
        env=os.environ | {"LD_LIBRARY_PATH": str(PREFIX / "lib"), "UCX_NET_DEVICES": "lo"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    ) as launcher:
        try:
            lines = sorted(launcher.stdout.readline() for _ in range(3))
            yield [int(line.split()[1]) for line in lines]
        finally:
            launcher.terminate()


def cycle(ranks):
    """The verdict, and the order in which the ranks wait for each other, from rank 0."""
    [verdict] = eventually(lambda: [each for each in hangs(*ranks) if each["kind"] == "cycle"])
    order = [ranks.index(int(name.split(":")[-1])) for name in verdict["processes"]]
    return said(verdict), order[order.index(0) :] + order[: order.index(0)]


def test_mpich_ranks_that_all_send_first_are_a_cycle(tmp_path):
    with ring("mpich", tmp_path) as ranks:
        text, order = cycle(ranks)
    assert order == [0, 2, 1]
    assert text.count("(8,388,608 bytes)") == 3


def test_open_mpi_ranks_that_all_receive_first_are_a_cycle(tmp_path):
    with ring("openmpi", tmp_path, "receive") as ranks:
        text, order = cycle(ranks)
    assert order == [0, 1, 2]
    assert text.count("whose rank seems to be in the tag") == 3
