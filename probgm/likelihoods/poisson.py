"""Counts whose log rate has Gaussian noise, for overdispersion."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, gammaln

from probgm.data.arrays import namespace
from probgm.likelihoods.base import Likelihood
from probgm.likelihoods.family import Cells, Family, LooseBound, Pseudo, Signal

_NEWTON_STEPS = 2  # from the last sweep's solution, which is close


class _LatentLogRate(LooseBound):
    """Mean field takes each log rate as if it were observed."""

    def information(self, signal: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return noise * expit(signal - np.log(noise))

    def curvature(self, signal: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return noise

    def intercept(self, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
        return np.log(mean) - sd**2 / 2


@dataclass(frozen=True)
class Poisson(Likelihood):
    """y ~ Poisson(depth exp(h)) with h = signal + the model's noise. "poisson" stands for it."""

    takes_offsets = True

    def distribution(self, signal: Any) -> Any:
        from numpyro import distributions as dist

        return dist.Poisson(namespace(signal).exp(signal))

    def family(self) -> Family:
        return PoissonFamily(self.takes_offsets)


class PoissonFamily(Family):
    name = "poisson"
    has_noise = True
    bound = _LatentLogRate()
    value_range = (0, None)

    def outside(self, values: np.ndarray) -> tuple[np.ndarray, str]:
        return (values < 0) | (values > np.floor(values)), "whole counts from 0"

    def level_sums(self, values: np.ndarray, log_depth: np.ndarray) -> np.ndarray:
        logs = np.add(values, 0.5, dtype=float)
        np.log(logs, out=logs)
        logs -= log_depth[:, None]
        return logs.sum(axis=0, where=~np.isnan(logs))

    def level(self, mean: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return means, mean > 0

    def first_pseudo(self, cells: Cells) -> Pseudo:
        counts, offset, observed = cells
        log_rate = namespace(counts).log(counts + 0.5)
        response = (log_rate - offset) * observed
        constant = (math.log(2 * math.pi * math.e) / 2 - _log_factorial(counts)).sum(axis=1, where=observed)
        return Pseudo(response, None, (response**2).sum(axis=0), 0.0, (log_rate, constant))

    def next_pseudo(self, cells: Cells, mean: Any, square: Any, noise: np.ndarray, last: Pseudo) -> Pseudo:
        """The best q(h) = N(m, v) has m = E[eta] + (y - r) / tau and v = 1 / (tau + r).

        With r = E[exp(h + offset)], that is one equation in log r, which Newton's method solves.
        """
        (counts, offset, observed), (log_rate, constant) = cells, last.state
        xp, target = namespace(mean), mean + offset + counts / noise
        for _ in range(_NEWTON_STEPS):
            rate = xp.exp(log_rate)
            variance = 1 / (noise + rate)
            excess = log_rate + rate / noise - variance / 2 - target
            log_rate = log_rate - xp.maximum(excess / (1 + rate * (1 / noise + variance**2 / 2)), -1)
        rate = xp.exp(log_rate)
        variance = 1 / (noise + rate)
        level = log_rate - variance / 2
        response = (level - offset) * observed
        bound = (counts * level - rate + xp.log(variance) / 2).sum(axis=1, where=observed) + constant
        squares = (response**2 + variance).sum(axis=0, where=observed)
        return Pseudo(response, None, squares, bound, (log_rate, constant))

    def noisy_variance(self, pseudo: Pseudo, noise: np.ndarray) -> np.ndarray:
        return 1 / (noise + np.exp(pseudo.state[0]))

    def restore_residual(self, residual: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """At low counts E[h] stays near its prior mean, so only a share of any signal shows."""
        shown = np.maximum(np.einsum("nd,nd->d", residual, residual) / counts, 1e-3)
        residual /= np.sqrt(shown, dtype=np.float32)
        return np.sqrt(np.minimum(shown, 1))

    def link_variance(self, mean: np.ndarray, level: np.ndarray) -> np.ndarray:
        return np.log1p(1 / mean)  # Nakagawa and Schielzeth (2013)

    def moments(self, signal: Signal, noisy: bool) -> tuple[np.ndarray, np.ndarray]:
        """A group that lacks a feature has an effect as vague as the prior, with an absurd lognormal mean.

        So doubt about the effects widens a prediction, by a log variance of 1 at most, and does not raise it.
        """
        variance = signal.variance - signal.effects_variance
        rate = np.exp(signal.mean + (variance + signal.noise_variance) / 2)
        variance += np.minimum(signal.effects_variance, 1) + signal.noise_variance * noisy
        return rate, np.sqrt(rate * noisy + rate**2 * np.expm1(variance))

    def draw(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return 1.0 * rng.poisson(np.exp(np.minimum(signal, 40)))


def _log_factorial(counts: np.ndarray) -> np.ndarray:
    if isinstance(counts, np.ndarray):
        return gammaln(counts + 1)
    from jax import lax

    return lax.lgamma(counts + 1)
