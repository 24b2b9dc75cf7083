"""Ping-pong between two processes on this host: ucxx beside asyncio streams, or Dask's comms."""

import argparse
import asyncio
import contextlib
import inspect
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

import numpy

HOST = "127.0.0.1"
SECONDS_PER_SIZE = 0.3
CERTIFICATES = "SEND_RECV_CERTIFICATES"  # a variable, by which both sides get them

RoundTrip = Callable[[Any], Awaitable[Any]]


async def serve_ucxx(size: int) -> tuple[object, int]:
    import ucxx

    async def echo(ep: "ucxx.Endpoint") -> None:
        buffer = numpy.empty(size, numpy.uint8)
        with contextlib.suppress(ucxx.exceptions.UCXError):
            while True:
                await ep.recv(buffer)
                await ep.send(buffer)

    # RAPIDS's ucxx can only listen on every address.
    takes_ip = "ip" in inspect.signature(ucxx.create_listener).parameters
    listener = ucxx.create_listener(echo, ip=HOST) if takes_ip else ucxx.create_listener(echo)
    return listener, listener.port


async def connect_ucxx(port: int, size: int) -> RoundTrip:
    import ucxx

    ep = await ucxx.create_endpoint(HOST, port)
    buffer = numpy.empty(size, numpy.uint8)

    async def round_trip(message: Any) -> Any:
        await ep.send(message)
        await ep.recv(buffer)
        return buffer

    return round_trip


async def serve_asyncio(size: int) -> tuple[object, int]:
    async def echo(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError):
            while True:
                writer.write(await reader.readexactly(size))
                await writer.drain()

    server = await asyncio.start_server(echo, HOST, 0, limit=max(size, 1 << 16))
    return server, server.sockets[0].getsockname()[1]


async def connect_asyncio(port: int, size: int) -> RoundTrip:
    reader, writer = await asyncio.open_connection(HOST, port, limit=max(size, 1 << 16))

    async def round_trip(message: Any) -> Any:
        writer.write(message.data)
        await writer.drain()
        return await reader.readexactly(size)

    return round_trip


def dask_security(role: str) -> dict[str, Any]:
    """The arguments of listen or connect, with the certificates that `compare` has made, if any."""
    from distributed.security import Security

    if CERTIFICATES not in os.environ:
        return {}
    security = Security(**json.loads(os.environ[CERTIFICATES]))
    listens = role == "scheduler"
    return dict(security.get_listen_args(role) if listens else security.get_connection_args(role))


def make_certificates() -> str:
    from distributed.security import Security

    made = Security.temporary()
    names = [f"tls_{role}_{part}" for role in ("scheduler", "client") for part in ("key", "cert")]
    return json.dumps({name: getattr(made, name) for name in ["tls_ca_file", *names]})


async def serve_dask(scheme: str) -> tuple[object, int]:
    from distributed.comm.core import Comm, CommClosedError, listen
    from distributed.protocol.serialize import to_serialize

    async def echo(comm: Comm) -> None:
        with contextlib.suppress(CommClosedError):
            while True:
                await comm.write({"data": to_serialize((await comm.read())["data"])})

    listener = await listen(f"{scheme}://{HOST}:0", echo, **dask_security("scheduler"))
    return listener, listener.get_host_port()[1]


async def connect_dask(scheme: str, port: int) -> RoundTrip:
    from distributed.comm.core import connect
    from distributed.protocol.serialize import to_serialize

    comm = await connect(f"{scheme}://{HOST}:{port}", **dask_security("client"))

    async def round_trip(message: Any) -> Any:
        await comm.write({"data": to_serialize(message)})
        return (await comm.read())["data"]

    return round_trip


async def serve(backend: str, size: int) -> None:
    if backend.startswith("dask-"):
        _keep_open, port = await serve_dask(backend.removeprefix("dask-"))
    else:
        _keep_open, port = await (serve_ucxx if backend == "ucxx" else serve_asyncio)(size)
    print(port, flush=True)
    await asyncio.to_thread(sys.stdin.read)  # ends when whoever started this does


async def measure(backend: str, size: int, port: int) -> None:
    if backend.startswith("dask-"):
        round_trip = await connect_dask(backend.removeprefix("dask-"), port)
    else:
        round_trip = await (connect_ucxx if backend == "ucxx" else connect_asyncio)(port, size)
    for seed in range(3):
        message = numpy.random.default_rng(seed).integers(256, size=size, dtype=numpy.uint8)
        if bytes(await round_trip(message)) != message.tobytes():
            sys.exit(f"{backend}: a message of {size} bytes came back wrong")
    count = 0
    start = time.perf_counter()
    while count < 5 or time.perf_counter() - start < SECONDS_PER_SIZE:
        await round_trip(message)
        count += 1
    print((time.perf_counter() - start) / count / 2, flush=True)


def run_pair(python: str, backend: str, size: int) -> float:
    """Seconds for half a round trip, with each side pinned to a core of its own."""
    command = [python, __file__, "--backend", backend, "--sizes", str(size)]
    with subprocess.Popen(
        [*command, "--serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        assert server.stdin is not None and server.stdout is not None
        try:
            port = server.stdout.readline().strip()
            client = subprocess.run([*command, "--port", port], capture_output=True, text=True)
        finally:
            server.kill()
    if client.returncode != 0:
        sys.exit(f"{client.stderr}{backend} failed under {python}")
    return float(client.stdout.splitlines()[0])


def compare(options: argparse.Namespace) -> None:
    os.environ.setdefault("UCX_LOG_FILE", "stderr")  # OpenUCX logs to stdout, which carries results
    ours = (sys.executable, "dask-ucx" if options.dask else "ucxx")
    theirs = (sys.executable, "dask-tcp" if options.dask else "asyncio")
    if options.tls:
        os.environ[CERTIFICATES] = make_certificates()
        ours, theirs = (sys.executable, "dask-ucx"), (sys.executable, "dask-tls")
    theirs = (options.peer_python, ours[1]) if options.peer_python else theirs
    print(f"| Bytes | {options.peer_python or theirs[1]} us | {ours[1]} us | Ratio | Range |")
    print("|--:|--:|--:|--:|--:|")
    for size in options.sizes:
        pairs = [(run_pair(*theirs, size), run_pair(*ours, size)) for _ in range(options.pairs)]
        ratios = [other / own for other, own in pairs]
        other, own = (statistics.median(times) * 1e6 for times in zip(*pairs, strict=True))
        print(
            f"| {size} | {other:.1f} | {own:.1f} | {statistics.median(ratios):.1f} "
            f"| {min(ratios):.1f}-{max(ratios):.1f} |",
            flush=True,
        )


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m ucxx.benchmarks.send_recv", description=__doc__
    )
    parser.add_argument(
        "--sizes", type=positive, nargs="+", default=[8, 1 << 20, 64 << 20], metavar="BYTES"
    )
    parser.add_argument("--pairs", type=positive, default=5, help="alternating runs of each")
    parser.add_argument("--dask", action="store_true", help="Dask's ucx:// beside its tcp://")
    parser.add_argument("--tls", action="store_true", help="the same with Security, beside tls://")
    parser.add_argument("--peer-python", metavar="PATH", help="compare with the ucxx that it has")
    parser.add_argument("--backend", help=argparse.SUPPRESS)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.backend is None:
        compare(options)
        return
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[-options.serve]])
    size = options.sizes[0]
    asyncio.run(
        serve(options.backend, size)
        if options.serve
        else measure(options.backend, size, options.port)
    )


if __name__ == "__main__":
    main()
