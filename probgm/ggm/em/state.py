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

from probgm.ggm.em.support import Support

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


def _plus_diagonal(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """In place, for (K, p, p) matrices and (K, p) vectors."""
    np.einsum("kii->ki", matrices)[...] += vectors
    return matrices


def _from_roots(roots: np.ndarray) -> np.ndarray:
    """The inverse of R R', for each lower triangular R."""
    result = np.empty(roots.shape)
    for root, out in zip(roots, result, strict=True):
        inverse = lapack.dtrtri(root.T)[0]
        np.matmul(inverse, inverse.T, out=out)
    return result


def _by_blocks(
    of_matrices: Callable[..., Any], of_numbers: Callable[..., Any], matrices: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """A function of (K, p, p) matrices, which skips repeated ones and what `values` gives no edge."""
    k, p, _ = matrices.shape
    diagonals = diagonal(matrices)
    if p < _MANY_VARIABLES or not (diagonals > 0).all():
        return of_matrices(matrices)
    result = _plus_diagonal(np.zeros((k, p, p)), of_numbers(diagonals))
    for each, out in enumerate(result):
        if each and (diagonals[each] == diagonals[0]).all() and np.array_equal(matrices[each], matrices[0]):
            out[...] = result[0]
            continue
        joined = np.flatnonzero((values[each, 1:] != 0).sum(axis=1, dtype=np.uint16) > 1)
        if len(joined) > 0.9 * p:
            out[...] = of_matrices(matrices[each][None])[0]
        elif len(joined):
            cells = (p * joined[:, None] + joined).ravel()
            block = matrices[each].take(cells).reshape(1, len(joined), -1)
            out.reshape(-1)[cells] = of_matrices(block).ravel()
    return result


class LowRank(NamedTuple):
    """Woodbury's identity: (L L' + Theta^-1)^-1 = Theta - A A', with M = I + L' Theta L."""

    roots: Any  # (K, p, r): A = Theta L W'
    whitening: Any  # (K, r, r): W, the inverse of M's Cholesky factor
    log_dets: Any  # (K,): of M

    @classmethod
    def of(cls, precisions: Any, loadings: Any) -> LowRank:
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
    ) -> Mixture:
        """Raises `LinAlgError` unless every precision matrix is positive definite."""
        roots = _by_blocks(np.linalg.cholesky, np.sqrt, values[:, 1:], values)
        return cls(weights, values, roots, loadings, shifts)

    @classmethod
    def from_sites(cls, sites: Mapping[str, np.ndarray], loadings: np.ndarray | None = None) -> Mixture:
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
        return _by_blocks(_from_roots, lambda roots: roots**-2, self.roots, self.values)

    @cached_property
    def support(self) -> Support:
        """With the edges that any component has."""
        return Support.of((self.precisions != 0).any(axis=0))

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
    def absorbed(self) -> Mixture:
        """The same distribution with `locations` as its means, as results have it."""
        if self.shifts is None:
            return self
        return Mixture(self.weights, pack(self.locations, self.precisions), self.roots, self.loadings)

    def moved(self, weights: np.ndarray, values: np.ndarray) -> Mixture:
        """Other parameters beside the same hidden factors. It raises as `of` does."""
        return Mixture.of(weights, values, self.loadings, self.shifts)

    def sharpened(self, factor: float) -> Mixture:
        """The same locations, with every marginal precision matrix multiplied by `factor`."""
        root, values = np.sqrt(factor), pack(self.means, factor * self.precisions)
        loadings = None if self.loadings is None else self.loadings / root
        shifts = None if self.shifts is None else self.shifts * root
        return Mixture(self.weights, values, self.roots * root, loadings, shifts)

    @cached_property
    def low_rank(self) -> LowRank:
        return LowRank.of(self.precisions, self.loadings)

    @cached_property
    def marginal_precisions(self) -> np.ndarray:
        """(K, p, p): with the hidden factors integrated out."""
        if self.loadings is None:
            return self.precisions
        return self.precisions - self.low_rank.roots @ self.low_rank.roots.mT

    def pulled(self, vectors: np.ndarray) -> np.ndarray:
        """`marginal_precisions` times (K, p, n) vectors, without forming them."""
        k, p, n = vectors.shape
        if n > 1 and self.support.is_sparse:
            sparse = self.support.matrix(self.support.take(self.values)[:, p:])
            result = (sparse @ vectors.reshape(k * p, n)).reshape(k, p, n)
        else:
            result = self.precisions @ vectors
        if self.loadings is not None:
            result -= self.low_rank.roots @ (self.low_rank.roots.mT @ vectors)
        return result

    @property
    def marginal_log_dets(self) -> np.ndarray:
        return self.log_dets if self.loadings is None else self.log_dets - self.low_rank.log_dets

    @property
    def marginal_covariances(self) -> np.ndarray:
        return (
            self.covariances if self.loadings is None else self.covariances + self.loadings @ self.loadings.T
        )

    def factor_moments(self, moments: Moments, about: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """E[e f'] (K, p, r) and E[f f'] (K, r, r), for the residuals e about (K, p) centres."""
        roots, whitening, _ = self.low_rank
        gains, gaps = roots @ whitening, moments.gaps(about)
        crosses = moments.times(gains) + gaps @ (gaps.mT @ gains)
        return crosses, gains.mT @ crosses + whitening.mT @ whitening

    def network_scatter(self, moments: Moments, means: np.ndarray | None = None) -> np.ndarray:
        """(K, p, p): the expected scatter about `means`, by default the locations, without hidden factors."""
        left, right = self._scatter_terms(moments, self.locations if means is None else means)
        scatter = left * right.mT if self.loadings is None else left @ right.mT
        scatter += moments.covariances
        return scatter

    def network_variances(self, moments: Moments) -> np.ndarray:
        """(K, p): the diagonal of that about the moments' own means."""
        return diagonal(moments.covariances) + np.vecdot(*self._scatter_terms(moments, moments.means))

    def _scatter_terms(self, moments: Moments, about: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """U and V such that it is S + U V'."""
        gaps = moments.gaps(about)
        if self.loadings is None:
            return gaps, gaps
        crosses, squares = self.factor_moments(moments, about)
        half, loadings = self.loadings @ squares / 2 - crosses, np.broadcast_to(self.loadings, crosses.shape)
        return np.concatenate([gaps, half, loadings], 2), np.concatenate([gaps, loadings, half], 2)

    def with_loadings(self, loadings: np.ndarray | None, shifts: np.ndarray | None = None) -> Mixture:
        moved = Mixture(self.weights, self.values, self.roots, loadings, shifts)
        known = ["covariances", "support", "log_dets"] + ["low_rank"] * (loadings is self.loadings)
        vars(moved).update({name: value for name, value in vars(self).items() if name in known})
        return moved

    @property
    def heaviest_first(self) -> np.ndarray:
        """The components by falling weight. Rounding keeps equal weights in their order."""
        return np.argsort(-self.weights.round(12), kind="stable")

    @property
    def inflation(self) -> np.ndarray:
        """(K, p): each variable's variance, over its variance given the others."""
        return diagonal(self.precisions) * diagonal(self.covariances)

    def take(self, components: np.ndarray | list[int]) -> Mixture:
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
    ) -> Moments:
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

    def take(self, components: np.ndarray | list[int]) -> Moments:
        scales = (self.scales * np.ones(len(self)))[components]
        return Moments(self.counts[components], self.means[components], self.covariances[components], scales)

    def gaps(self, about: np.ndarray) -> np.ndarray:
        """(K, p, 1): d such that S + d d' is the scatter about (K, p) centres."""
        return ((about - self.means) * np.sqrt(self.scales)[..., None])[:, :, None]

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """S, without the base prior's part, times (K, p, r) vectors."""
        product = self.covariances @ vectors
        return product if self.floor is None else product - self.floor[:, :, None] * vectors

    def with_floor(self, floor: np.ndarray) -> Moments:
        covariances = _plus_diagonal(self.covariances.copy(), floor)
        return Moments(self.counts, self.means, covariances, self.scales, floor)

    def with_total(self, n: float) -> Moments:
        """As if from n samples."""
        return Moments(self.weights * n, self.means, self.covariances, self.scales)

    def pool(self, groups: np.ndarray) -> Moments:
        """The moments after component k has joined group `groups[k]`, numbered from zero."""
        shares = (groups == np.arange(groups.max() + 1)[:, None]) * self.counts
        counts = shares.sum(axis=1)
        shares /= counts[:, None]
        scales = (shares * self.scales).sum(axis=1) / shares.sum(axis=1)
        means = (shares * self.scales) @ self.means / scales[:, None]
        spread = self.covariances + np.reshape(self.scales, (-1, 1, 1)) * outer(self.means - means[groups])
        return Moments(counts, means, symmetric(np.tensordot(shares, spread, 1)), scales)
