"""Mixture fits of files larger than the memory that they are allowed: time against size, and peak memory.

Each fit runs in a new process on one thread. The cap is `ulimit -d`, which counts all that a process
allocates. The peak is its largest resident set, Python and the libraries included. Linux only.
"""

import argparse
import re
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from large_factors import create, in_new_process, reopen
from threadpoolctl import threadpool_limits

import probgm as pg
from probgm.data.sources import RowSource

P = 50
WEIGHTS = (5, 3, 2)
ROWS_AT_ONCE = 50_000


def truth():
    return pg.simulate_mixture((100,) * len(WEIGHTS), P, seed=0)


def true_labels(n: int) -> np.ndarray:
    """A byte each, since they too must fit under the cap."""
    lots = np.repeat(np.arange(len(WEIGHTS), dtype=np.int8), WEIGHTS)
    return lots[np.random.default_rng(2).integers(len(lots), size=n, dtype=np.int8)]


def write(path: Path, kind: str, n: int, missing: float) -> None:
    rng, drawn, labels, file = np.random.default_rng(1), truth(), true_labels(n), create(path, kind, (n, P))
    roots = np.linalg.cholesky(np.linalg.inv(drawn.precisions))
    for first in range(0, n, ROWS_AT_ONCE):
        groups = labels[first : first + ROWS_AT_ONCE]
        values = rng.standard_normal((len(groups), P))
        for group, (mean, root) in enumerate(zip(drawn.means, roots, strict=True)):
            values[groups == group] = mean + values[groups == group] @ root.T
        if missing:
            values[rng.random(values.shape) < missing] = np.nan
        file[first : first + len(values)] = values


def measure(path: Path, kind: str, cap: int) -> dict:
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    values, read, rows_read = reopen(path, kind), RowSource.read, []

    def counted(source, span, check=False):
        rows_read.append(len(source.rows[span]))
        return read(source, span, check)

    RowSource.read = counted
    with threadpool_limits(1):
        wall, cpu = time.perf_counter(), time.process_time()
        fit = pg.MixtureGGM().fit(values, stream=True, progress=False)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        row = {"wall_s": wall, "cpu_s": cpu, "passes": sum(rows_read) / len(values), "peak_mb": peak() / 1e6}
        # Subgroups are numbered by falling weight, as the true ones are.
        right = (fit.labels.to_numpy() == true_labels(len(values))).mean()
    row |= {"peak_with_labels_mb": peak() / 1e6, "groups": fit.n_groups, "converged": fit.converged}
    if fit.n_groups == len(WEIGHTS):
        found, true = np.triu(fit.precisions.to_numpy() != 0, 1), np.triu(truth().precisions != 0, 1)
        row |= {"labels_right": right, "edge_f1": 2 * (found & true).sum() / (found.sum() + true.sum())}
    return row


def peak() -> int:
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[50_000, 500_000, 5_000_000])
    parser.add_argument("--formats", nargs="+", choices=["npy", "hdf5", "zarr"], default=["npy"])
    parser.add_argument("--missing", type=float, default=0.0)
    parser.add_argument("--cap", type=float, default=5e8, help="in bytes; a quarter of 5,000,000 rows")
    parser.add_argument("--scratch", type=Path, help="a folder with 400 bytes free for each row")
    given = parser.parse_args()
    for kind in given.formats:
        for n in given.rows:
            with tempfile.TemporaryDirectory(dir=given.scratch) as folder:
                in_new_process(write, Path(folder) / "x", kind, n, given.missing)
                row = in_new_process(measure, Path(folder) / "x", kind, int(given.cap))
            row = {"format": kind, "rows": n, "missing": given.missing, "data_mb": n * P * 8e-6} | row
            print(
                ", ".join(
                    f"{name} {value:.5g}" if isinstance(value, float) else f"{name} {value}"
                    for name, value in row.items()
                ),
                flush=True,
            )
