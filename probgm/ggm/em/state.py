"""What the solver passes around: a mixture's parameters, and the statistics that they are fitted to.

K is the number of components and p the number of variables. A component's mean and precision matrix
are packed into one (p + 1, p) block, the mean first, since the penalties treat them alike.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack


def pack(means: Any, precisions: Any) -> Any:
    """(K, p) and (K, p, p) as one (K, p + 1, p) array."""
    return precisions.__array_namespace__().concat([means[:, None], precisions], axis=1)


def outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[..., :, None] * vectors[..., None, :]


def diagonal(matrices: np.ndarray) -> np.ndarray:
    return matrices.diagonal(axis1=-2, axis2=-1)


def symmetric(matrices: np.ndarray) -> np.ndarray:
    return 0.5 * (matrices + matrices.mT)


@dataclass(frozen=True, eq=False)
class Mixture:
    """Weights, means and positive-definite precision matrices."""

    weights: np.ndarray  # (K,)
    values: np.ndarray  # (K, p + 1, p)
    roots: np.ndarray  # (K, p, p): lower Cholesky factors of the precisions

    @classmethod
    def of(cls, weights: np.ndarray, values: np.ndarray) -> "Mixture":
        """Raises `LinAlgError` unless every precision matrix is positive definite."""
        return cls(weights, values, np.linalg.cholesky(values[:, 1:]))

    @classmethod
    def from_sites(cls, sites: Mapping[str, np.ndarray]) -> "Mixture":
        return cls.of(sites["weights"], pack(sites["means"], sites["precisions"]))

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
        inverse_roots = (lapack.dtrtri(root.T)[0] for root in self.roots)
        return np.array([inverse @ inverse.T for inverse in inverse_roots])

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
        return Mixture(weights / weights.sum(), self.values[components], self.roots[components])


@dataclass(frozen=True, eq=False)
class Moments:
    """The expected sufficient statistics. Under a scale mixture each row also has its weight E[u | x]."""

    counts: np.ndarray  # (K,): sums of responsibilities
    means: np.ndarray  # (K, p)
    covariances: np.ndarray  # (K, p, p): about `means`, divided by `counts`
    scales: np.ndarray | float = 1.0  # (K,): the mean of those weights

    @classmethod
    def of(cls, columns: np.ndarray, responsibilities: np.ndarray) -> "Moments":
        """From complete data (p, n) and responsibilities (K, n)."""
        counts = responsibilities.sum(axis=1) + 1e-12
        means = responsibilities @ columns.T / counts[:, None]
        weighted = (
            (columns - mean[:, None]) * np.sqrt(share / count)
            for mean, share, count in zip(means, responsibilities, counts, strict=True)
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
