"""Rows that have factors to themselves.

Such a row leaves no residual, so the update of its weight cannot find it: that is a local optimum. Its
residual from the principal components of the other rows shows its noise, and that of a subgroup's member or
of a row with large factors stays small. This only proposes weights; later updates are the model's own.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from probgm.priors.contamination import Contamination

_FOLDS = 5
_FAR_ROWS = 96
_ORDINARY_ROWS = 160  # at least so many, evenly spaced


class Candidates(NamedTuple):
    """The rows whose factors are largest, and a sample of all rows."""

    positions: np.ndarray
    sizes: np.ndarray  # |E[z]|^2
    values: np.ndarray  # (rows, features) of all Gaussian views, in sds of the noise; fitted where not seen
    residuals: np.ndarray  # of those values; 0 where not seen
    design: np.ndarray  # (rows, terms), scaled so that all rows' X'X is I

    @staticmethod
    def among(positions: np.ndarray, sizes: np.ndarray, n_rows: int) -> np.ndarray:
        """Which of some rows to keep."""
        kept = positions % max(n_rows // _ORDINARY_ROWS, 1) == 0
        kept[np.argsort(-sizes)[:_FAR_ROWS]] = True
        return np.flatnonzero(kept)

    def with_those_of(self, other: Candidates, n_rows: int) -> Candidates:
        both = Candidates(*map(np.concatenate, zip(self, other, strict=True)))
        kept = Candidates.among(both.positions, both.sizes, n_rows)
        return Candidates(*(part[kept] for part in both))


def held_out_squares(
    prior: Contamination,
    rows: Candidates,
    widths: list[int],
    n_factors: int,
    squares: np.ndarray,
    counts: np.ndarray,
) -> np.ndarray:
    """(views, rows) `squares`, raised where the held-out residual shows that a row is wild."""
    n_rows, width = rows.values.shape
    rank = min(n_factors, width - 1, n_rows - n_rows // _FOLDS - 2)
    if rank < 1 or n_rows < 2 * _FOLDS:
        return squares
    # Rows of like size go to different folds, so that a subgroup is never held out whole.
    folds = np.argsort(np.argsort(rows.sizes)) % _FOLDS
    residuals, leverages = np.empty_like(rows.values), np.empty(n_rows)
    for fold in range(_FOLDS):
        out = folds == fold
        # The held-out rows had a part in the means, through which the others would betray their noise.
        hat = rows.design @ rows.design[out].T
        values = (
            rows.values
            + hat @ np.linalg.pinv(np.eye(out.sum()) - hat[out], 1e-6, hermitian=True) @ rows.values[out]
        )
        axes = _principal_axes(values[~out], rank)
        scores = values @ axes
        residuals[out] = values[out] - scores[out] @ axes.T
        leverages[out] = scores[out] ** 2 @ (1 / np.maximum((scores[~out] ** 2).sum(axis=0), 1e-300))
    sums = np.add.reduceat(residuals**2 * (rows.residuals != 0), np.cumsum([0, *widths[:-1]]), axis=1).T
    # The components' own error grows with a row's distance along them, as in regression.
    raised, expected = squares.copy(), np.maximum((1 + leverages) / (1 + np.median(leverages)), 1)
    for own, fitted, count in zip(sums, raised, counts, strict=True):
        if (some := count > 0).sum() < 2 * _FOLDS:
            continue
        own *= np.median(fitted[some] / count[some]) / max(np.median(own[some] / count[some]), 1e-300)
        free = 1 - rank / width  # the share of the cells that the residual is worth
        wild = prior.weights(own * free / expected, count * free) < 1
        fitted[wild] = np.maximum(fitted, own)[wild]
    return raised


def dependence(rows: Candidates, widths: list[int]) -> float:
    """The residuals' largest variance in any direction of a view, over what independent noise would show.

    Where the bound on the factors leaves some in the residuals, the rows' sums of squares have a tail that is
    so many times longer.
    """
    found = 1.0
    for own in np.split(rows.residuals, np.cumsum(widths[:-1]), axis=1):
        own = own[own.any(axis=1)]
        if len(own):
            own = own / np.sqrt((own**2).mean(axis=1, keepdims=True))  # or a wild row would be that direction
            edge = (np.sqrt(own.shape[0]) + np.sqrt(own.shape[1])) ** 2
            found = max(found, float(((own @ _principal_axes(own, 1)) ** 2).sum() / edge))
    return found


def _principal_axes(values: np.ndarray, rank: int) -> np.ndarray:
    """(features, rank), from the smaller of the two Gram matrices."""
    wide = values.shape[1] > len(values)
    gram = values @ values.T if wide else values.T @ values
    axes = eigh(gram, subset_by_index=(len(gram) - rank, len(gram) - 1), check_finite=False)[1]
    if wide:
        axes = values.T @ axes
    return axes / np.maximum(np.linalg.norm(axes, axis=0), 1e-300)
