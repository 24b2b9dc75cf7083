"""The commands that are the package's own copies of C programs."""

import os
import signal
import sys
from pathlib import Path


def become(program: str) -> None:
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "_lib" / program, [program, *sys.argv[1:]])


def ucx_info() -> None:
    become("ucx_info")


def tagwire_run() -> None:
    become("tagwire-run")
