"""Device memory, on the CUDA double or, with TEST_REAL_GPU set, on the real driver."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import ucxx
from conftest import STUCK, make_pair
from ucxx import _cuda_context

HERE = Path(__file__).resolve().parent
IS_REAL = bool(os.environ.get("TEST_REAL_GPU"))
DOUBLE = Path(
    os.environ.get("TEST_CUDA_DOUBLE") or HERE.parents[2] / "build/release/test/doubles/cuda/.libs"
)


def with_driver():
    """The environment of a process that uses the driver. The double has no device file."""
    if IS_REAL and "TEST_CUDA_DOUBLE" not in os.environ:
        return {}
    if not (DOUBLE / "libcuda.so.1").exists():
        pytest.skip(f"the CUDA double is not built in {DOUBLE}")
    folders = str(DOUBLE.resolve()), os.environ.get("LD_LIBRARY_PATH")
    return {"LD_LIBRARY_PATH": ":".join(filter(None, folders)), "UCX_CUDA_PATH": folders[0]}


def skip_without(module):
    if not IS_REAL:
        pytest.skip(f"{module} needs a real GPU; set TEST_REAL_GPU")
    if importlib.util.find_spec(module) is None:
        pytest.skip(f"{module} is not installed")


def run(case, cases="gpu_cases.py", **environment):
    environment |= with_driver()
    result = subprocess.run(
        [sys.executable, HERE / cases, case],
        env=os.environ | environment | {"TEST_STUCK": str(STUCK)},
        capture_output=True,
        text=True,
        timeout=2 * STUCK,
    )
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr


@pytest.mark.parametrize(
    ("transports", "mode"), [("all", "blocking"), ("tcp,cuda_copy", "blocking"), ("all", "thread")]
)
def test_every_call_moves_device_memory(transports, mode):
    run("every_call", UCX_TLS=transports, UCXPY_PROGRESS_MODE=mode)


def test_a_transfer_waits_for_its_buffers_stream():
    run("streams")


def test_unfit_buffers_are_refused():
    run("unfit_buffers")


def test_any_elements_move_and_immutable_arrays_are_not_filled():
    run("awkward_exporters")


@pytest.mark.skipif(IS_REAL, reason="only the double can count its calls")
def test_host_messages_do_not_ask_the_driver():
    run("host_messages")


def test_transfers_leave_another_threads_graph_capture_alone():
    run("beside_a_capture")


def test_pool_memory_is_copied_between_two_gpus():
    if IS_REAL and len(list(Path("/dev").glob("nvidia[0-9]*"))) < 2:
        pytest.skip("it needs two GPUs")
    run("two_gpus")


def test_a_cancelled_receive_loses_nothing():
    run("cancelled_receive")


@pytest.mark.parametrize("transports", ["all", "tcp,cuda_copy"])
@pytest.mark.parametrize("case", ["buffers_after_a_time_out", "one_sided"])
def test_device_memory_in(case, transports):
    run(case, UCX_TLS=transports)


def test_contexts_are_made_only_on_request_and_work_from_any_thread():
    run("contexts")


def test_a_tensor_is_exported_in_its_own_context():
    run("tensor_of_another_context")


def test_device_frames_keep_their_kind_through_a_process_with_a_context_or_without():
    run("two_processes")


def test_dask_carries_device_frames():
    pytest.importorskip("distributed")
    run("dask_comm")


def test_dask_relays_device_frames_without_a_context_and_makes_one_to_read_them():
    pytest.importorskip("distributed")
    run("dask_peers_without_a_context")


@pytest.mark.parametrize(
    ("module", "case", "torch_allocator"),
    [
        ("cupy", "cupy_arrays", ""),
        ("jax", "jax_arrays", ""),
        ("numba", "numba_arrays", ""),
        ("torch", "torch_tensors", "backend:native"),
        ("torch", "torch_tensors", "expandable_segments:True"),
        ("torch", "torch_tensors", "backend:cudaMallocAsync"),
    ],
)
def test_array_libraries(module, case, torch_allocator):
    skip_without(module)
    run(case, PYTORCH_CUDA_ALLOC_CONF=torch_allocator, XLA_PYTHON_CLIENT_PREALLOCATE="false")


async def test_host_traffic_makes_no_context():
    left, right = await make_pair()
    await left.send_multi([b"host"])
    assert (await right.recv_multi())[0].tobytes() == b"host"
    assert _cuda_context.existing_context() is None


def test_a_missing_driver_is_named(monkeypatch):
    _cuda_context._driver.cache_clear()
    monkeypatch.setattr(_cuda_context, "LIBRARY", "libabsent.so.1")
    with pytest.raises(ucxx.exceptions.UCXNoDeviceError, match="needs the NVIDIA driver"):
        _cuda_context.ensure_cuda_context()


def test_gpu_settings_have_pythons_defaults_unless_set(monkeypatch):
    defaults = {"MEMTYPE_CACHE": "n", "RNDV_FRAG_MEM_TYPE": "cuda", "MAX_RNDV_RAILS": "1"}
    assert ucxx.get_config().items() >= defaults.items()
    monkeypatch.setenv("UCX_RNDV_FRAG_MEM_TYPES", "host")
    ucxx.init({"CUDA_COPY_MAX_REG_RATIO": "0.5"})
    chosen = {"RNDV_FRAG_MEM_TYPE": "host", "CUDA_COPY_MAX_REG_RATIO": "0.5"}
    assert ucxx.get_config().items() >= chosen.items()


@pytest.mark.parametrize(
    ("windows", "mig", "ratio"), [((80, 128), 0, "1.0"), ((128, 1), 0, "0.1"), ((128,), 1, "0.1")]
)
def test_whole_allocations_are_registered_where_bar1_covers_them(monkeypatch, windows, mig, ratio):
    nvml_double = SimpleNamespace(
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetCount=lambda: len(windows),
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetMigMode=lambda gpu: [mig, mig],
        nvmlDeviceGetBAR1MemoryInfo=lambda gpu: SimpleNamespace(bar1Total=windows[gpu]),
        nvmlDeviceGetMemoryInfo=lambda gpu: SimpleNamespace(total=80),
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml_double)
    assert ucxx.get_config()["CUDA_COPY_MAX_REG_RATIO"] == ratio
