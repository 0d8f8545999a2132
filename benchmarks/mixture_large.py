"""Mixture fits of files larger than the memory that they are allowed: time against size, and peak memory."""

from pathlib import Path

import numpy as np
from large_files import create, main, measured, reopen
from memory import peak_mb
from scores import edge_f1

import probgm as pg

P = 50
WEIGHTS = (5, 3, 2)
ROWS_AT_ONCE = 50_000


def truth():
    return pg.simulate_mixture((100,) * len(WEIGHTS), P, seed=0)


def true_labels(n: int) -> np.ndarray:
    """A byte each, since they too must fit under the cap."""
    lots = np.repeat(np.arange(len(WEIGHTS), dtype=np.int8), WEIGHTS)
    return lots[np.random.default_rng(2).integers(len(lots), size=n, dtype=np.int8)]


def write(folder: Path, kind: str, n: int, missing: float) -> None:
    rng, drawn, labels = np.random.default_rng(1), truth(), true_labels(n)
    file = create(folder / "x", kind, (n, P))
    roots = np.linalg.cholesky(np.linalg.inv(drawn.precisions))
    for first in range(0, n, ROWS_AT_ONCE):
        groups = labels[first : first + ROWS_AT_ONCE]
        values = rng.standard_normal((len(groups), P))
        for group, (mean, root) in enumerate(zip(drawn.means, roots, strict=True)):
            values[groups == group] = mean + values[groups == group] @ root.T
        if missing:
            values[rng.random(values.shape) < missing] = np.nan
        file[first : first + len(values)] = values


def measure(folder: Path, kind: str) -> dict:
    values, rows_read = reopen(folder / "x", kind), []
    read = type(values).__getitem__

    def counted(array, rows):
        piece = read(array, rows)
        if array is values:
            rows_read.append(len(piece))
        return piece

    type(values).__getitem__ = counted
    fit, row = measured(lambda: pg.MixtureGGM().fit(values, stream=True, progress=False))
    row["passes"] = sum(rows_read) / values.shape[0]
    # Subgroups are numbered by falling weight, as the true ones are.
    right = (fit.labels.to_numpy() == true_labels(values.shape[0])).mean()
    row |= {"peak_with_labels_mb": peak_mb(), "groups": fit.n_groups, "converged": fit.converged}
    if fit.n_groups == len(WEIGHTS):
        row |= {"labels_right": right, "edge_f1": edge_f1(fit.precisions.to_numpy(), truth().precisions)}
    return row


if __name__ == "__main__":
    main(__doc__, write, measure, [50_000, 500_000, 5_000_000], P)
