"""Has each end of a comm prove itself with the certificates of Dask's `Security`.

Dask gives only an `ssl.SSLContext`, whose keys the library cannot use. So the library encrypts the
connection by itself, and one TLS handshake with that context runs inside it. The two ends then
compare the connection's channel binding, which differs if somebody has come between them.
"""

from __future__ import annotations

import asyncio
import hmac
import ssl
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import dask
from dask.utils import parse_timedelta

if TYPE_CHECKING:
    import ucxx

LONGEST_FLIGHT = 1 << 17  # bytes, with a chain of certificates
RECORD_TYPES = range(20, 24)  # the first byte of anything that TLS sends
WATCH_SECONDS = 0.02

Result = TypeVar("Result")


class Handshake:
    def __init__(
        self, ep: ucxx.Endpoint, context: ssl.SSLContext, is_server: bool, hostname: str | None
    ) -> None:
        self._ep = ep
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, is_server, hostname)

    async def _complete(self, step: Callable[[], Result]) -> Result:
        while True:
            try:
                return step()
            except ssl.SSLWantReadError:
                pass
            finally:
                if self._outgoing.pending:  # after a failure, an alert that tells the peer why
                    await self._ep.send(self._outgoing.read())
            flight = bytearray(LONGEST_FLIGHT)
            length = await self._ep.recv(flight)
            if flight[0] not in RECORD_TYPES:
                raise ConnectionError("the peer has no certificates; give it the same Security")
            self._incoming.write(flight[:length])

    async def run(self) -> dict[str, object]:
        """Returns what `tls://` has in `extra_info`. Raises OSError or UCXError."""
        binding = self._ep.channel_binding()
        if binding is None:
            raise ConnectionError("the peer has no certificates; give it the same Security")
        await self._complete(self._tls.do_handshake)
        await self._complete(lambda: self._tls.write(binding))
        theirs = await self._complete(lambda: self._tls.read(len(binding)))
        if not hmac.compare_digest(theirs, binding):
            raise ConnectionError("something between the two ends can read the connection")
        return {"peercert": self._tls.getpeercert(), "cipher": self._tls.cipher()}


async def _cut_off_if_it_floods(ep: ucxx.Endpoint) -> None:
    """A peer that has not proved itself may send nothing but what the handshake receives."""
    while ep.alive:
        oldest = ep._ep.tag_probe_own(0, 0).sender_tag
        if ep._ep.am_probe() or (oldest is not None and oldest.value != ep._send_tag(None, False)):
            ep._ep.close_when_delivered(True)
        await asyncio.sleep(WATCH_SECONDS)


async def authenticate(
    ep: ucxx.Endpoint, context: ssl.SSLContext, is_server: bool, hostname: str | None = None
) -> dict[str, object]:
    watching = asyncio.create_task(_cut_off_if_it_floods(ep))
    try:
        limit = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        async with asyncio.timeout(limit if is_server else None):  # Dask times its own connects
            return await Handshake(ep, context, is_server, hostname).run()
    except BaseException:
        ep._ep.close_when_delivered(True)  # unlike abort, it keeps none of a stranger's messages
        raise
    finally:
        watching.cancel()
