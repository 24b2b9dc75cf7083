"""This host's IP addresses."""

import ipaddress
import socket

import psutil

from ucxx._settings import from_environment
from ucxx.exceptions import UCXNoDeviceError

CONTAINER_BRIDGES = ("docker", "br-", "virbr", "veth")


def get_address(ifname: str | None = None, use_ipv6: bool = False) -> str:
    """An IP address of `ifname`, of UCXPY_IFNAME, or else of the best device that is up."""
    ifname = from_environment(ifname or None, "UCXPY_IFNAME", str, "")
    family = socket.AF_INET6 if use_ipv6 else socket.AF_INET
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    found = [
        (name, ipaddress.ip_address(entry.address))
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == family and (name == ifname if ifname else name in up)
    ]
    if not found:
        raise UCXNoDeviceError(
            f"{ifname or 'this host'} has no {'IPv6' if use_ipv6 else 'IPv4'} address; "
            f"the devices are {', '.join(sorted(up))}"
        )
    _, best = min(
        found,
        key=lambda item: (
            item[1].is_link_local,
            item[1].is_loopback,
            item[0].startswith(CONTAINER_BRIDGES),
            not item[0].startswith("ib"),
        ),
    )
    return str(best)
