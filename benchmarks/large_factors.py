"""Factor fits of files larger than the memory that they are allowed: time against size, and peak memory."""

from pathlib import Path

import numpy as np
from large_files import create, main, measured, reopen

import probgm as pg

WIDTHS = {"view1": 400, "view2": 100}
ROWS_AT_ONCE = 10_000


def true_loadings() -> dict[str, np.ndarray]:
    """Ten shared factors, and five more in each view."""
    rng = np.random.default_rng(0)
    loadings = {name: 0.4 * rng.standard_normal((width, 20)) for name, width in WIDTHS.items()}
    loadings["view1"][:, 15:] = loadings["view2"][:, 10:15] = 0
    return loadings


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


def measure(folder: Path, kind: str) -> dict:
    views = {name: reopen(folder / name, kind) for name in WIDTHS}
    fit, row = measured(lambda: pg.GFA().fit(views, progress=False))
    found, truth = np.vstack(list(fit.loadings.values())), np.vstack(list(true_loadings().values()))
    error = np.linalg.norm(found @ found.T - truth @ truth.T) / np.linalg.norm(truth @ truth.T)
    row |= {"factors": fit.n_factors, "sweeps": len(fit.trace), "converged": fit.converged}
    return row | {"covariance_error": error}


if __name__ == "__main__":
    main(__doc__, write, measure, [20_000, 200_000, 2_000_000], sum(WIDTHS.values()))
