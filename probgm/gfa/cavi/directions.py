"""The leading directions of a whitened matrix that stand above what its noise would reach."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, lapack

from probgm.gfa.cavi import stacks

POWER_STEPS = 2
TILE_CELLS = 1 << 18

_EXACT_SIDE = 700  # up to here a Gram matrix's eigenvectors cost less than iterating
_FIRST_MARGIN = 2  # times the longer side: the first factors must be plain, as their noise level is a guess

# A factor pays for itself in variational PCA once its signal is 2.5 times what noise alone reaches
# (Nakajima, Tomioka, Sugiyama and Babacan 2015). Those a little short of that are worth a trial.
_PROMISING = 1.6


class Candidates(NamedTuple):
    loadings: np.ndarray  # (features of all views, candidates), for the whitened residual
    gains: np.ndarray  # the nats that each is expected to add


class DirectionSearch(NamedTuple):
    room: int
    estimate_noise: bool
    exact: bool
    rng: np.random.Generator
    terms: int
    used: int  # factors, each of which has taken a dimension from the samples
    leverage: float  # the dimensions that they have taken from these features

    def run(
        self,
        residual: np.ndarray,
        cells: float,
        row_squares: float,
        column_counts: np.ndarray,
        n_samples: int,
        alone: bool = False,
    ) -> Candidates:
        """The directions that stand above the noise. Unless `alone`, they are taken out of `residual`."""
        # The sides of a complete matrix whose noise would reach as far.
        height, width = column_counts @ column_counts / column_counts.sum(), row_squares / cells
        free = max(height - max(self.terms, 1), 1)  # the data are centred, with or without an intercept
        estimate = self.estimate_noise and not alone
        # An estimate of the noise needs half of the directions left over.
        most = min(self.room, int(min(free, width) / 2 if estimate else min(free, width) - 1))
        reach = _reach(max(height - self.used, height / 2), max(width - self.leverage, width / 2))
        plain = max(reach, _FIRST_MARGIN * max(height, width)) if estimate else reach
        if most < 1:
            return Candidates(np.zeros((residual.shape[1], 0)), np.zeros(0))
        # With very few samples, the fitted noise is below what is left in each direction.
        total = np.einsum("nd,nd->n", residual, residual).sum(dtype=float)
        level = max(total / cells * height / max(free - self.used, 1), 1.0)
        exact = self.exact or min(residual.shape) <= _EXACT_SIDE
        tried = most if exact else min(most, 64 if estimate else 10)
        while True:
            if exact:
                strengths, left = _exact_directions(residual, tried, 0.0 if estimate else reach)
            else:
                strengths, left = _iterated_directions(residual, tried, self.rng)
            noise = np.full(len(strengths), level)
            if estimate:
                taken = np.arange(1, len(strengths) + 1)
                remaining = total - np.cumsum(strengths)
                noise = np.maximum(remaining / cells, 1e-6) / ((free - taken) / height * (1 - taken / width))
            passing = np.flatnonzero(strengths > noise * plain)
            # If none is plain the strongest is still tried, as many rows make a faint factor certain.
            count = passing[-1] + 1 if len(passing) else int((strengths[:1] > noise[:1] * reach).sum())
            if count < tried or tried == most:
                break
            tried = min(most, 3 * tried)
        left = left[:, :count]
        right = left.T @ residual
        if count and not alone:
            for tile in stacks.tiles(len(left), max(16, TILE_CELLS // residual.shape[1])):
                residual[tile] -= left[tile] @ right
        gains = _gain(strengths[:count] / noise[count - 1 : count], height, width)
        return Candidates(right.T * (np.sqrt(n_samples) / column_counts[:, None]), gains)


def _reach(height: float, width: float) -> float:
    """The squared singular value of a promising direction, in unit noise."""
    return height + width + np.sqrt(height * width) * (_PROMISING + 1 / _PROMISING)


def _gain(strengths: np.ndarray, height: float, width: float) -> np.ndarray:
    """The free energy that variational PCA gains from directions with these squared singular values."""
    excess = strengths - height - width
    signal = (excess + np.sqrt(np.maximum(excess**2 - 4 * height * width, 0))) / 2
    signal = np.maximum(signal, 0)
    return (signal - height * np.log1p(signal / height) - width * np.log1p(signal / width)) / 2


def _exact_directions(matrix: np.ndarray, most: int, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Squared singular values, falling, and their left vectors. None, quickly, if all are below `least`."""
    wide = matrix.shape[0] <= matrix.shape[1]
    gram = matrix @ matrix.T if wide else matrix.T @ matrix
    if least and _is_positive_definite(np.float32(least) * np.eye(len(gram), dtype=gram.dtype) - gram):
        return np.zeros(0), matrix[:, :0]
    # Only the wanted eigenvectors are found: those above `least`, or else the first `most`.
    if least:
        strengths, vectors = eigh(gram, subset_by_value=(least, np.inf), check_finite=False)
    else:
        first = max(len(gram) - most, 0)
        strengths, vectors = eigh(gram, subset_by_index=(first, len(gram) - 1), check_finite=False)
    count = min(most, int((strengths > 1e-6 * strengths.max(initial=0)).sum()))
    strengths, vectors = strengths[::-1][:count].astype(float), vectors[:, ::-1][:, :count]
    if wide:
        return strengths, vectors.astype(np.float32)
    return strengths, matrix @ (vectors / np.sqrt(strengths)).astype(np.float32)


def _is_positive_definite(matrix: np.ndarray) -> bool:
    factorise = lapack.get_lapack_funcs("potrf", (matrix,))
    return not factorise(matrix.T, overwrite_a=True, clean=False)[1]


def _iterated_directions(
    matrix: np.ndarray, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The same by randomised subspace iteration."""
    left = np.empty((len(matrix), most + 6), np.float32)
    # Dealt out by the rows' norms, the random start does not depend on the order of the rows.
    left[np.argsort(np.einsum("nd,nd->n", matrix, matrix))] = rng.standard_normal(left.shape)
    for _ in range(POWER_STEPS):
        left = np.linalg.qr(matrix @ (left.T @ matrix).T)[0]
    strengths, vectors = _exact_directions(left.T @ matrix, most, 0.0)
    return strengths, left @ vectors
