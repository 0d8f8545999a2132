"""Sparse counts: speed and accuracy beside fastglmpca and PCA of logarithms, and growth with the cells.

Those two are given the number of factors, and probgm finds it. Accuracy on simulated counts is the span: the
mean multiple correlation of the true factors with those found. On real ones it is the five-fold accuracy of
15 nearest neighbours for the cell type.
"""

import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measures import in_new_process, installed, parser, show, timed
from memory import peak_mb
from problems import read
from scipy import sparse
from scipy.sparse.linalg import svds
from threadpoolctl import threadpool_limits

import probgm as pg

_FASTGLMPCA = """
library(fastglmpca); library(Matrix); set.seed(1); invisible(set_fastglmpca_threads(1))
Y <- as(matrix(readBin("y.bin", "double", {size}), {genes}), "CsparseMatrix"); Y <- Y[rowSums(Y) > 0, ]
used <- system.time(fit <- fit_glmpca_pois(Y, K = {k}, verbose = FALSE))
writeBin(as.double(c(used[1] + used[2], fit$V %*% diag(fit$d))), "out.bin")
"""


def cells(n: int, genes: int, k: int, seed: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """Negative binomial counts as CSR, nine tenths zero, with their depths and factors."""
    rng = np.random.default_rng(seed)
    factors, depths = rng.standard_normal((n, k)), rng.lognormal(0, 0.5, n)
    loadings = rng.normal(0, 0.6, (genes, k)) * (rng.random((genes, k)) < 0.1)
    size, levels, parts = rng.uniform(2, 10, genes), rng.normal(-3.2, 1.3, genes), []
    for first in range(0, n, 3000):
        rates = depths[first : first + 3000, None] * np.exp(
            levels + factors[first : first + 3000] @ loadings.T
        )
        parts.append(sparse.csr_array(rng.poisson(rng.gamma(size, rates / size))))
    return sparse.vstack(parts), depths, factors


def ours(counts: Any, depths: np.ndarray) -> np.ndarray:
    model = pg.GFA(likelihoods={"rna": "negative_binomial"})
    return model.fit({"rna": counts}, offsets=depths, progress=False).factors.to_numpy()


def logs_then_pca(counts: np.ndarray, depths: np.ndarray, k: int) -> np.ndarray:
    logs = np.log1p(counts * (np.median(depths) / depths)[:, None])
    left, strengths, _ = svds(logs - logs.mean(axis=0), k, random_state=0)
    return left * strengths


def fastglmpca(counts: np.ndarray, k: int) -> tuple[np.ndarray, float]:
    with tempfile.TemporaryDirectory() as folder:
        np.ascontiguousarray(counts, float).tofile(Path(folder, "y.bin"))
        code = _FASTGLMPCA.format(size=counts.size, genes=counts.shape[1], k=k)
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        run = partial(subprocess.run, text=True, check=True, capture_output=True)
        run(["Rscript", "-"], input=code, cwd=folder, env=environment)
        out = np.fromfile(Path(folder, "out.bin"))
    return out[1:].reshape(k, -1).T, out[0]


def span(truth: np.ndarray, found: np.ndarray) -> float:
    found = np.column_stack([np.ones(len(found)), found])
    left = truth - found @ np.linalg.lstsq(found, truth)[0]
    return np.sqrt(1 - left.var(axis=0) / truth.var(axis=0)).mean()


def neighbours(types: Any, found: np.ndarray) -> float:
    from sklearn.model_selection import cross_val_score
    from sklearn.neighbors import KNeighborsClassifier

    return cross_val_score(KNeighborsClassifier(15), found, types, cv=5).mean()


def compare(
    name: str, counts: Any, depths: Any, k: int, accuracy: Callable[[Any], float], peer: bool
) -> dict:
    """In processor seconds on one thread."""
    found, seconds = timed(lambda: ours(counts, depths))
    row = {"problem": name, "seconds": seconds.cpu, "factors": found.shape[1], "accuracy": accuracy(found)}
    row["PCA's"] = accuracy(logs_then_pca(counts, depths, k))
    if peer and installed("fastglmpca", in_r=True):
        theirs, their_seconds = fastglmpca(counts, k)
        row |= {"fastglmpca's": accuracy(theirs), "times faster": their_seconds / seconds.cpu}
    return row


def atlas(folder: Path, n: int) -> dict:
    """The whole process's memory, the libraries and the CSR matrix included."""
    counts, side = sparse.load_npz(folder / f"{n}.npz"), np.load(folder / "side.npz")
    loaded = peak_mb()
    with threadpool_limits(1):
        found, seconds = timed(lambda: ours(counts, side["depths"][:n]))
    row = {"cells": n, "seconds": seconds.cpu, "peak MB": peak_mb(), "dense MB": 8e-6 * n * counts.shape[1]}
    return row | {"MB before": loaded, "factors": found.shape[1], "span": span(side["factors"][:n], found)}


if __name__ == "__main__":
    arguments = parser(__doc__, real_data=True)
    arguments.add_argument("--seeds", type=int, nargs="*", default=range(100, 110))
    arguments.add_argument("--atlas", type=int, nargs="*", default=[12_500, 25_000, 50_000], metavar="CELLS")
    arguments.add_argument("--no-peer", action="store_true", help="fastglmpca takes minutes")
    given, rows = arguments.parse_args(), []
    with threadpool_limits(1):
        for seed in given.seeds:
            counts, depths, factors = cells(3000, 1500, 10, seed)
            peer = not given.no_peer and seed == given.seeds[0]
            rows.append(
                compare(f"cells, seed {seed}", counts.toarray(), depths, 10, partial(span, factors), peer)
            )
        if given.data and installed("sklearn"):
            counts, labels = (read(given.data, f"pbmc_facs/{name}") for name in ("counts", "labels"))
            accuracy, depths = partial(neighbours, labels["celltype"]), labels["total_counts"].to_numpy()
            rows.append(compare("pbmc_facs", counts.to_numpy(), depths, 20, accuracy, not given.no_peer))
    show(rows)
    if given.atlas:
        counts, depths, factors = cells(max(given.atlas), 2000, 20, 100)
        with tempfile.TemporaryDirectory() as name:
            np.savez(Path(name, "side.npz"), depths=depths, factors=factors)
            for n in given.atlas:
                sparse.save_npz(Path(name, f"{n}.npz"), counts[:n], compressed=False)
            show([in_new_process(atlas, Path(name), n) for n in given.atlas])
