"""What the benchmarks on files larger than memory share: the files, the measures and the command line.

Each fit runs in a new process on one thread. The cap is `ulimit -d`, which counts all that a process
allocates. The peak is its largest resident set, Python and the libraries included. Linux only.
"""

import resource
import tempfile
from pathlib import Path

import h5py
import numpy as np
from measures import in_new_process, installed, parser, show, timed
from memory import peak_mb
from threadpoolctl import threadpool_limits


def create(path: Path, kind: str, shape: tuple[int, int]):
    if kind == "npy":
        return np.lib.format.open_memmap(path, "w+", float, shape)
    if kind == "hdf5":
        return h5py.File(path, "w").create_dataset("values", shape, float)
    import zarr

    return zarr.create_array(path, shape=shape, chunks=(2000, shape[1]), dtype=float)


def reopen(path: Path, kind: str):
    if kind == "npy":
        return np.load(path, mmap_mode="r")
    if kind == "hdf5":
        return h5py.File(path)["values"]
    import zarr

    return zarr.open_array(path, mode="r")


def measured(fit):
    """What `fit()` returns, and its cost."""
    with threadpool_limits(1):
        result, seconds = timed(fit)
    return result, {"wall_s": seconds.wall, "cpu_s": seconds.cpu, "peak_mb": peak_mb()}


def capped(cap: int, measure, *arguments):
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    return measure(*arguments)


def main(description: str, write, measure, rows: list[int], columns: int) -> None:
    """For each size, `write(folder, kind, n, missing)`, and then print `measure(folder, kind)`."""
    arguments = parser(description)
    arguments.add_argument("--rows", type=int, nargs="+", default=rows)
    arguments.add_argument("--formats", nargs="+", choices=["npy", "hdf5", "zarr"], default=["npy"])
    arguments.add_argument("--missing", type=float, default=0.0)
    quarter = 8 * columns * max(rows) / 4
    arguments.add_argument(
        "--cap", type=float, default=quarter, help=f"bytes; a quarter of {max(rows):,} rows"
    )
    arguments.add_argument(
        "--scratch", type=Path, help=f"a folder with {8 * columns} bytes free for each row"
    )
    given = arguments.parse_args()
    for kind in given.formats:
        if kind == "zarr" and not installed("zarr"):
            continue
        for n in given.rows:
            with tempfile.TemporaryDirectory(dir=given.scratch) as folder:
                in_new_process(write, Path(folder), kind, n, given.missing)
                row = in_new_process(capped, int(given.cap), measure, Path(folder), kind)
            show([{"format": kind, "rows": n, "missing": given.missing, "data_mb": 8e-6 * n * columns} | row])
