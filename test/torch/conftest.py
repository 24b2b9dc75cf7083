import os

import pytest

# Ranks are forked from this process, which therefore must start no threads.
os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="1")
os.environ.update(UCX_NET_DEVICES="lo", GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")
for name in [name for name in os.environ if name.startswith("TORCH_NCCL_")]:
    del os.environ[name]
pytest.register_assert_rewrite("ranks")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
