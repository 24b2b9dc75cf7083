"""Wraps the functions of PyTorch that would refuse a backend written in Python, or crash on one."""

import functools
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d


@functools.cache
def mend_splitting() -> None:
    native, native_source = dist.ProcessGroup.split_group, distributed_c10d._get_split_source

    def split_group(
        parent: dist.ProcessGroup, ranks: list[int], *arguments: Any, **keywords: Any
    ) -> dist.ProcessGroup | None:
        """A rank that is left out gets no group, though its backend cannot answer None."""
        group = native(parent, ranks, *arguments, **keywords)
        return group if parent.rank() in ranks else None

    def get_split_source(parent: dist.ProcessGroup) -> Any:
        """new_group would hand our backend to NCCL, as a communicator to split."""
        source = native_source(parent)
        return None if source is not None and source.name() == "tagwire" else source

    dist.ProcessGroup.split_group = split_group
    distributed_c10d._get_split_source = get_split_source


@functools.cache
def mend_monitored_barrier() -> None:
    """PyTorch 2.10 refuses every backend but Gloo."""
    native = dist.monitored_barrier

    @functools.wraps(native)
    def monitored_barrier(
        group: Any = None, timeout: timedelta | float | None = None, wait_all_ranks: bool = False
    ) -> None:
        chosen = dist.group.WORLD if group is None else group
        if not isinstance(chosen, dist.ProcessGroup) or chosen.name() != "tagwire":
            return native(group, timeout, wait_all_ranks)
        if timeout is None:
            timeout = dist.default_pg_timeout
        elif not isinstance(timeout, timedelta):
            timeout = timedelta(seconds=timeout)
        chosen.monitored_barrier(timeout, wait_all_ranks)

    dist.monitored_barrier = distributed_c10d.monitored_barrier = monitored_barrier
