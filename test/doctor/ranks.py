"""Real processes that form a group, and make the calls that a test tells them to."""

import json
import select
import subprocess

from .actor import STUCK

ID_BYTES = 1088


class Rank:
    def __init__(self, program, rank, size, folder, settings):
        settings = {"NET_DEVICES": "lo", "LOG_FILE": "%p.log", "DUMP_FILE": "%p.dump"} | settings
        self.process = subprocess.Popen(
            [program, str(rank), str(size)],
            env={f"UCX_{name}": str(value) for name, value in settings.items()},
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.pid = self.process.pid
        self.dump_file = folder / f"{self.pid}.dump"
        self.log_file = folder / f"{self.pid}.log"

    def __str__(self):
        return str(self.pid)

    def begin(self, verb, *arguments, group=0):
        """Groups are numbered in the order in which this rank has got them."""
        self.process.stdin.write(f"{verb} {group} {' '.join(map(str, arguments))}\n".encode())

    def outcome(self):
        assert select.select([self.process.stdout], [], [], STUCK)[0]
        return self.process.stdout.readline().decode().strip()

    def dump(self):
        together([self], "dump")
        return json.loads(self.dump_file.read_text())["workers"][0]

    def log(self):
        return self.log_file.read_text() if self.log_file.exists() else ""

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        self.process.stdout.close()


def introduce(ranks):
    unique_id = ranks[0].process.stdout.read(ID_BYTES)
    for rank in ranks[1:]:
        rank.process.stdin.write(unique_id)
    assert [rank.outcome() for rank in ranks] == ["ok"] * len(ranks)


def together(ranks, *call, group=0):
    for rank in ranks:
        rank.begin(*call, group=group)
    assert [rank.outcome() for rank in ranks] == ["ok"] * len(ranks)
