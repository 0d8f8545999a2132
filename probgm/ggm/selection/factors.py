"""How many hidden factors a start has, and which are worth trying to add or drop."""

from dataclasses import dataclass

import numpy as np

from probgm.ggm.em.factors import by_strength, spectrum, with_shifts
from probgm.ggm.em.state import Mixture, Moments

MOST_FACTORS = 20

_PERVASIVE = 4.5  # an eigenvalue over the mean of the later ones: a sparse network seldom gives more


def complexity(count: int, k: int, p: int, n: float) -> float:
    """Log n for each loading that a rotation cannot remove, and for the factors' means in k subgroups."""
    return float((count * (p + k - 1) - count * (count - 1) / 2) * np.log(n))


@dataclass(frozen=True)
class FactorRange:
    """The least and the most hidden factors that a candidate may have."""

    least: int = 0
    most: int = 0

    @classmethod
    def chosen(cls, n: int, p: int) -> FactorRange:
        """With more, or among few variables, factors and edges could not be told apart."""
        return cls(0, min(p // 4, n // 10, MOST_FACTORS) if p >= 8 else 0)

    def to_start(self, moments: Moments) -> int:
        """As many as clearly stand out in the correlations within subgroups."""
        if self.least == self.most:
            return self.least
        ratios, pays = self._evidence(moments)
        return int(np.argmin(np.r_[pays & (ratios > _PERVASIVE), False]))

    def has_room(self, mixture: Mixture, moments: Moments) -> bool:
        """Whether one more could pay for its loadings, even if there were no edges to compete with."""
        return mixture.n_factors < self.most and bool(self._evidence(moments)[1][mixture.n_factors])

    def pruned(self, mixture: Mixture, n: float) -> Mixture:
        """Without the factors that cannot pay for their loadings, even beside the present edges."""
        if mixture.n_factors <= self.least:
            return mixture
        sizes = by_strength(mixture)[1]
        count = max(int(_pays(1 + sizes, mixture.means.shape[1], n).sum()), self.least)
        return mixture if count == mixture.n_factors else strongest(mixture, count)

    def _evidence(self, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
        p, sizes = moments.means.shape[1], spectrum(moments, self.most)
        ratios = sizes * (p - 1 - np.arange(self.most)) / np.maximum(p - sizes.cumsum(), 1e-9)
        return ratios, _pays(ratios, p, moments.counts.sum())


def strongest(mixture: Mixture, count: int) -> Mixture:
    """With only that many factors. What the others held of the subgroups' means goes to the sparse ones."""
    loadings = None
    if count:
        kept, _ = np.linalg.qr(by_strength(mixture)[0][:, :count])
        loadings = mixture.loadings @ kept
    return with_shifts(mixture.absorbed.with_loadings(loadings))


def _pays(ratios: np.ndarray, p: int, n: float) -> np.ndarray:
    """A direction with v times the variance that it would have without a factor gains n (v - 1 - log v)."""
    ratios = np.maximum(ratios, 1)
    return n * (ratios - 1 - np.log(ratios)) > (p - np.arange(len(ratios))) * np.log(n)
