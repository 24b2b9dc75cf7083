"""Transfers that are ordered on CUDA streams, on the CUDA double or a real driver."""

import pytest
from test_gpu import run, skip_without


def run_case(case, **environment):
    run(case, "gpu_order_cases.py", **environment)


@pytest.mark.parametrize("transports", ["all", "tcp,cuda_copy"])
@pytest.mark.parametrize(
    "case",
    [
        "queued_messages_lie_between_earlier_and_later_work",
        "a_batch_swaps_long_messages",
        "queued_puts_and_gets",
        "cancelling_releases_the_stream",
        "a_close_releases_the_stream",
        "plain_calls_keep_their_order_and_leave_the_loop_free",
    ],
)
def test_over_each_transport(case, transports):
    run_case(case, UCX_TLS=transports)


@pytest.mark.parametrize(
    "case",
    [
        "the_stream_waits_for_a_buffers_own",
        "a_matched_receive_outlasts_its_cancellation",
        "mistakes_are_refused_and_hold_nothing",
        "a_plain_receive_holds_no_stream_and_loses_no_message",
        "rmm_frames_leave_the_loop_free",
    ],
)
def test_once(case):
    run_case(case)


def test_a_frozen_peer_cannot_keep_the_stream_of_a_cancelled_receive():
    run_case("a_frozen_peer_cannot_keep_the_stream", UCX_TLS="tcp,cuda_copy")


def test_a_dask_comm_leaves_the_loop_free():
    pytest.importorskip("distributed")
    run_case("dask_comm")


@pytest.mark.parametrize("module", ["cupy", "torch"])
def test_the_streams_of_array_libraries(module):
    skip_without(module)
    run_case(f"{module}_stream")
