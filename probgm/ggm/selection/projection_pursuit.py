"""Projection pursuit: cheap searches for clusters, which give the solver its starts.

In many dimensions, noisy correlated variables swamp the distances between samples, and EM stays where it
began. So small dense mixtures are fitted to small sets of variables, many sets and starts in one batch,
and the best one is passed on. Data is (p, n) here and responsibilities are (..., K, n).
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probgm.ggm.em.estep import normalise
from probgm.ggm.em.factors import leading

_WIDTH = 10  # variables in a neighbourhood
_WIDEST = 30  # variables in any dense mixture
_TRIES = 24
_AMPLE_SAMPLES = 600
_RIDGE = 1e-3
_LOG_TINY = -30.0

Sweep = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Clustering(NamedTuple):
    responsibilities: np.ndarray  # (K, n)
    gain: float  # in log likelihood over one Gaussian
    parameters: float  # how many more it has than one Gaussian
    chance: float  # the gain per parameter that the same search finds in one Gaussian

    @property
    def z_score(self) -> float:
        """How far the gain is above chance, in about its standard deviations."""
        return float((self.gain - self.chance * self.parameters) / np.sqrt(self.parameters))


class ProjectionPursuit:
    """Searches for clusters in low-dimensional projections of complete rows.

    `n_samples` are those of the whole data. The fewer they are, the more local optima, and the more tries.
    """

    def __init__(self, values: np.ndarray, rng: np.random.Generator, n_samples: int) -> None:
        self._effort = float(np.clip(_AMPLE_SAMPLES / n_samples, 1, 8))
        self._centred = centred = values.T - values.mean(axis=0)[:, None]
        spread = centred.std(axis=1, keepdims=True)
        self.columns = np.ascontiguousarray(centred / np.where(spread > 0, spread, 1))
        self.p, self.n = self.columns.shape
        self.rng = rng

    @cached_property
    def _correlation(self) -> np.ndarray:
        return self.columns @ self.columns.T / self.n

    @cached_property
    def _components(self) -> np.ndarray:
        """(m, n): the scores of the leading principal components, the first one first."""
        count = min(self.p, self.n - 1, _WIDTH)
        if self.p <= self.n:
            return leading(self._correlation, count)[1].T @ self.columns
        sizes, axes = leading(self.columns.T @ self.columns, count)
        return (axes * np.sqrt(np.maximum(sizes, 0))).T

    @cached_property
    def _projections(self) -> np.ndarray:
        """(B, m, n): the leading principal components, the least Gaussian variables, and neighbourhoods."""
        width = max(min(_WIDTH, self.n // 8), 1)
        if self.p <= width:
            return self.columns[None]
        squares = self.columns**2
        non_normality = (squares * self.columns).mean(axis=1) ** 2 + ((squares**2).mean(axis=1) - 3) ** 2 / 4
        order = np.argsort(-non_normality)
        sets, covered = [order[:width]], np.zeros(self.p, bool)
        for variable in order:
            if not covered[variable]:
                sets.append(np.argsort(-np.abs(self._correlation[variable]))[:width])
                covered[sets[-1][: width // 2 + 1]] = True
        return np.concatenate([self._components[None, :width], self.columns[np.array(sets)]])

    @cached_property
    def _white_projections(self) -> np.ndarray:
        return _whiten(self._projections)

    def kmeans(self, k: int, as_published: bool = False) -> np.ndarray:
        """Responsibilities from the tightest of a few runs of k-means, or of 100 on the unscaled columns."""
        columns, tries, sweeps = (self._centred, 100, 50) if as_published else (self.columns, 4, 15)
        members = self._seed(np.broadcast_to(columns, (tries, self.p, self.n)), k)
        norms = (columns**2).sum(axis=0)
        for _ in range(sweeps):
            counts = np.maximum(members.sum(axis=2, keepdims=True), 2)
            centres = members @ columns.T / counts
            distances = norms - 2 * centres @ columns + (centres**2).sum(axis=2, keepdims=True)
            spread, previous = (distances * members).sum(axis=(1, 2)), members
            # Hartigan's rule: a row is compared with its own centre as that would be without it.
            members = _one_hot(-distances * counts / (counts + 1 - 2 * members))
            if np.array_equal(members, previous):
                break
        return previous[spread.argmin()]

    def by_means(self, k: int, least: float = 0.0) -> Clustering:
        """The best mixture found of k components with one covariance matrix and sparse means.

        Those with a weight under `least` come last.
        """
        tries = int(np.ceil(16 * self._effort / len(self._projections)))
        seeded = np.concatenate(
            [(self._projections, self._white_projections)[i % 3 == 2] for i in range(tries)]
        )
        white = np.tile(self._white_projections, (tries, 1, 1))
        seeds = self._seed(seeded, k)
        shares, _ = _best_of_batch(_common_covariance_sweep, white, seeds, (8, 16), least)
        return self.sharpen(shares)

    def by_components(self, k: int, count: int) -> Clustering:
        """The best mixture found with one covariance matrix, in the first `count` principal components."""
        scores = self._components[: max(min(count, self.n // 8), 1)]
        half = int(_TRIES * self._effort / 2)
        white = np.tile(_whiten(scores[None]), (2 * half, 1, 1))
        seeds = self._seed(np.concatenate([white[:half], np.tile(scores, (half, 1, 1))]), k)
        shares, gain = _best_of_batch(_common_covariance_sweep, white, seeds, (10, 20))
        return Clustering(shares, gain, (k - 1) * (len(scores) + 1), chance=1.0)

    def sharpen(self, shares: np.ndarray) -> Clustering:
        """Refit a mixture with one covariance matrix on just the variables that tell its components apart."""
        for _ in range(2):
            chosen = self._discriminating(shares)
            shares, gain = _best_of_batch(
                _common_covariance_sweep, _whiten(self.columns[chosen][None]), shares[None], (10,)
            )
        return Clustering(shares, gain, (len(shares) - 1) * (len(chosen) + 1), chance=2.0)

    def by_networks(self) -> Clustering:
        """The best mixture found of two components with their own covariances, from random starts."""
        whole = self.p <= min(_WIDEST, self.n // 20)
        white = _whiten(self.columns[None]) if whole else self._white_projections
        white = np.tile(white, (int(np.ceil(6 * self._effort / len(white))), 1, 1))
        _, shares = normalise(self.rng.standard_normal((len(white), 2, self.n)))
        shares, gain = _best_of_batch(_own_covariance_sweep, white, shares, (10, 15))
        m = white.shape[1]
        return Clustering(shares, gain, 1 + m * (m + 3) / 2, chance=0.9)

    def _seed(self, projections: np.ndarray, k: int) -> np.ndarray:
        """(B, k, n): each row given to the nearest of k rows drawn as in k-means++."""
        batch, norms = np.arange(len(projections)), np.einsum("bmn,bmn->bn", projections, projections)
        distances = np.empty((len(projections), k, self.n))
        odds = np.ones_like(norms)
        for component in range(k):
            cumulative = odds.cumsum(axis=1)
            drawn = (cumulative < self.rng.random((len(projections), 1)) * cumulative[:, -1:]).sum(axis=1)
            products = (projections[batch, :, drawn][:, None] @ projections)[:, 0]
            distances[:, component] = norms - 2 * products + norms[batch, drawn][:, None]
            odds = np.maximum(distances[:, : component + 1].min(axis=1), 0)
        return _one_hot(-distances)

    def _discriminating(self, shares: np.ndarray) -> list[int]:
        """Forward selection by Wilks's lambda: add the variable whose residual the groups cut most."""
        counts = shares.sum(axis=1) + 1e-9
        between = shares @ self.columns.T / np.sqrt(counts * self.n)[:, None]
        total = self._correlation + _RIDGE * np.eye(self.p)
        covariances = np.array([total, total - between.T @ between])
        most = min(self.p, _WIDEST, max(self.n // 10, 2))
        factors, residuals = np.zeros((2, most, self.p)), covariances.diagonal(axis1=1, axis2=2).copy()
        penalty = (len(shares) - 1) * 2 + 2 * np.log(self.p)
        chosen: list[int] = []
        for step in range(most):
            ratios = residuals[0] / residuals[1]
            best = int(ratios.argmax())
            if chosen and self.n * np.log(ratios[best]) < penalty:
                break
            chosen.append(best)
            column = covariances[:, best] - (factors[:, None, :, best] @ factors)[:, 0]
            factors[:, step] = column / np.sqrt(residuals[:, best, None])
            residuals -= factors[:, step] ** 2
            residuals[:, chosen] = 1
        return chosen


def _one_hot(scores: np.ndarray) -> np.ndarray:
    return (scores == scores.max(axis=-2, keepdims=True)).astype(float)


def _whiten(projections: np.ndarray) -> np.ndarray:
    """Centred projections with unit covariance, in single precision, which is enough for a start."""
    covariances = projections @ projections.mT / projections.shape[2] + 1e-9 * np.eye(projections.shape[1])
    return (np.linalg.inv(np.linalg.cholesky(covariances)) @ projections).astype(np.float32)


def _best_of_batch(
    sweep: Sweep, projections: np.ndarray, shares: np.ndarray, rounds: tuple[int, ...], least: float = 0.0
) -> tuple[np.ndarray, float]:
    """Run EM on a batch, keeping the best few after each round. Returns the winner and its gain."""
    shares = shares.astype(np.float32)
    for sweeps in rounds:
        for _ in range(sweeps):
            gains, shares = sweep(projections, shares)
        best = np.lexsort((-gains, shares.mean(axis=2).min(axis=1) < least))[: max(len(gains) // 6, 3)]
        projections, shares, gains = projections[best], shares[best], gains[best]
    return shares[0].astype(float), float(gains[0])


def _common_covariance_sweep(white: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """EM for whitened data, where the covariance within components is W = I - sum_k pi_k mu_k mu_k'."""
    _, m, n = white.shape
    counts = shares.sum(axis=2, keepdims=True) + 1e-6
    means = shares @ white.mT / counts
    within = (1 + _RIDGE) * np.eye(m, dtype=np.float32) - (means * counts / n).mT @ means
    precision = np.linalg.inv(within)
    slopes = means @ precision
    offsets = np.log(counts / n) - 0.5 * (slopes * means).sum(axis=2, keepdims=True)
    log_density, shares = normalise(slopes @ white + offsets, _LOG_TINY)
    shared = m - precision.trace(axis1=1, axis2=2) - np.linalg.slogdet(within)[1]
    return log_density.sum(axis=1) + 0.5 * n * shared, shares


def _own_covariance_sweep(white: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """EM for two components of whitened data, each covariance shrunk by m samples of the pooled one."""
    _, m, n = white.shape
    identity = np.eye(m, dtype=np.float32)
    counts = shares.sum(axis=2)[:, :, None, None] + 1e-6
    means = (shares @ white.mT)[..., None] / counts
    first = (white * shares[:, :1]) @ white.mT
    squares = np.stack([first, n * identity - first], axis=1)
    covariances = (squares - counts * means * means.mT + m * identity) / (counts + m)
    precisions = np.linalg.inv(covariances)
    slopes = precisions @ means
    offsets = np.log(counts / n)[..., 0] - 0.5 * (
        (slopes * means).sum(axis=2) + np.linalg.slogdet(covariances)[1][..., None]
    )
    log_joint = slopes[..., 0] @ white + offsets
    # Only the difference of the two quadratic forms varies the shares; the second one's total is a trace.
    log_joint[:, 0] -= 0.5 * np.einsum("bmn,bmn->bn", (precisions[:, 0] - precisions[:, 1]) @ white, white)
    log_density, shares = normalise(log_joint, _LOG_TINY)
    return log_density.sum(axis=1) + 0.5 * n * (m - precisions[:, 1].trace(axis1=1, axis2=2)), shares
