"""What the solver passes around: a mixture's parameters, and the statistics that they are fitted to.

K is the number of components and p the number of variables. A component's mean and precision matrix
are packed into one (p + 1, p) block, the mean first, since the penalties treat them alike.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

_MANY_VARIABLES = 100


def pack(means: Any, precisions: Any) -> Any:
    """(K, p) and (K, p, p) as one (K, p + 1, p) array."""
    return precisions.__array_namespace__().concat([means[:, None], precisions], axis=1)


def outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[..., :, None] * vectors[..., None, :]


def diagonal(matrices: np.ndarray) -> np.ndarray:
    return matrices.diagonal(axis1=-2, axis2=-1)


def symmetric(matrices: np.ndarray) -> np.ndarray:
    return 0.5 * (matrices + matrices.mT)


def _as_diagonal(vectors: np.ndarray) -> np.ndarray:
    k, p = vectors.shape
    matrices = np.zeros((k, p * p))
    matrices[:, :: p + 1] = vectors
    return matrices.reshape(k, p, p)


def _from_roots(roots: np.ndarray) -> np.ndarray:
    """The inverse of R R', for each lower triangular R."""
    return np.array([inverse @ inverse.T for inverse in (lapack.dtrtri(root.T)[0] for root in roots)])


def _by_blocks(
    of_matrices: Callable[..., Any], of_numbers: Callable[..., Any], matrices: np.ndarray
) -> np.ndarray:
    """A matrix function of (K, p, p) matrices, which skips repeated ones and variables without an edge."""
    k, p, _ = matrices.shape
    if p < _MANY_VARIABLES:
        return of_matrices(matrices)
    if k > 1 and all(np.array_equal(each, matrices[0]) for each in matrices[1:]):
        return _by_blocks(of_matrices, of_numbers, matrices[:1]).repeat(k, axis=0)
    present = matrices.any(axis=0)
    joined = np.flatnonzero((present | present.T).sum(axis=0) > 1)
    if len(joined) > 0.8 * p or not (diagonal(matrices) > 0).all():
        return of_matrices(matrices)
    result, block = _as_diagonal(of_numbers(diagonal(matrices))), np.s_[:, joined[:, None], joined]
    if len(joined):
        result[block] = of_matrices(matrices[block])
    return result


class LowRank(NamedTuple):
    """Woodbury's identity: (L L' + Theta^-1)^-1 = Theta - A A', with M = I + L' Theta L."""

    roots: Any  # (K, p, r): A = Theta L W'
    whitening: Any  # (K, r, r): W, the inverse of M's Cholesky factor
    log_dets: Any  # (K,): of M

    @classmethod
    def of(cls, precisions: Any, loadings: Any) -> "LowRank":
        """From NumPy or JAX arrays."""
        xp, pulled = precisions.__array_namespace__(), precisions @ loadings
        root = xp.linalg.cholesky(xp.eye(loadings.shape[1]) + loadings.T @ pulled)
        whitening = xp.linalg.inv(root)
        return cls(pulled @ whitening.mT, whitening, 2 * xp.log(diagonal(root)).sum(axis=1))


@dataclass(frozen=True, eq=False)
class Mixture:
    """Weights, means, positive-definite precision matrices, and the loadings of any hidden factors."""

    weights: np.ndarray  # (K,)
    values: np.ndarray  # (K, p + 1, p)
    roots: np.ndarray  # (K, p, p): lower Cholesky factors of the precisions
    loadings: np.ndarray | None = None  # (p, r): a subgroup's covariance is L L' + Theta_k^-1
    shifts: np.ndarray | None = (
        None  # (K, r): the factors' means a_k, so that a subgroup lies at mu_k + L a_k
    )

    @classmethod
    def of(
        cls,
        weights: np.ndarray,
        values: np.ndarray,
        loadings: np.ndarray | None = None,
        shifts: np.ndarray | None = None,
    ) -> "Mixture":
        """Raises `LinAlgError` unless every precision matrix is positive definite."""
        return cls(weights, values, _by_blocks(np.linalg.cholesky, np.sqrt, values[:, 1:]), loadings, shifts)

    @classmethod
    def from_sites(cls, sites: Mapping[str, np.ndarray], loadings: np.ndarray | None = None) -> "Mixture":
        return cls.of(sites["weights"], pack(sites["means"], sites["precisions"]), loadings)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def sites(self) -> dict[str, np.ndarray]:
        """The parameters, by their names in the declaration."""
        return {"weights": self.weights, "means": self.means, "precisions": self.precisions}

    @property
    def means(self) -> np.ndarray:
        return self.values[:, 0]

    @property
    def precisions(self) -> np.ndarray:
        return self.values[:, 1:]

    @cached_property
    def log_dets(self) -> np.ndarray:
        return 2 * np.log(diagonal(self.roots)).sum(axis=1)

    @cached_property
    def covariances(self) -> np.ndarray:
        return _by_blocks(_from_roots, lambda roots: roots**-2, self.roots)

    @property
    def n_factors(self) -> int:
        return 0 if self.loadings is None else self.loadings.shape[1]

    @property
    def locations(self) -> np.ndarray:
        """(K, p): each subgroup's whole mean."""
        if self.shifts is None or self.loadings is None:
            return self.means
        return self.means + self.shifts @ self.loadings.T

    @property
    def absorbed(self) -> "Mixture":
        """The same distribution with `locations` as its means, as results have it."""
        if self.shifts is None:
            return self
        return Mixture(self.weights, pack(self.locations, self.precisions), self.roots, self.loadings)

    def moved(self, weights: np.ndarray, values: np.ndarray) -> "Mixture":
        """Other parameters beside the same hidden factors. It raises as `of` does."""
        return Mixture.of(weights, values, self.loadings, self.shifts)

    @cached_property
    def low_rank(self) -> LowRank:
        return LowRank.of(self.precisions, self.loadings)

    @cached_property
    def marginal_precisions(self) -> np.ndarray:
        """(K, p, p): with the hidden factors integrated out."""
        if self.loadings is None:
            return self.precisions
        return self.precisions - self.low_rank.roots @ self.low_rank.roots.mT

    @property
    def marginal_log_dets(self) -> np.ndarray:
        return self.log_dets if self.loadings is None else self.log_dets - self.low_rank.log_dets

    @property
    def marginal_covariances(self) -> np.ndarray:
        return (
            self.covariances if self.loadings is None else self.covariances + self.loadings @ self.loadings.T
        )

    def factor_moments(self, scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """E[e f'] (K, p, r) and E[f f'] (K, r, r), for residuals e with this (K, p, p) scatter."""
        roots, whitening, _ = self.low_rank
        gains = roots @ whitening
        crosses = scatter @ gains
        return crosses, gains.mT @ crosses + whitening.mT @ whitening

    def network_scatter(self, moments: "Moments", means: np.ndarray | None = None) -> np.ndarray:
        """(K, p, p): the expected scatter about `means`, by default the locations, without hidden factors."""
        scatter = moments.scatter(self.locations if means is None else means)
        if self.loadings is None:
            return scatter
        crosses, squares = self.factor_moments(
            scatter if moments.floor is None else scatter - _as_diagonal(moments.floor)
        )
        half = (crosses - self.loadings @ squares / 2) @ self.loadings.T
        return scatter - half - half.mT

    def with_loadings(self, loadings: np.ndarray | None, shifts: np.ndarray | None = None) -> "Mixture":
        moved = Mixture(self.weights, self.values, self.roots, loadings, shifts)
        if "covariances" in vars(self):
            vars(moved)["covariances"] = self.covariances
        return moved

    @property
    def heaviest_first(self) -> np.ndarray:
        """The components by falling weight. Rounding keeps equal weights in their order."""
        return np.argsort(-self.weights.round(12), kind="stable")

    @property
    def inflation(self) -> np.ndarray:
        """(K, p): each variable's variance, over its variance given the others."""
        return diagonal(self.precisions) * diagonal(self.covariances)

    def take(self, components: np.ndarray | list[int]) -> "Mixture":
        """Some components, in the order given and with their weights rescaled."""
        weights = self.weights[components]
        shifts = None if self.shifts is None else self.shifts[components]
        return Mixture(
            weights / weights.sum(), self.values[components], self.roots[components], self.loadings, shifts
        )


@dataclass(frozen=True, eq=False)
class Moments:
    """The expected sufficient statistics. Under a scale mixture each row also has its weight E[u | x]."""

    counts: np.ndarray  # (K,): sums of responsibilities
    means: np.ndarray  # (K, p)
    covariances: np.ndarray  # (K, p, p): about `means`, divided by `counts`
    scales: np.ndarray | float = 1.0  # (K,): the mean of those weights
    floor: np.ndarray | None = None  # (K, p): the base prior's part of the diagonal of `covariances`

    @classmethod
    def of(
        cls, columns: np.ndarray, responsibilities: np.ndarray, weights: np.ndarray | float = 1.0
    ) -> "Moments":
        """From complete data (p, n), responsibilities (K, n) and any scale weights (n,)."""
        counts, shares = responsibilities.sum(axis=1) + 1e-12, responsibilities * weights
        means = shares @ columns.T / (shares.sum(axis=1, keepdims=True) + 1e-12)
        weighted = (
            (columns - mean[:, None]) * np.sqrt(share / count)
            for mean, share, count in zip(means, shares, counts, strict=True)
        )
        return cls(counts, means, np.array([block @ block.T for block in weighted]))

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def weights(self) -> np.ndarray:
        return self.counts / self.counts.sum()

    def take(self, components: np.ndarray | list[int]) -> "Moments":
        scales = (self.scales * np.ones(len(self)))[components]
        return Moments(self.counts[components], self.means[components], self.covariances[components], scales)

    def scatter(self, about: np.ndarray, floored: bool = True) -> np.ndarray:
        """(K, p, p): S + u d d', for the gaps d between the means and `about`."""
        scatter = self.covariances + outer((about - self.means) * np.sqrt(self.scales)[..., None])
        return scatter if floored or self.floor is None else scatter - _as_diagonal(self.floor)

    def with_floor(self, floor: np.ndarray) -> "Moments":
        return Moments(self.counts, self.means, self.covariances + _as_diagonal(floor), self.scales, floor)

    def with_total(self, n: float) -> "Moments":
        """As if from n samples."""
        return Moments(self.weights * n, self.means, self.covariances, self.scales)

    def pool(self, groups: np.ndarray) -> "Moments":
        """The moments after component k has joined group `groups[k]`, numbered from zero."""
        shares = (groups == np.arange(groups.max() + 1)[:, None]) * self.counts
        counts = shares.sum(axis=1)
        shares /= counts[:, None]
        scales = (shares * self.scales).sum(axis=1) / shares.sum(axis=1)
        means = (shares * self.scales) @ self.means / scales[:, None]
        spread = self.covariances + np.reshape(self.scales, (-1, 1, 1)) * outer(self.means - means[groups])
        return Moments(counts, means, symmetric(np.tensordot(shares, spread, 1)), scales)
