"""This host's IP addresses."""

import contextlib
import ipaddress
import os
import socket

import psutil

from ucxx.exceptions import UCXNoDeviceError

CONTAINER_BRIDGES = ("docker", "br-", "virbr", "veth")


def get_address(ifname: str | None = None, use_ipv6: bool = False) -> str:
    """An IP address of `ifname`, of UCXPY_IFNAME, or else of the best device that is up.

    It is IPv4, unless `use_ipv6` is set or only IPv6 leads beyond this host.
    """
    ifname = (ifname or os.environ.get("UCXPY_IFNAME", "")).strip().strip("\"'")
    families = [socket.AF_INET6] if use_ipv6 else [socket.AF_INET, socket.AF_INET6]
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    found = [
        (name, ipaddress.ip_address(entry.address))
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family in families and (name == ifname if ifname else name in up)
    ]
    if not found:
        raise UCXNoDeviceError(
            f"{ifname or 'this host'} has no {'IPv6' if use_ipv6 else 'IP'} address; "
            f"the devices are {', '.join(sorted(up))}"
        )
    _, best = min(
        found,
        key=lambda item: (
            item[1].is_link_local,
            item[1].is_loopback,
            item[0].startswith(CONTAINER_BRIDGES),
            item[1].version,
            not item[0].startswith("ib"),
        ),
    )
    return str(best)


def any_address() -> str:
    """What a listener binds by default, so that it can be reached at get_address()."""
    with contextlib.suppress(UCXNoDeviceError):
        if ":" in get_address():
            return "::"
    return "0.0.0.0"
