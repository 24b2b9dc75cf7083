"""ucxx._lib, the layer beneath the asyncio API."""

import pickle

import numpy
import pytest
from ucxx import exceptions
from ucxx._lib import libucxx
from ucxx._lib.arr import Array


@pytest.fixture
def worker():
    worker = libucxx.UCXWorker(libucxx.UCXContext())
    yield worker
    worker.close()


def progress_until(worker, condition):
    while not condition():
        worker.progress()


def test_the_synchronous_layer_works_alone():
    worker = libucxx.UCXWorker(libucxx.UCXContext({}, (libucxx.Feature.TAG, libucxx.Feature.AM)))
    clients = []
    listener = libucxx.UCXListener.create(worker, 0, clients.append, ip="127.0.0.1")
    ep = libucxx.UCXEndpoint.create(worker, "127.0.0.1", listener.port)
    progress_until(worker, lambda: clients)
    accepted = listener.create_endpoint_from_conn_request(clients[0], True)
    got = Array(bytearray(3))
    requests = [
        ep.tag_send(Array(b"tag"), libucxx.UCXXTag(1)),
        accepted.tag_recv(got, libucxx.UCXXTag(1)),
        accepted.am_send(b"am"),
        ep.am_recv(),
    ]
    progress_until(worker, lambda: all(request.completed for request in requests))
    assert got.obj == b"tag" and bytes(requests[-1].recv_buffer) == b"am"
    with pytest.raises(exceptions.UCXInvalidParamError, match="UCP_FEATURE_STREAM"):
        ep.stream_send(b"").check_error()
    unmatched = worker.tag_recv(got, 2)
    worker.close()
    with pytest.raises(exceptions.UCXCanceledError):
        unmatched.check_error()
    assert not ep.alive and listener.closed


def test_a_request_that_is_dropped_rejects_its_client(worker):
    listener = libucxx.UCXListener.create(worker, 0, lambda request: None, ip="localhost")
    ep = worker.create_endpoint_from_hostname("localhost", listener.port)
    progress_until(worker, lambda: not ep.is_alive())
    with pytest.raises(exceptions.UCXRejectedError, match=f"127.0.0.1:{listener.port}"):
        ep.raise_on_error()
    calls = []
    ep.set_close_callback(calls.append, ["at once"])
    assert calls == ["at once"]


def test_a_request_makes_only_one_endpoint(worker):
    requests = []
    listener = libucxx.UCXListener.create(worker, 0, requests.append, ip="127.0.0.1")
    _client = libucxx.UCXEndpoint.create(worker, "127.0.0.1", listener.port)
    progress_until(worker, lambda: requests)
    assert listener.create_endpoint_from_conn_request(requests[0]).alive
    with pytest.raises(ValueError, match="used already"):
        listener.create_endpoint_from_conn_request(requests[0])


async def test_a_mask_picks_a_message_and_a_probe_gives_it_once(worker):
    ep = worker.create_endpoint_from_worker_address(libucxx.UCXAddress.create_from_worker(worker))
    ep.tag_send(b"masked", 0x1234)
    progress_until(worker, lambda: worker.tag_probe(0x34, libucxx.UCXXTagMask(0xFF)))
    probed, got = worker.tag_probe(0x34, 0xFF, remove=True), bytearray(6)
    request = worker.tag_recv_with_handle(got, probed)
    progress_until(worker, request.is_completed)
    await request.wait()
    assert (got, request.sender_tag, request.status) == (b"masked", libucxx.UCXXTag(0x1234), 0)
    with pytest.raises(ValueError, match="received already"):
        worker.tag_recv_with_handle(got, probed)


def test_a_closed_worker_refuses_every_call(worker):
    address = worker.get_address()
    worker.close()
    for call in (
        worker.progress,
        worker.get_address,
        worker.get_stats,
        lambda: worker.tag_recv(bytearray(), 0),
        lambda: worker.create_endpoint_from_worker_address(address),
    ):
        with pytest.raises(exceptions.UCXCloseError):
            call()


def test_addresses_and_tags_are_values(worker):
    address, tag = worker.get_address(), libucxx.UCXXTag(0x2A)
    assert set(pickle.loads(pickle.dumps([address, tag]))) == {address, tag}
    assert libucxx.UCXAddress.create_from_buffer(address).length == len(bytes(address))
    assert repr(tag) == "UCXXTag(0x2a)" and tag != libucxx.UCXXTagMask(0x2A)


def test_a_setting_with_a_nul_is_refused():
    with pytest.raises(exceptions.UCXConfigError, match="NUL"):
        libucxx.UCXContext({"TLS": "sm\0tcp"})


@pytest.mark.parametrize("values", [numpy.zeros((2, 3), order="F"), numpy.zeros((4, 6), "i2")[::2]])
def test_an_array_describes_its_memory(values):
    array, view = Array(values), memoryview(values)
    names = "nbytes itemsize ndim shape strides c_contiguous f_contiguous contiguous readonly"
    for name in names.split():
        assert getattr(array, name) == getattr(view, name), name
