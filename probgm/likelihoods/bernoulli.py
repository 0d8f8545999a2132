"""Binary values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from probgm.likelihoods.base import Likelihood
from probgm.likelihoods.family import Cells, Expansion, Family, Start, Summation
from probgm.likelihoods.quadrature import TILE_CELLS, expected_softplus


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """y ~ Bernoulli, with the signal as its logit. "bernoulli" stands for it."""

    def distribution(self, signal: Any) -> Any:
        from numpyro import distributions as dist

        return dist.Bernoulli(logits=signal)

    def family(self) -> Family:
        return BernoulliFamily(self)


class BernoulliFamily(Family):
    name = "bernoulli"
    tile_cells = TILE_CELLS
    whole_numbers = True
    value_range = (0, 1)

    def outside(self, values: np.ndarray) -> tuple[np.ndarray, str]:
        return (values != 0) & (values != 1) & ~np.isnan(values), "0 and 1"

    def start(self, sums: Summation, counts: np.ndarray, mean: np.ndarray) -> tuple[Family, Start]:
        varies = (mean > 0) & (mean < 1)
        return self, Start(logit(np.where(varies, mean, 0.5)), varies)

    def expand(self, cells: Cells, mean: Any, variance: Any, point: Any, whole: bool) -> Expansion:
        """f(s) = y s - softplus(s)."""
        curvature, gradient, *fit = expected_softplus(mean, variance, whole)
        total = cells.by_row(cells.values * mean + fit[0]) if whole else 0.0
        return Expansion(cells.values + gradient, curvature, total)

    def information(self, signal: np.ndarray) -> np.ndarray:
        return self.conditional(signal)[1]

    def conditional(self, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chance = expit(signal)
        return chance, chance * (1 - chance)

    def draw(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return 1.0 * (rng.random(signal.shape) < expit(signal))
