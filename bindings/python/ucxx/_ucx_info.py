"""The `ucx_info` command, which is the package's own copy of the C program."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).parent / "_lib" / "ucx_info", ["ucx_info", *sys.argv[1:]])
