"""An echo server, and a client of it.

python echo.py            runs both
python echo.py PORT       serves on loopback until Ctrl-C
"""

import asyncio
import contextlib
import sys

import ucxx


async def echo(ep: ucxx.Endpoint) -> None:
    async with ep:
        with contextlib.suppress(ucxx.exceptions.UCXConnectionResetError):
            while True:
                await ep.send_obj(await ep.recv_obj())


async def main(port: int) -> None:
    async with ucxx.create_listener(echo, port, ip="127.0.0.1") as listener:
        if port != 0:
            await asyncio.Future()
        async with await ucxx.create_endpoint("127.0.0.1", listener.port) as ep:
            await ep.send_obj(b"hello")
            print((await ep.recv_obj()).decode())


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(main(int(sys.argv[1]) if len(sys.argv) > 1 else 0))
