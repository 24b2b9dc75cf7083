"""The peers that come from conda-forge, each installed under build/ when it is first needed."""

import shutil
import subprocess
import sys
from pathlib import Path

from .session import BUILD

LIBFABRIC_VERSION = "2.6"


def fetch(folder: str, package: str, library: str, otherwise: str = "") -> Path:
    prefix = BUILD / folder
    if not (prefix / "lib" / library).exists():
        installer = shutil.which("micromamba") or shutil.which("conda")
        if installer is None:
            sys.exit(f"compare: install micromamba or conda, to fetch {package}{otherwise}")
        packages = ["--override-channels", "-c", "conda-forge", package]
        subprocess.run([installer, "create", "-y", "-q", "-p", str(prefix), *packages], check=True)
    return prefix


def openucx() -> Path:
    return fetch("openucx", "ucx=1.22", "libucp.so.0", ", or name an OpenUCX with --openucx")


def mpich() -> Path:
    """MPICH 5 is faster in shared memory than Debian's 4.0."""
    return fetch("mpich-5", "mpich=5", "libmpi.so")


def libfabric() -> Path:
    return fetch("libfabric", f"libfabric={LIBFABRIC_VERSION}", "libfabric.so.1")
