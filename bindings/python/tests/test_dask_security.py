"""Dask's `Security` over ucx://. A relay of the tests' own plays the network."""

import asyncio
import contextlib

import dask
import numpy
import pytest
import ucxx
from conftest import unexpected_bytes, until
from distributed import Client, LocalCluster, Security
from distributed.comm import CommClosedError, connect, listen
from distributed.comm.core import FatalCommClosedError
from distributed.protocol import to_serialize

OURS, THEIRS = Security.temporary(), Security.temporary()
AS_CLIENT, AS_SERVER = OURS.get_connection_args("client"), OURS.get_listen_args("scheduler")
PAYLOAD = b"a confidential figure " * 50_000


@contextlib.asynccontextmanager
async def server(**arguments):
    accepted = asyncio.Queue()
    async with listen("ucx://127.0.0.1:0", accepted.put, **arguments) as listener:
        yield listener, accepted


@contextlib.asynccontextmanager
async def recording_relay(port):
    recorded = bytearray()

    async def pump(reader, writer):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                recorded.extend(data)
                writer.write(data)

    async def serve(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    relay = await asyncio.start_server(serve, "127.0.0.1", 0)
    with contextlib.closing(relay):
        yield f"ucx://127.0.0.1:{relay.sockets[0].getsockname()[1]}", recorded


@pytest.mark.parametrize("is_secure", [False, True])
async def test_the_payload_is_on_the_wire_only_without_security(is_secure):
    ucxx.init({"TLS": "tcp"})
    async with (
        server(**AS_SERVER if is_secure else {}) as (listener, accepted),
        recording_relay(listener.port) as (address, recorded),
    ):
        comms = await connect(address, **AS_CLIENT if is_secure else {}), await accepted.get()
        for writer, reader in comms, comms[::-1]:
            _, got = await asyncio.gather(writer.write([to_serialize(PAYLOAD)]), reader.read())
            assert bytes(got[0]) == PAYLOAD
            assert ("peercert" in reader.extra_info) == is_secure
        await asyncio.gather(*(comm.close() for comm in comms))
    assert len(recorded) > 2 * len(PAYLOAD) and (PAYLOAD[:22] in recorded) != is_secure


async def test_on_one_host_it_keeps_shared_memory():
    async with server(**AS_SERVER) as (listener, accepted):
        comm, other = await connect(listener.contact_address, **AS_CLIENT), await accepted.get()
    samples = ucxx.get_stats()["tagwire_messages_total"]["samples"]
    assert {each["labels"]["transport"] for each in samples if each["value"]} == {"sm"}
    comm.abort(), other.abort()


async def test_a_client_with_a_strangers_certificate_is_refused(transport, caplog):
    stranger = Security(
        tls_ca_file=OURS.tls_ca_file,
        tls_client_cert=THEIRS.tls_client_cert,
        tls_client_key=THEIRS.tls_client_key,
    )
    async with server(**AS_SERVER) as (listener, accepted):
        with pytest.raises(FatalCommClosedError, match="ALERT"):
            await connect(listener.contact_address, **stranger.get_connection_args("client"))
        (await connect(listener.contact_address, **AS_CLIENT)).abort()
        (await accepted.get()).abort()
    assert accepted.empty() and "CERTIFICATE_VERIFY_FAILED" in caplog.text


async def test_a_server_with_a_strangers_certificate_is_refused(transport):
    async with server(**THEIRS.get_listen_args("scheduler")) as (listener, accepted):
        with pytest.raises(FatalCommClosedError, match="CERTIFICATE_VERIFY_FAILED"):
            await connect(listener.contact_address, **AS_CLIENT)
    assert accepted.empty()


async def test_neither_end_does_without_the_others_certificate(transport, caplog):
    async with server(**AS_SERVER) as (listener, accepted):
        with pytest.raises((CommClosedError, OSError)):
            await connect(listener.contact_address, timeout=1)
    assert accepted.empty() and "the peer has no certificates" in caplog.text
    async with server() as (listener, accepted):
        with pytest.raises(FatalCommClosedError, match="the peer has no certificates"):
            await connect(listener.contact_address, **AS_CLIENT)


@pytest.mark.parametrize("floods", [False, True])
async def test_a_client_that_shows_no_certificate_holds_nothing_for_long(transport, floods):
    with dask.config.set({"distributed.comm.timeouts.connect": "1h" if floods else "50ms"}):
        async with server(**AS_SERVER) as (listener, accepted):
            ep = await ucxx.create_endpoint("127.0.0.1", listener.port, encrypt=True)
            if floods:
                await ep.send(bytes(4000), "junk", force_tag=True)
            await until(lambda: ep.closed)
    assert accepted.empty() and unexpected_bytes() == 0


async def test_somebody_who_passes_the_certificates_on_is_found_out():
    ucxx.init({"TLS": "tcp"})

    async def pass_on(source, target):
        room = bytearray(1 << 17)
        with contextlib.suppress(ucxx.exceptions.UCXError):
            while True:
                length = await source.recv(room)
                await target.send(room[:length])

    async def intercept(victim):
        onward = await ucxx.create_endpoint("127.0.0.1", listener.port, encrypt=True)
        await asyncio.gather(pass_on(victim, onward), pass_on(onward, victim))

    async with (
        server(**AS_SERVER) as (listener, accepted),
        ucxx.create_listener(intercept, ip="127.0.0.1") as between,
    ):
        with pytest.raises(FatalCommClosedError, match="something between the two ends"):
            await connect(f"ucx://127.0.0.1:{between.port}", **AS_CLIENT)
    assert accepted.empty()


@pytest.mark.parametrize("transports", ["all", "tcp"])
def test_a_cluster_that_requires_encryption_computes(transports, monkeypatch):
    monkeypatch.setenv("UCX_TLS", transports)
    with (
        LocalCluster(
            protocol="ucx", security=OURS, n_workers=2, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster, security=OURS) as client,
    ):
        first, second = client.scheduler_info()["workers"]
        ones = client.submit(numpy.ones, 1 << 20, workers=[first])
        assert client.submit(numpy.sum, ones, workers=[second]).result() == 1 << 20
        assert client.scheduler.address.startswith("ucx://")
