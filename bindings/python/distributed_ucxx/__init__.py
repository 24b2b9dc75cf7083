"""Dask's ucx:// and ucxx:// on Tagwire. `distributed` imports this module by its name."""

from distributed.comm.registry import backends

from distributed_ucxx.comm import UCXX, UCXXBackend, UCXXConnector, UCXXListener

__all__ = ["UCXX", "UCXXBackend", "UCXXConnector", "UCXXListener"]

backends["ucx"] = UCXXBackend("ucx://")
backends["ucxx"] = UCXXBackend("ucxx://")
