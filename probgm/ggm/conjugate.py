"""The unpenalised posterior of the selected subgroups, given their responsibilities.

The penalty is a spike at zero that grows with n, under which weak edges get intervals that miss them.
So uncertainty is measured without it, under Jeffreys's prior |Theta|^-(p + 1)/2.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probgm.ggm.fitting import Solution
from probgm.ggm.rows import AnyRows, Rows
from probgm.ggm.state import Mixture, Moments, pack, symmetric

_LEAST_BORROWED = 1e-6
_REFILLS = 10


@dataclass(frozen=True, eq=False)
class Conjugate:
    """Theta_k ~ Wishart(n_k - 1, (n_k S_k)^-1) and mu_k ~ N(mean_k, (n_k Theta_k)^-1), in the solver's order.

    A subgroup with fewer than 2 p samples makes up the number with samples from its sparse estimate.
    """

    sparse: Mixture
    moments: Moments
    observed: np.ndarray  # (p,): the share of each variable's values that are present

    @classmethod
    def of(cls, solution: Solution, observed: np.ndarray) -> "Conjugate":
        state = solution.state.distinct(solution.objective)
        return cls(state.mixture, solution.objective.floored(state.moments), observed)

    @classmethod
    def on(cls, solution: Solution, rows: Rows) -> "Conjugate":
        return cls.of(solution, 1 - np.isnan(rows.values).mean(axis=0)).refilled(solution, rows)

    def refilled(self, solution: Solution, rows: AnyRows) -> "Conjugate":
        """Missing values are filled in again without the penalty, or they would echo the fit's zeros."""
        found = self
        for _ in range(0 if rows.complete else _REFILLS):
            found = replace(found, moments=solution.objective.floored(rows.expect(found.centre)[0]))
        return found

    @property
    def borrowed(self) -> np.ndarray:
        return np.maximum(2 * len(self.observed) - self.moments.counts, _LEAST_BORROWED)

    @property
    def sizes(self) -> np.ndarray:
        return self.moments.counts + self.borrowed

    @cached_property
    def centre(self) -> Mixture:
        moments, share = self.moments, (self.borrowed / self.sizes)[:, None, None]
        covariances = (1 - share) * moments.covariances + share * self.sparse.covariances
        return Mixture.of(moments.weights, pack(moments.means, symmetric(np.linalg.inv(covariances))))

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The draw comes first. Missing values lower the counts."""
        from scipy.stats import wishart

        centre, counts = self.centre, self.moments.counts
        k, p = centre.means.shape
        precisions = np.empty((count, k, p, p))
        for group, size in enumerate(np.maximum(self.sizes * self.observed.mean() ** 2, p + 2)):
            precisions[:, group] = wishart.rvs(size - 1, centre.precisions[group] / size, count, rng)
        noise = np.linalg.solve(np.linalg.cholesky(precisions).mT, rng.standard_normal((count, k, p, 1)))
        return {
            "weights": rng.dirichlet(counts + 1, count),
            "means": centre.means + noise[..., 0] / np.sqrt(np.outer(counts, self.observed)),
            "precisions": symmetric(precisions),
        }
