"""The family of a likelihood that has only its declaration, and perhaps its expected derivatives."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from probgm.data.arrays import namespace
from probgm.errors import InputError
from probgm.inference.programs import ravel, unravel
from probgm.inference.scope import numpyro_scope
from probgm.inference.sites import Site
from probgm.likelihoods import kernels
from probgm.likelihoods.family import Cells, Expansion, Family, Start, Summation

_LEVELS = np.linspace(-20, 20, 81)  # the signals among which a feature's baseline is sought
_INFORMATION_DRAWS = 200


class DeclaredVariables(NamedTuple):
    """The `Variables` that a likelihood's `distribution` declares for so many features."""

    likelihood: Any
    n_features: int

    def unconstrain(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        with numpyro_scope():
            return ravel(
                {
                    name: to.inv(np.array(values[name])) if name in values else np.zeros(shape)
                    for name, (to, shape) in kernels.layout(*self).items()
                }
            )

    def constrain(self, point: Any) -> dict[str, Any]:
        return {name: site.median for name, site in self.sites(point, point).items()}

    def log_prior(self, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        if not len(point):
            return 0.0, point, point
        density, gradient, curvature = kernels.log_prior(
            self.likelihood, {}, point, np.zeros((1, self.n_features))
        )
        return float(density), gradient, curvature

    def sites(self, point: np.ndarray, sd: np.ndarray) -> dict[str, Site]:
        layout = kernels.layout(*self)
        locs, sds = (unravel(x, {name: shape for name, (_, shape) in layout.items()}) for x in (point, sd))
        with numpyro_scope():
            return {
                n: Site(locs[n], sds[n], np.array(to(np.array(locs[n]))), to) for n, (to, _) in layout.items()
            }


class NumericalFamily(Family):
    tile_cells = None  # each shape would be compiled

    def __init__(self, likelihood: Any, has_derivatives: bool) -> None:
        super().__init__(likelihood)
        self.name, self.has_derivatives = type(likelihood).__name__, has_derivatives

    # These run the likelihood's code, which a loaded fit may lack and does not need for its results.

    @property
    def variables(self) -> tuple[str, ...]:  # type: ignore[override]
        return kernels.outline(self.likelihood)[0]

    @property
    def value_range(self) -> tuple[float | None, float | None]:  # type: ignore[override]
        return kernels.outline(self.likelihood)[1]

    def space(self, n_features: int) -> DeclaredVariables:
        return DeclaredVariables(self.likelihood, n_features)

    def outside(self, values: np.ndarray) -> tuple[np.ndarray, str]:
        with numpyro_scope():
            support = kernels.distribution_at(self.likelihood, {}, jnp.zeros((1, values.shape[1]))).support
            return ~np.asarray(support(np.array(values, float))) & ~np.isnan(values), f"values in {support}"

    def start(self, sums: Summation, counts: np.ndarray, mean: np.ndarray) -> tuple[Family, Start]:
        def at_each_level(values: np.ndarray, log_depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            observed, values = ~np.isnan(values), np.nan_to_num(values).astype(float)
            signals = (np.broadcast_to(log_depth[:, None] + level, values.shape) for level in _LEVELS)
            fits = (kernels.log_likelihood(self.likelihood, {}, values, signal) for signal in signals)
            return (values**2).sum(axis=0), np.array([fit.sum(axis=0, where=observed) for fit in fits])

        squares, fits = sums(at_each_level)
        best = np.where(np.isnan(fits), -np.inf, fits).argmax(axis=0)
        inside = (best > 0) & (best < len(_LEVELS) - 1)
        return self, Start(
            np.where(inside, _LEVELS[best], np.nan), squares - counts * mean**2 > 1e-12 * squares
        )

    def expand(self, cells: Cells, mean: Any, variance: Any, point: Any, whole: bool) -> Expansion:
        xp, score = namespace(mean), (point, point)
        observed = xp.broadcast_to(True if cells.observed is None else cells.observed, mean.shape)
        if self.has_derivatives and not len(point):
            parts = self.likelihood.expected_derivatives(cells.values, mean, variance)
        else:
            parts = kernels.expected_at(self.likelihood, {}, mean, variance, cells.values, point)
        if whole and len(point):
            score = kernels.variable_scores(
                self.likelihood, {}, mean, variance, cells.values, observed, point
            )
        fit, gradient, curvature = (xp.where(observed, part, 0) for part in parts)
        return Expansion(gradient, xp.maximum(curvature, 0), fit.sum(axis=1), *score)

    def mean_information(self, centre: np.ndarray, sd: np.ndarray) -> np.ndarray:
        deviates = ndtri((np.arange(_INFORMATION_DRAWS) + 0.5) / _INFORMATION_DRAWS)
        return kernels.information(self.likelihood, self.values, centre + deviates[:, None] * sd)

    def conditional(self, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with suppress(NotImplementedError):
            mean, variance = kernels.mean_and_variance(self.likelihood, self.values, signal)
            if not np.isnan(mean).any():
                return mean, variance
        problem = f"The distribution of {self.name} has no mean and variance to predict."
        raise InputError(problem, "Use one that has them, or work with the factors and `simulate`.")

    def draw(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return kernels.draw(self.likelihood, self.values, signal, rng.integers(2**31))
