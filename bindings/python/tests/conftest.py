import asyncio
import inspect
import os
import signal
import subprocess
import sys
import textwrap

import pytest

for name in [name for name in os.environ if name.startswith(("UCX_", "UCXPY_"))]:
    del os.environ[name]
os.environ.update(UCX_NET_DEVICES="lo", UCXPY_IFNAME="lo")

import ucxx  # noqa: E402

STUCK = 90  # seconds; only turns a hang into a failure

CLIENT = """
import asyncio, os, sys, numpy, ucxx
async def main():
    ep = await ucxx.create_endpoint("127.0.0.1", int(sys.argv[1]))
{}
asyncio.run(main())
"""


@pytest.fixture(autouse=True)
def fresh_ucxx():
    yield
    ucxx.core._shut_down()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if inspect.iscoroutinefunction(test):
        arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
        asyncio.run(asyncio.wait_for(test(**arguments), STUCK))
        return True


async def make_pair():
    accepted = asyncio.get_running_loop().create_future()
    async with ucxx.create_listener(accepted.set_result, ip="127.0.0.1") as listener:
        return await ucxx.create_endpoint("127.0.0.1", listener.port), await accepted


@pytest.fixture
def pair(transport):
    """Awaited, gives the two ends of a connection."""
    return make_pair


@pytest.fixture
def python():
    """Starts a script, and ends it with the test."""
    processes = []

    def start(script, *arguments, **environment):
        command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(
            subprocess.Popen(command, env=os.environ | environment, text=True, **pipes)
        )
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


async def until(condition):
    while not condition():
        await asyncio.sleep(0)


def unexpected_bytes():
    return ucxx.get_stats()["tagwire_unexpected_bytes"]["samples"][0]["value"]


def freeze(process):
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOWAIT)


async def output_of(process):
    """Lets it run to its end, which must be a good and quiet one."""
    process.send_signal(signal.SIGCONT)
    output, errors = await asyncio.to_thread(process.communicate, timeout=STUCK)
    assert (process.returncode, errors) == (0, "")
    return output


@pytest.fixture
def client(python):
    """Awaited, runs a coroutine's body in a process with an `ep`, and gives it and our end."""

    async def start(body, **environment):
        accepted = asyncio.Queue()
        script = CLIENT.format(textwrap.indent(textwrap.dedent(body), "    "))
        async with ucxx.create_listener(accepted.put, ip="127.0.0.1") as listener:
            return python(script, listener.port, **environment), await accepted.get()

    return start


@pytest.fixture(params=["sm", "tcp"])
def transport(request):
    ucxx.init({"TLS": request.param})
    return request.param


@pytest.fixture
def in_own_network():
    """Runs shell commands and then a script in a new network namespace, and gives its output."""
    unshare = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*unshare, "ip", "link"], capture_output=True).returncode != 0:
        pytest.skip("network namespaces cannot be made here")

    def run(commands, script, **environment):
        own = {name: value for name, value in os.environ.items() if not name.startswith("UCX")}
        shell = ["sh", "-ec", f'ip link set lo up; {commands}; exec "$@"', "sh"]
        result = subprocess.run(
            [*unshare, *shell, sys.executable, "-c", textwrap.dedent(script)],
            env=own | environment,
            capture_output=True,
            text=True,
            timeout=STUCK,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run
