"""Fit rows from disk that are over four times the cluster's memory.

Run it as `python benchmarks/larger_than_memory.py`. It writes 6.3 GB to a temporary folder, which
it removes. It needs Linux.
"""

import re
import tempfile
import time
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import wdro_fw as wdro
import workloads

FILES, ROWS, COLUMNS = 200, 30_000, 131
WORKERS, WORKER_BYTES = 2, 750_000_000


def write_file(folder: Path, number: int) -> None:
    """The columns of `stay`, with one set of coefficients for all files."""
    X, y, _, coef, _ = workloads.stay(ROWS, number)
    shared = workloads.stay(100).coef
    noise = np.random.default_rng(number).permutation(y - np.maximum(8 + X @ coef, 0))
    np.save(folder / f"X{number}.npy", X)
    np.save(folder / f"y{number}.npy", np.round(np.maximum(8 + X @ shared + noise, 0)))


def read_file(folder: Path, name: str, block_id: Any) -> np.ndarray:
    with (folder / f"reads of {name}").open("a") as log:
        log.write(".")
    return np.load(folder / f"{name}{block_id[0]}.npy")


def loopback_bytes() -> int:
    return int(re.findall(r"lo:\s*(\d+)", Path("/proc/net/dev").read_text())[0])


def peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def measure(client: Any, folder: Path) -> None:
    dask.compute([dask.delayed(write_file)(folder, number) for number in range(FILES)])
    X, y = (
        da.map_blocks(read_file, folder, name, chunks=chunks, meta=np.empty((0,) * len(chunks)))
        for name, chunks in [("X", ((ROWS,) * FILES, (COLUMNS,))), ("y", ((ROWS,) * FILES,))]
    )
    model = wdro.GWGLRegressor(workloads.stay(100).groups)
    start, sent = time.perf_counter(), loopback_bytes()
    solution = model.fit(X, y).solution_
    elapsed, sent = time.perf_counter() - start, loopback_bytes() - sent
    reads = (folder / "reads of X").stat().st_size / FILES
    start = time.perf_counter()
    X.sum().compute()
    print(f"X: {len(X):,} x {COLUMNS}, {X.nbytes / 1e9:.1f} GB,", end=" ")
    print(f"{X.nbytes / (WORKERS * WORKER_BYTES):.1f} times the cluster's memory limit")
    print(f"Fit: {solution.status}, gap {solution.gap:.0e}, {elapsed:.0f} s,", end=" ")
    print(f"{elapsed / (time.perf_counter() - start):.0f} times as long as X.sum()")
    print(f"Reads of X: {reads:.1f} (goal: at most 15)")
    print(f"Bytes moved between processes: {sent / 1e6:.0f} MB, {sent / X.nbytes:.1%} of X")
    print(f"Peak memory of the client: {peak_bytes() / 1e6:.0f} MB,", end=" ")
    print(f"{peak_bytes() / X.nbytes:.1%} of X (goal: under 10%)")
    print(f"Peak memory of a worker: {max(client.run(peak_bytes).values()) / 1e6:.0f} MB")


def main() -> None:
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=WORKERS, memory_limit=WORKER_BYTES, **local) as cluster,
        Client(cluster) as client,
    ):
        measure(client, Path(folder))


if __name__ == "__main__":
    main()
