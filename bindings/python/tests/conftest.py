import asyncio
import inspect
import os
import subprocess
import sys
import textwrap

import pytest

for name in [name for name in os.environ if name.startswith(("UCX_", "UCXPY_"))]:
    del os.environ[name]
os.environ.update(UCX_NET_DEVICES="lo", UCXPY_IFNAME="lo")

import ucxx  # noqa: E402

STUCK = 90  # seconds; only turns a hang into a failure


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


@pytest.fixture(params=["sm", "tcp"])
def pair(request):
    """Awaited, gives the two ends of a connection."""
    ucxx.init({"TLS": request.param})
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
