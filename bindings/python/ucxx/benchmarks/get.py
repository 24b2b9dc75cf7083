"""One-sided gets between two processes on this host: ucxx beside the C library's ucx_perftest."""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import time

import numpy

import ucxx
from ucxx.benchmarks.send_recv import HOST, SECONDS_PER_SIZE, positive

CPUS = sorted(os.sched_getaffinity(0))


async def serve(size: int, is_allocated: bool) -> None:
    memory = ucxx.allocate(size) if is_allocated else ucxx.expose(numpy.empty(size, numpy.uint8))
    numpy.frombuffer(memory.buffer, numpy.uint8)[:] = 7

    async def greet(ep: ucxx.Endpoint) -> None:
        await ep.send_obj(memory.key)
        await ep.recv(bytearray())

    listener = ucxx.create_listener(greet, ip=HOST)
    print(listener.port, flush=True)
    await asyncio.to_thread(sys.stdin.read)  # ends when whoever started this does


async def measure(size: int, port: int) -> float:
    async with await ucxx.create_endpoint(HOST, port) as ep:
        key = bytes(await ep.recv_obj())
        block = numpy.zeros(size, numpy.uint8)
        await ep.get(block, key)
        if (block != 7).any():
            sys.exit("a get came back wrong")
        count, start = 0, time.perf_counter()
        while time.perf_counter() - start < SECONDS_PER_SIZE:
            for _ in range(10):
                await ep.get(block, key)
            count += 10
        seconds = (time.perf_counter() - start) / count
        await ep.send(b"")
    return seconds


def time_python(size: int, is_allocated: bool) -> float:
    command = [sys.executable, "-m", __spec__.name, "--size", str(size)]
    command += [] if is_allocated else ["--own-memory"]
    with subprocess.Popen(
        [*command, "--serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        assert server.stdout is not None
        port = server.stdout.readline().strip()
        return float(subprocess.check_output([*command, "--port", port]))


def time_c(perftest: str, size: int) -> float:
    command = [perftest, "--local", "-t", "ucp_get", "-s", str(size), "-f", "-v"]
    command += ["-c", f"{CPUS[0]},{CPUS[-1]}"]
    names, values = (
        line.split(",") for line in subprocess.check_output(command, text=True).splitlines()[-2:]
    )
    return float(values[names.index("mean_us")]) * 1e-6


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ucxx.benchmarks.get", description=__doc__)
    parser.add_argument("--size", type=positive, default=1 << 20, metavar="BYTES")
    parser.add_argument("--pairs", type=positive, default=5, help="alternating runs of each")
    parser.add_argument("--own-memory", action="store_true", help="in Python, expose an array")
    parser.add_argument("--perftest", default="ucx_perftest", metavar="PATH")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    case = options.size, not options.own_memory
    if options.serve:
        os.sched_setaffinity(0, CPUS[-1:])
        asyncio.run(serve(*case))
    elif options.port:
        os.sched_setaffinity(0, CPUS[:1])
        print(asyncio.run(measure(options.size, options.port)))
    else:
        pairs = [
            (time_c(options.perftest, options.size), time_python(*case))
            for _ in range(options.pairs)
        ]
        ratios = [c / python for c, python in pairs]
        c, python = (statistics.median(times) * 1e6 for times in zip(*pairs, strict=True))
        print(
            f"C {c:.1f} us, Python {python:.1f} us: {statistics.median(ratios):.2f} of C's speed "
            f"({min(ratios):.2f}-{max(ratios):.2f})"
        )


if __name__ == "__main__":
    main()
