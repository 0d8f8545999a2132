"""The family of a likelihood that has only its declaration, and perhaps its expected derivatives."""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probgm.data.arrays import namespace
from probgm.errors import InputError
from probgm.likelihoods import kernels
from probgm.likelihoods.family import Cells, Family, Pseudo, Signal

_LEVELS = np.linspace(-20, 20, 81)  # the signals among which a feature's baseline is sought
_STARTS = (-6.0, -4.0, -2.0, -1.0, 1.0, 2.0, 4.0, 6.0)  # and a cell's first signal, about that
_WIDE = 0.25  # the variance of a signal that is not yet known
_STEP = 0.5  # of the way to the new pseudo-observations, as all cells move at once
_LEAST_CURVATURE = 1e-6  # a density that is not log-concave has cells that would weigh less than nothing


class NumericalFamily(Family):
    """Its pseudo-observations are those of conjugate-computation variational inference (Khan and Lin 2017).

    With f(s) = log p(y | s): weight = -E f'' and response = E f' + weight E[eta].
    """

    def __init__(self, likelihood: Any, has_derivatives: bool) -> None:
        self.likelihood, self.name = likelihood, type(likelihood).__name__
        self.takes_offsets, self.has_derivatives = likelihood.takes_offsets, has_derivatives

    # These run the likelihood's code, which a loaded fit may lack and does not need for its results.

    @property
    def variables(self) -> tuple[str, ...]:  # type: ignore[override]
        return kernels.outline(self.likelihood)[0]

    @property
    def value_range(self) -> tuple[float | None, float | None]:  # type: ignore[override]
        return kernels.outline(self.likelihood)[1]

    @property
    def closed_form(self) -> bool:  # type: ignore[override]
        return self.has_derivatives and not self.variables

    def given(self, values: Mapping[str, np.ndarray]) -> Family:
        if not values:
            return self
        other = copy(self)
        other.values = dict(values)
        return other

    def link_variance(self, mean: np.ndarray, level: np.ndarray) -> np.ndarray:
        return 1 / kernels.information(self.likelihood, self.values, level)

    def outside(self, values: np.ndarray) -> tuple[np.ndarray, str]:
        with jax.enable_x64(True):
            support = kernels.distribution_at(self.likelihood, {}, jnp.zeros((1, values.shape[1]))).support
            return ~np.asarray(support(np.array(values, float))) & ~np.isnan(values), f"values in {support}"

    def level_sums(self, values: np.ndarray, log_depth: np.ndarray) -> np.ndarray:
        """Of the squares, and then of the log likelihood at each level."""
        observed, values = ~np.isnan(values), np.nan_to_num(values).astype(float)
        depths = np.broadcast_to(log_depth[:, None], values.shape)
        fits = (self._log_likelihood(values, depths + level).sum(axis=0, where=observed) for level in _LEVELS)
        return np.array([(values**2).sum(axis=0), *fits])

    def level(self, mean: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        best = np.where(np.isnan(means[1:]), -np.inf, means[1:]).argmax(axis=0)
        inside = (best > 0) & (best < len(_LEVELS) - 1)
        return np.where(inside, _LEVELS[best], np.nan), means[0] - mean**2 > 1e-12 * means[0]

    def first_pseudo(self, cells: Cells) -> Pseudo:
        """About each cell's own mode under a standard normal prior, as a generalised linear model starts."""
        xp, best = namespace(cells.values), self._log_likelihood(cells.values, cells.offset)
        eta = xp.zeros_like(cells.offset)
        for start in _STARTS:
            fit = self._log_likelihood(cells.values, cells.offset + start) - start**2 / 2
            eta, best = xp.where(fit > best, start, eta), xp.fmax(fit, best)
        return self._expansion(cells, eta, xp.full_like(eta, _WIDE))

    def next_pseudo(self, cells: Cells, mean: Any, square: Any, noise: np.ndarray, last: Pseudo) -> Pseudo:
        new = self._expansion(cells, mean, namespace(mean).maximum(square - mean**2, 0))
        return new._replace(
            response=last.response + _STEP * (new.response - last.response),
            weights=(1 - _STEP) * last.weights + _STEP * new.weights,
        )

    def score(self, cells: Cells, mean: Any) -> tuple[Any, Any]:
        expansion = self._expansion(cells, mean, namespace(mean).full_like(mean, _WIDE))
        return expansion.response - expansion.weights * mean, expansion.weights.sum(axis=0)

    def moments(self, signal: Signal, noisy: bool) -> tuple[np.ndarray, np.ndarray]:
        """As for counts, the vague effect of a group that lacks a feature has a variance of 1 at most."""
        variance = signal.variance - np.maximum(signal.effects_variance - 1, 0)
        with suppress(NotImplementedError):
            mean, sd = kernels.moments(self.likelihood, self.values, signal.mean, variance, noisy)
            if not np.isnan(mean).any():
                return mean, sd
        problem = f"The distribution of {self.name} has no mean and variance to predict."
        raise InputError(problem, "Use one that has them, or work with the factors and `simulate`.")

    def draw(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return kernels.draw(self.likelihood, self.values, signal, rng.integers(2**31))

    def _log_likelihood(self, values: Any, signal: Any) -> Any:
        return kernels.log_likelihood(self.likelihood, self.values, values, signal)

    def _expansion(self, cells: Cells, mean: Any, variance: Any) -> Pseudo:
        xp, moments = namespace(mean), (cells.values, mean + cells.offset, variance)
        if self.closed_form:
            parts = self.likelihood.expected_derivatives(*moments)
        else:
            parts = kernels.expected_derivatives(self.likelihood, self.values, *moments)
        fit, gradient, weights = (xp.where(cells.observed, part, 0) for part in parts)
        weights = xp.maximum(weights, _LEAST_CURVATURE) * cells.observed
        return Pseudo(gradient + weights * mean, weights, 0.0, fit.sum(axis=1))
