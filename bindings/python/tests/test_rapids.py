"""The helpers, and the parts of the synchronous layer, that programs written for RAPIDS use."""

import logging
import multiprocessing
import sys
import threading
import time

import numpy
import pytest
import ucxx
from conftest import STUCK
from ucxx import testing, utils
from ucxx._lib import arr, libucxx


@pytest.mark.parametrize("mode", ["blocking", "thread", "thread-polling"])
def test_frames_cross_in_the_synchronous_layer(mode):
    worker = libucxx.UCXWorker(libucxx.UCXContext())
    started = threading.Event()
    worker.set_progress_thread_start_callback(started.set)
    if mode == "blocking":
        worker.init_blocking_progress_mode()
    else:
        worker.start_progress_thread(polling_mode=mode != "thread")
        assert started.wait(STUCK)
    ep = worker.create_endpoint_from_worker_address(worker.get_address())
    frames = [b"", b"a" * 3000, b"b" * 4000, b"c" * 4000, b"d" * 1_000_000]
    receive = ep.tag_recv_multi(libucxx.UCXXTag(3))
    send = ep.tag_send_multi(tuple(map(arr.Array, frames)), libucxx.UCXXTag(3))
    testing.wait_requests(worker, mode, send)
    testing.wait_requests(worker, mode, [send, receive])
    assert [frame.tobytes() for frame in receive.py_buffers] == frames
    with pytest.raises(ucxx.exceptions.UCXIOError, match="did not come from"):
        testing.wait_requests(worker, mode, [ep.tag_send(b"plain", 3), ep.tag_recv_multi(3)])
    worker.stop_progress_thread()
    assert "ucxx-progress" not in [thread.name for thread in threading.enumerate()]
    worker.close()


def test_processes_are_joined_and_ended():
    spawn = multiprocessing.get_context("spawn")
    good, bad, stuck = (
        spawn.Process(target=target, args=(argument,))
        for target, argument in ((sys.exit, 0), (sys.exit, 3), (time.sleep, 999))
    )
    for process in good, bad, stuck:
        process.start()
    testing.join_processes([good, bad], STUCK)
    testing.terminate_process(good)
    with pytest.raises(RuntimeError, match="exit code: 3"):
        testing.terminate_process(bad)
    with pytest.raises(RuntimeError, match="still running"):
        testing.join_processes([stuck], 0.01)
    with pytest.raises(RuntimeError, match="exit code: -9"):
        testing.terminate_process(stuck, STUCK)


def test_arrays():
    array = arr.asarray(numpy.arange(3, dtype="<u2"))
    assert arr.asarray(array) is array and array.copy_to_host().tolist() == [0, 0, 1, 0, 2, 0]


def test_the_logger_prints_each_line_once(python):
    script = "import ucxx; ucxx.get_ucxpy_logger(); ucxx.utils.get_ucxpy_logger().info('hello')"
    (line,) = python(script, UCXPY_LOG_LEVEL="info").communicate()[1].splitlines()
    assert line.endswith("UCXPY INFO hello") and not logging.getLogger("ucx").handlers


def test_formats(capsys):
    assert list(map(utils.format_bytes, (5, 1536, 3 << 40))) == ["5 B", "1.50 KiB", "3.00 TiB"]
    assert list(map(utils.format_time, (2e-8, 0.0025, 90))) == ["20.000 ns", "2.500 ms", "90.000 s"]
    assert list(map(utils.parse_bytes, (7, "2 kB", "1MiB", "1.5G"))) == [7, 2000, 1 << 20, 15e8]
    assert (utils.hmean(numpy.array([1, 3])), utils.hmean([])) == (1.5, 0)
    utils.print_separator(length=3)
    utils.print_key_value("key", 1, key_length=4)
    assert capsys.readouterr().out == "---\nkey  | 1\n"
