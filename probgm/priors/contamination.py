"""The contamination of Gaussian noise by wild rows and wild cells.

In each view, a sample's noise precision is u tau_d. Its weight u is 1 or, with a probability pi, uniform
from 0 to MOST_WEIGHT, which gives the tails of the slash distribution. With the odds CHANCE, pi is not 0 but
a parameter up to MOST_RATE, so the first wild row is costly and those that follow are less so.

With the odds CHANCE / cells, a cell is not signal plus noise at all, but a Cauchy draw with its feature's
mean and standard deviation.

Densities are relative to the prior of nothing wild, so that such data have the Gaussian model's.
"""

import math
from typing import Any, NamedTuple

import numpy as np

CHANCE = 1e-3
MOST_RATE = 0.2  # rows of weight 1 are what gives tau its meaning
MOST_WEIGHT = 4.0  # were it 1, tau would come to describe the quietest row, and not the typical one


class Contamination(NamedTuple):
    """The prior of a study's wild rows and cells. The counts are over all its Gaussian views."""

    n_rows: float
    n_cells: float
    wild_rows: float = 0  # whose weight is not 1
    wild_cells: float = 0  # given only for new samples
    caution: float = 1.0  # for the search alone: how many times its penalty a weight must gain

    @property
    def rate(self) -> float:
        """pi, at its constrained maximum likelihood."""
        return min(max(self.wild_rows, CHANCE) / self.n_rows, MOST_RATE)

    @property
    def row_penalty(self) -> float:
        """-log p(u) for one more weight that is not 1, against its being 1."""
        return math.log((1 / self.rate - 1) * MOST_WEIGHT)

    @property
    def cell_penalty(self) -> float:
        """Minus the log odds that a cell is wild."""
        return math.log(self.n_cells / (self.wild_cells + CHANCE))

    @property
    def rows_density(self) -> float:
        """The log prior of all the weights."""
        if not self.wild_rows:
            return 0.0
        return math.log(CHANCE) + self.n_rows * math.log1p(-self.rate) - self.wild_rows * self.row_penalty

    def weights(self, squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The u that maximises `row_objective`: counts / squares if that pays its penalty, and else 1.

        Quiet rows take no factor, so they are looked for only once some row is wild.
        """
        best = np.divide(counts, squares, out=np.ones(counts.shape), where=(squares > 0) & (counts > 0))
        best = np.minimum(best, MOST_WEIGHT if self.wild_rows else 1)
        gain = self.row_objective(best, squares, counts) + squares / 2
        return np.where(gain > (self.caution - 1) * self.row_penalty, best, 1.0)

    def row_objective(self, weights: np.ndarray, squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """(counts log u - u squares) / 2 + log p(u), where `squares` is sum_d tau_d E[residual_d^2]."""
        return (counts * np.log(weights) - weights * squares) / 2 - self.row_penalty * (weights != 1)

    def cell_density(self, values: np.ndarray, mean: Any, sd: Any) -> np.ndarray:
        """The log odds that a cell is wild, plus the log density of its value if it is."""
        return -self.cell_penalty - np.log(math.pi * sd) - 2 * np.log(np.hypot(1, (values - mean) / sd))

    def declare(self, weights: np.ndarray, values: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> None:
        """The site `wild`: the density of all the rows' `weights`, and of the wild cells' `values`."""
        import numpyro
        from numpyro import distributions as dist

        density = (dist.Cauchy(mean, sd).log_prob(values) - self.cell_penalty).sum()
        if (wild := weights != 1).any():
            density += math.log(CHANCE) + dist.Bernoulli(self.rate).log_prob(wild.astype(int)).sum()
            density += dist.Uniform(0.0, MOST_WEIGHT).log_prob(weights[wild]).sum()
        numpyro.factor("wild", density)
