"""What /proc says about a process: its state, and the sockets on which its workers listen."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from ucx_doctor.reader import InputError

# A row of /proc/net/unix for a listener (flags) of type SOCK_SEQPACKET: its inode and its name.
LISTENER = re.compile(rb" 00010000 0005 \w+ +(\d+) @(tagwire-doctor-[0-9a-f]{16})$", re.MULTILINE)
STATES = {"R": "running", "T": "stopped", "t": "traced", "Z": "gone", "X": "gone"}
GONE = "is not running"


def _status(pid: int, name: str) -> list[str]:
    """The words of one line, or none if there is no such process."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_bytes().split(b"\n"):
            if line.startswith(f"{name}:".encode()):
                return line.decode().split()[1:]
    return []


def state(pid: int) -> str:
    words = _status(pid, "State")
    return STATES.get(words[0], "sleeping") if words else "gone"


def process_of(thread: int) -> int:
    return int((_status(thread, "Tgid") or [str(thread)])[0])


def own_pid(pid: int) -> int:
    """The id by which it knows itself, which is another inside a container."""
    return int((_status(pid, "NSpid") or [str(pid)])[-1])


def other_user(pid: int) -> str | None:
    """A complaint, if it is not this user's."""
    owner = (_status(pid, "Uid") or [str(os.geteuid())] * 2)[1]
    if owner == str(os.geteuid()):
        return None
    return f"belongs to another user (uid {owner}); ask as that user"


def _open_files(pid: int) -> set[str]:
    files = set()
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):  # it has been closed since
            files.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return files


def worker_sockets(pid: int) -> list[bytes]:
    if state(pid) == "gone":
        raise InputError(GONE)
    try:
        files = _open_files(pid)
        listeners = LISTENER.findall(Path(f"/proc/{pid}/net/unix").read_bytes())
        is_near = os.path.samefile(f"/proc/{pid}/ns/net", "/proc/self/ns/net")
    except PermissionError:
        hidden = "is not dumpable, which hides its sockets; set UCX_DUMP_PIPE instead"
        raise InputError(other_user(pid) or hidden) from None
    except OSError:
        raise InputError(GONE) from None
    names = [b"\0" + name for inode, name in listeners if f"socket:[{int(inode)}]" in files]
    if not names:
        raise InputError("does not use Tagwire, or has no worker at present")
    if not is_near:
        raise InputError(
            f"is in another network namespace; ask from there: nsenter -t {pid} -n ucx_doctor {pid}"
        )
    return names
