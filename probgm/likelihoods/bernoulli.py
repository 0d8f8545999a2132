"""Binary values, by the bound of Jaakkola and Jordan."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from probgm.data.arrays import namespace
from probgm.likelihoods.base import Likelihood
from probgm.likelihoods.family import Cells, Family, LooseBound, Pseudo, Signal, normal_quadrature

_GAIN = 3  # the factors adapt to the loadings, and so lengthen Newton's step; measured on simulations


def _at_tightest(square: Any) -> tuple[Any, Any]:
    """The bound's curvature tanh(xi / 2) / (2 xi), and log(2 cosh(xi / 2)), at xi^2 = square."""
    xp = namespace(square)
    xi = xp.sqrt(xp.maximum(square, 1e-10))
    tail = xp.exp(-xi)
    return (1 - tail) / (1 + tail) / (2 * xi), xi / 2 + xp.log(1 + tail)


class _JaakkolaJordan(LooseBound):
    def information(self, signal: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return expit(signal) * expit(-signal)

    def curvature(self, signal: np.ndarray, noise: Any = None) -> np.ndarray:
        return _at_tightest(signal**2)[0]

    def intercept(self, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
        return logit(mean) * np.sqrt(1 + math.pi / 8 * sd**2)

    def shrinkage(self, mean: np.ndarray, sd: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        """The bound charges too much for the factors' uncertainty, however many samples there are.

        This is Newton's step from its maximum towards that of the exact expectation, along the loadings.
        """
        nodes, weights = normal_quadrature()
        known = np.sqrt(np.maximum(sd**2 - unknown, 0)) * nodes
        centre = self.intercept(mean, sd) + known
        bounded = self.curvature(np.sqrt(centre**2 + unknown))
        chances = expit(centre[..., None] + np.sqrt(unknown)[..., None] * nodes)
        chance, curvature = chances @ weights, (chances * (1 - chances)) @ weights
        slope = ((0.5 + bounded * centre - chance) * known + (bounded - curvature) * unknown) @ weights
        total, first, second = ((curvature * known**power) @ weights for power in range(3))
        return np.clip(_GAIN * slope / np.maximum(second - first**2 / total, 1e-300), 0, 1)[:, None]


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """y ~ Bernoulli, with the signal as its logit. "bernoulli" stands for it."""

    def distribution(self, signal: Any) -> Any:
        from numpyro import distributions as dist

        return dist.Bernoulli(logits=signal)

    def family(self) -> Family:
        return BernoulliFamily(self.takes_offsets)


class BernoulliFamily(Family):
    name = "bernoulli"
    bound = _JaakkolaJordan()
    value_range = (0, 1)

    def outside(self, values: np.ndarray) -> tuple[np.ndarray, str]:
        return (values != 0) & (values != 1) & ~np.isnan(values), "0 and 1"

    def level(self, mean: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        varies = (mean > 0) & (mean < 1)
        return logit(np.where(varies, mean, 0.5)), varies

    def first_pseudo(self, cells: Cells) -> Pseudo:
        zero = namespace(cells.offset).zeros_like(cells.offset)
        return self.next_pseudo(cells, zero, zero)

    def next_pseudo(
        self, cells: Cells, mean: Any, square: Any, noise: Any = None, last: Any = None
    ) -> Pseudo:
        """E log p(y | s) >= (y - 1/2) E[s] - log(2 cosh(xi / 2)), for the signal s and xi^2 = E[s^2]."""
        xp, (values, offset, observed) = namespace(mean), cells
        logits = mean + offset
        curvature, log_normaliser = _at_tightest(square + offset * (mean + logits))
        centred, weights = (values - 0.5) * observed, curvature * observed
        bound = xp.einsum("nd,nd->n", centred, logits) - log_normaliser.sum(axis=1, where=observed)
        return Pseudo(centred - weights * offset, weights, 0.0, bound)

    def score(self, cells: Cells, mean: Any) -> tuple[Any, Any]:
        chance = (1 + namespace(mean).tanh((mean + cells.offset) / 2)) / 2
        return cells.values - chance, (chance * (1 - chance) * cells.observed).sum(axis=0)

    def link_variance(self, mean: np.ndarray, level: np.ndarray) -> float:
        return math.pi**2 / 3  # of the logistic distribution (Nakagawa and Schielzeth 2013)

    def moments(self, signal: Signal, noisy: bool) -> tuple[np.ndarray, np.ndarray]:
        flattening = np.sqrt(1 + math.pi / 8 * signal.variance)  # MacKay's approximation
        chance = expit(signal.mean / flattening)
        return chance, np.sqrt(chance * (1 - chance) * (1 if noisy else 1 - 1 / flattening))

    def draw(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return 1.0 * (rng.random(signal.shape) < expit(signal))
