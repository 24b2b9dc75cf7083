"""Shuffles a dataframe and rechunks an array on a Dask cluster that talks over ucx://.

pip install "dask[array,dataframe]"
"""

from typing import Any

import dask.array
import dask.dataframe
import numpy
from distributed import Client, LocalCluster


def run_jobs() -> None:
    values = numpy.arange(500_000)
    frame: Any = dask.dataframe.from_dict({"key": values % 1000, "value": values}, npartitions=8)
    sums = (
        frame.shuffle("key").map_partitions(lambda part: part.groupby("key").value.sum()).compute()
    )
    print("shuffle:", sums.sort_index().tolist() == values.reshape(-1, 1000).sum(axis=0).tolist())

    matrix = values.reshape(500, 1000)
    columns = dask.array.from_array(matrix, chunks=(100, -1)).rechunk((-1, 100), method="p2p")
    print("rechunk:", numpy.array_equal(columns.compute(), matrix))


if __name__ == "__main__":
    cluster = LocalCluster(
        protocol="ucx", host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None
    )
    with cluster, Client(cluster):
        run_jobs()
