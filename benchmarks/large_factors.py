"""Factor fits of files larger than the memory that they are allowed: time against size, and peak memory.

Each fit runs in a new process on one thread. The cap is `ulimit -d`, which counts all that a process
allocates. The peak is its largest resident set, Python and the libraries included. Linux only.
"""

import argparse
import re
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import h5py
import numpy as np
import zarr
from factor_problems import show
from threadpoolctl import threadpool_limits

import probgm as pg

WIDTHS = {"view1": 400, "view2": 100}
ROWS_AT_ONCE = 10_000


def true_loadings() -> dict[str, np.ndarray]:
    """Ten shared factors, and five more in each view."""
    rng = np.random.default_rng(0)
    loadings = {name: 0.4 * rng.standard_normal((width, 20)) for name, width in WIDTHS.items()}
    loadings["view1"][:, 15:] = loadings["view2"][:, 10:15] = 0
    return loadings


def create(path: Path, kind: str, shape: tuple[int, int]):
    if kind == "npy":
        return np.lib.format.open_memmap(path, "w+", float, shape)
    if kind == "hdf5":
        return h5py.File(path, "w").create_dataset("values", shape, float)
    return zarr.create_array(path, shape=shape, chunks=(2000, shape[1]), dtype=float)


def reopen(path: Path, kind: str):
    if kind == "npy":
        return np.load(path, mmap_mode="r")
    return h5py.File(path)["values"] if kind == "hdf5" else zarr.open_array(path, mode="r")


def write(folder: Path, kind: str, n: int, missing: float) -> None:
    rng, loadings = np.random.default_rng(1), true_loadings()
    files = {name: create(folder / name, kind, (n, width)) for name, width in WIDTHS.items()}
    for first in range(0, n, ROWS_AT_ONCE):
        factors = rng.standard_normal((min(ROWS_AT_ONCE, n - first), 20))
        for name, file in files.items():
            values = factors @ loadings[name].T + rng.standard_normal((len(factors), WIDTHS[name]))
            if missing:
                values[rng.random(values.shape) < missing] = np.nan
            file[first : first + len(values)] = values


def measure(folder: Path, kind: str, cap: int) -> dict:
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    views = {name: reopen(folder / name, kind) for name in WIDTHS}
    with threadpool_limits(1):
        wall, cpu = time.perf_counter(), time.process_time()
        fit = pg.GFA().fit(views, progress=False)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    found, truth = np.vstack(list(fit.loadings.values())), np.vstack(list(true_loadings().values()))
    error = np.linalg.norm(found @ found.T - truth @ truth.T) / np.linalg.norm(truth @ truth.T)
    row = {"wall_s": wall, "cpu_s": cpu, "peak_mb": peak / 1e6, "factors": fit.n_factors}
    return row | {"sweeps": len(fit.trace), "converged": fit.converged, "covariance_error": error}


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 200_000, 2_000_000])
    parser.add_argument("--formats", nargs="+", choices=["npy", "hdf5", "zarr"], default=["npy"])
    parser.add_argument("--missing", type=float, default=0.0)
    parser.add_argument("--cap", type=float, default=2e9, help="in bytes; a quarter of 2,000,000 rows")
    parser.add_argument("--scratch", type=Path, help="a folder with 4 kB free for each row")
    given = parser.parse_args()
    for kind in given.formats:
        for n in given.rows:
            with tempfile.TemporaryDirectory(dir=given.scratch) as folder:
                in_new_process(write, Path(folder), kind, n, given.missing)
                row = in_new_process(measure, Path(folder), kind, int(given.cap))
            show([{"format": kind, "rows": n, "missing": given.missing, "data_mb": n * 4e-3} | row])
