"""Continuous values with heavy tails."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from probgm.data.arrays import namespace, special_functions
from probgm.likelihoods.base import Likelihood
from probgm.likelihoods.family import Cells, Expansion, Family, Start, Summation
from probgm.likelihoods.quadrature import TILE_CELLS, expectations
from probgm.likelihoods.variables import LogNormal, LogNormals

_FIRST_DF = 4.0
_SCALING_PASSES = 12
_SETTLED = 0.02  # a pass's change in any feature's log scale


@dataclass(frozen=True)
class Student(Likelihood):
    """y ~ Student's t about the signal, so that wild cells count for little. "student" stands for it.

    Features are standardised robustly. Each has its own `scale`, and the view has one `df`, above 2.
    """

    def distribution(self, signal: Any) -> Any:
        from numpyro import distributions as dist

        scale, df = (prior.declare(name) for name, prior in _priors(signal.shape[-1]).items())
        return dist.StudentT(df, signal, scale)

    def family(self) -> Family:
        return StudentFamily(self)


def _priors(n_features: int) -> dict[str, LogNormal]:
    return {"scale": LogNormal((n_features,), 0.6, 0.7), "df": LogNormal((), _FIRST_DF - 2, 1.5, lower=2.0)}


class StudentFamily(Family):
    name = "student"
    tile_cells = TILE_CELLS
    variables = ("scale", "df")

    def space(self, n_features: int) -> LogNormals:
        return LogNormals(_priors(n_features))

    def outside(self, values: np.ndarray) -> tuple[np.ndarray, str]:
        return np.zeros(values.shape, bool), "any number"

    def start(self, sums: Summation, counts: np.ndarray, mean: np.ndarray) -> tuple[Family, Start]:
        """Each feature's own location and scale as a Student's t, by EM from its mean and sd."""
        centre, divisor = mean, np.maximum(counts, 1)
        variance = sums(lambda values, _: np.nansum((values - mean) ** 2, axis=0)) / divisor
        varies = variance > (1e-12 * mean) ** 2
        variance = np.where(varies, variance, 1)

        def weighted(values: np.ndarray, _: np.ndarray) -> list[np.ndarray]:
            errors = values - centre
            weights = (_FIRST_DF + 1) / (_FIRST_DF + errors**2 / variance)
            return [np.nansum(weights * errors**power, axis=0) for power in range(3)]

        for _ in range(_SCALING_PASSES):
            total, first, second = sums(weighted)
            last, variance = variance, np.where(varies, second / divisor, 1)
            centre = centre + first / np.maximum(total, 1e-300)
            if np.abs(np.log(variance / last)).max() < 2 * _SETTLED:
                break
        scale = np.sqrt(variance)
        return self, Start(centre / scale, varies, {"scale": np.ones(len(scale))}, scale)

    def expand(self, cells: Cells, mean: Any, variance: Any, point: Any, whole: bool) -> Expansion:
        """f(s) = -(df + 1) log(1 + (y - s)^2 / (df scale^2)) / 2, plus a constant."""
        xp, f = namespace(mean), special_functions(mean)
        scale, df = self.space(mean.shape[1]).constrain(point).values()

        def terms(signal: Any) -> list[Any]:
            errors = cells.values - signal
            ratio = errors**2 / (df * scale**2)
            gradient = (df + 1) / (df * scale**2) * errors / (1 + ratio)
            return [gradient, xp.log1p(ratio), ratio / (1 + ratio)] if whole else [gradient]

        curvature, gradient, *rest = expectations(terms, mean, variance)
        if not whole:
            return Expansion(gradient, curvature)
        logs, share = rest
        constant = f.gammaln((df + 1) / 2) - f.gammaln(df / 2) - xp.log(math.pi * df * scale**2) / 2
        by_scale = (df + 1) * share - 1
        by_df = (df - 2) * (f.digamma((df + 1) / 2) - f.digamma(df / 2) - logs + by_scale / df) / 2
        counts = cells.by_feature(xp.ones_like(share))
        return Expansion(
            gradient,
            curvature,
            cells.by_row(constant - (df + 1) / 2 * logs),
            xp.append(cells.by_feature(by_scale), cells.by_feature(by_df).sum()),
            xp.append(counts * 2 * df / (df + 3), cells.by_feature(by_df**2).sum()),
        )

    def information(self, signal: np.ndarray) -> np.ndarray:
        scale, df = self.held(signal.shape[-1]).values()
        return np.broadcast_to((df + 1) / (df + 3) / scale**2, signal.shape)

    def conditional(self, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scale, df = self.held(signal.shape[-1]).values()
        return signal, scale**2 * df / (df - 2)

    def draw(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        scale, df = self.held(signal.shape[-1]).values()
        return signal + scale * rng.standard_t(df, signal.shape)
