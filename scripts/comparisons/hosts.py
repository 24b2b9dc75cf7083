"""Long messages between two network namespaces, over links with a rate limit and a delay."""

import os
import shlex
import statistics
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from . import programs
from .perftest import final_row
from .session import MIB, ROOT, TAGWIRE, Session, check_library, notes_of, run
from .table import Table

SERVER = "10.1.0.2"
SECONDS_FOR_A_RUN = 2.5
TCP_IP_HEADERS = 52  # with timestamps
ETHERNET_HEADER = 14
SEGMENTS = {"UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "256k"}
# OpenUCX runs with each of these, and its best counts.
OPENUCX_TUNINGS: Sequence[Mapping[str, str]] = [
    {},
    SEGMENTS,
    {**SEGMENTS, "UCX_TCP_SNDBUF": "4m", "UCX_TCP_RCVBUF": "4m"},
]


class Network(NamedTuple):
    megabits: tuple[int, ...]
    mtu: int = 1500
    round_trip_ms: int = 0
    caps_each_flow: bool = False
    target: float = 0.95  # as a multiple of what the fastest link can carry

    @property
    def labels(self) -> tuple[str, int, int]:
        rates = " + ".join(map(str, self.megabits))
        return f"{rates} a flow" if self.caps_each_flow else rates, self.mtu, self.round_trip_ms

    @property
    def payload_megabits(self) -> float:
        """What the fastest link leaves for a TCP stream. A TUN device has no Ethernet header."""
        frame = self.mtu + (0 if self.round_trip_ms else ETHERNET_HEADER)
        return max(self.megabits) * (self.mtu - TCP_IP_HEADERS) / frame


NETWORKS = [
    Network((400,)),
    Network((400,), mtu=9000),
    Network((400,), round_trip_ms=10),
    Network((400,), mtu=9000, round_trip_ms=10),
    Network((400, 400), target=1.8),
    Network((400, 400), round_trip_ms=10, target=1.8),
    Network((400,), caps_each_flow=True, target=1.8),
    Network((400, 100), target=1.0),
    Network((40, 400), target=1.0),
]


def run_between(network: Network, server: Sequence[object], client: Sequence[object]) -> str:
    settings = {"CAPS_EACH_FLOW": "y" if network.caps_each_flow else "", "DELAY_US": ""}
    if network.round_trip_ms:
        settings["DELAY_US"] = str(network.round_trip_ms * 1000 // 2)
        settings["DELAY_PROGRAM"] = str(programs.delay())
    command: list[object] = [ROOT / "scripts/two-hosts", "run", ROOT / "test/bench/links"]
    command += [network.mtu, " ".join(map(str, network.megabits))]
    return run([*command, *(shlex.join(map(str, side)) for side in (server, client))], settings)


def megabits_of(microseconds: str) -> float:
    return MIB * 8 / float(microseconds)


def on_library(
    session: Session, network: Network, library: Path, tuning: Mapping[str, str]
) -> float:
    devices = ",".join(f"link{i + 1}" for i in range(len(network.megabits)))
    settings = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": devices, **tuning}
    settings["LD_LIBRARY_PATH"] = str(library / "lib")
    program = ["env", *map("=".join, settings.items()), TAGWIRE / "bin" / "ucx_perftest"]
    count = int(SECONDS_FOR_A_RUN * network.target * network.payload_megabits * 1e6 / 8 / MIB)
    client = [*program, SERVER, "-c", session.cpus[0], "-f", "-v", "-t", "tag_bw", "-s", MIB]
    client += ["-n", count, "-w", count // 4]
    output = run_between(network, [*program, "-c", session.cpus[1]], client)
    check_library(library, output)
    return megabits_of(final_row(output)["mean_us"])


def on_bare_socket(session: Session, network: Network) -> float:
    fastest = network.megabits.index(max(network.megabits)) + 1
    client = [programs.floor(), *session.cpus, "tcp", "tag_bw", MIB]
    client += ["/run/netns/10.0.0.2", f"10.{fastest}.0.2"]
    return megabits_of(notes_of(run_between(network, [], client))["us"])


def between(session: Session) -> None:
    labels = ["Links, Mbit/s", "MTU", "Round trip, ms"]
    figures = ["Bare socket", "OpenUCX", "Tagwire", "Of one link", "Target"]
    table = Table(session, "Between hosts, in Mbit/s", labels, figures)
    for network in (network for network in NETWORKS if session.wants(*network.labels)):
        if network.round_trip_ms and not os.access("/dev/net/tun", os.R_OK | os.W_OK):
            print(f"compare: skipped {network.labels}: delay needs /dev/net/tun", file=sys.stderr)
            continue
        contenders = [
            partial(on_bare_socket, session, network),
            partial(on_library, session, network, TAGWIRE, {}),
            *(partial(on_library, session, network, session.openucx, t) for t in OPENUCX_TUNINGS),
        ]
        bare, ours, *theirs = map(statistics.median, session.alternate(contenders, 3))
        share = ours / network.payload_megabits
        rates = [round(rate) for rate in (bare, max(theirs), ours)]
        table.add(network.labels, [*rates, share, network.target], share >= network.target)
