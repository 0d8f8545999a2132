"""Counts, whose log mean is the signal: Poisson, and negative binomial for overdispersion."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from probgm.data.arrays import namespace, special_functions
from probgm.likelihoods.base import Likelihood
from probgm.likelihoods.family import Cells, Expansion, Family, Signal, Start, Summation
from probgm.likelihoods.quadrature import logistic
from probgm.likelihoods.variables import LogNormal, LogNormals

_MOST_LOG_MEAN = 40.0  # keeps a step that went too far finite, in single precision too
_MOST_EXCESS = 1e3  # of a rate over its count, in a step; more would swamp the prior in rounding
_MOST = 1e11
_NUDGE = 1e-4  # of the size, for a derivative by differences
_FIRST_SIZES = 0.05, 20.0


@dataclass(frozen=True)
class Poisson(Likelihood):
    """y ~ Poisson(depth exp(signal)). "poisson" stands for it."""

    takes_offsets = True

    def distribution(self, signal: Any) -> Any:
        from numpyro import distributions as dist

        return dist.Poisson(namespace(signal).exp(signal))

    def family(self) -> Family:
        return PoissonFamily(self)


@dataclass(frozen=True)
class NegativeBinomial(Likelihood):
    """Counts of mean m = depth exp(signal) and variance m + m^2 / size. "negative_binomial" stands for it.

    Each feature has its own `size`, whose prior is log-normal with a median of 10 and a log sd of 2.
    """

    takes_offsets = True

    def distribution(self, signal: Any) -> Any:
        from numpyro import distributions as dist

        size = _size_prior(signal.shape[-1]).declare("size")
        return dist.NegativeBinomial2(namespace(signal).exp(signal), size)

    def family(self) -> Family:
        return NegativeBinomialFamily(self)


def _size_prior(n_features: int) -> LogNormal:
    return LogNormal((n_features,), 10.0, 2.0)


class PoissonFamily(Family):
    name = "poisson"
    wider: str | None = "negative_binomial"
    whole_numbers = True
    value_range = (0, None)

    def outside(self, values: np.ndarray) -> tuple[np.ndarray, str]:
        return (values < 0) | (values > np.floor(values)) | (
            values > _MOST
        ), f"whole counts from 0 to {_MOST:g}"

    def start(self, sums: Summation, counts: np.ndarray, mean: np.ndarray) -> tuple[Family, Start]:
        depths = sums(lambda values, log_depth: np.exp(log_depth) @ ~np.isnan(values))
        return self, Start(
            np.log(np.divide(mean * counts, depths, np.ones(len(mean)), where=mean > 0)), mean > 0
        )

    def expand(self, cells: Cells, mean: Any, variance: Any, point: Any, whole: bool) -> Expansion:
        """E f = y E[s] - exp(E[s] + Var(s) / 2) - log y!"""
        xp, counts = namespace(mean), cells.values
        rate = xp.exp(xp.minimum(mean + 0.5 * variance, _MOST_LOG_MEAN))
        pull = xp.minimum(rate, _MOST_EXCESS * (counts + 1))
        return Expansion(counts - pull, pull, cells.by_row(counts * mean - rate) if whole else 0.0)

    def value_terms(self, cells: Cells, point: Any) -> tuple[Any, Any, Any]:
        return _above_one(cells, lambda f, y, _: (-f.gammaln(y + 1),))[0], 0.0, 0.0

    def overdispersion(self, n_features: int) -> Any:
        """a, where a count's variance is m + a m^2."""
        return 0.0

    def information(self, signal: np.ndarray) -> np.ndarray:
        mean, variance = self.conditional(signal)
        return mean**2 / variance

    def conditional(self, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = np.exp(np.clip(signal, -_MOST_LOG_MEAN, _MOST_LOG_MEAN))
        return mean, mean + self.overdispersion(signal.shape[-1]) * mean**2

    def moments(self, signal: Signal, noisy: bool) -> tuple[np.ndarray, np.ndarray]:
        """Doubt about the effects widens a prediction and does not raise it, as a log-normal's mean would."""
        mean = self.conditional(signal.mean + (signal.variance - signal.effects_variance) / 2)[0]
        spread = mean**2 * np.expm1(np.minimum(signal.tempered, _MOST_LOG_MEAN))
        noise = mean + self.overdispersion(mean.shape[-1]) * (mean**2 + spread)
        return mean, np.sqrt(spread + noise * noisy)

    def draw(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return 1.0 * rng.poisson(np.exp(np.minimum(signal, _MOST_LOG_MEAN)))


class NegativeBinomialFamily(PoissonFamily):
    name, wider = "negative_binomial", None
    variables = ("size",)

    def space(self, n_features: int) -> LogNormals:
        return LogNormals({"size": _size_prior(n_features)})

    def start(self, sums: Summation, counts: np.ndarray, mean: np.ndarray) -> tuple[Family, Start]:
        """The sizes by moments. Without factors they are too small, and so make no spurious ones."""
        start = super().start(sums, counts, mean)[1]

        def excess(values: np.ndarray, log_depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            pairs = np.nansum(values * (values - 1), axis=0, dtype=float)
            return pairs, np.exp(2 * log_depth) @ ~np.isnan(values)

        pairs, depths = sums(excess)
        spread = pairs / np.maximum(depths * np.exp(2 * start.level), 1e-300) - 1
        return self, start._replace(
            variables={"size": 1 / np.clip(spread, *np.reciprocal(_FIRST_SIZES[::-1]))}
        )

    def expand(self, cells: Cells, mean: Any, variance: Any, point: Any, whole: bool) -> Expansion:
        """f(s) = y s - (y + r) softplus(s - log r) + log[Gamma(y + r) / (Gamma(r) r^y y!)], for size r.

        E softplus(x) <= a^2 v / 2 + softplus(E[x] + (1 - 2 a) v / 2) for any a (Knowles and Minka 2011). The
        bound is exact to first order in v, and for rare counts at any v. One step finds its best a.
        """
        xp, counts, sizes = namespace(mean), cells.values, namespace(point).exp(point)
        size, half = sizes.astype(mean.dtype), 0.5 * variance
        tilted = mean - point.astype(mean.dtype) + half
        first = logistic(tilted)
        odds = xp.exp(xp.minimum(tilted - first * variance, _MOST_LOG_MEAN))
        rest = 1 / (1 + odds)
        share, trials = odds * rest, counts + size
        expected = trials * share
        gradient, curvature = counts - expected, expected * rest
        if not whole:
            return Expansion(gradient, curvature)
        logs = first * first * half + xp.log1p(odds)
        logs_sum, shares, curvatures = (cells.by_feature(x) for x in (logs, share, curvature))
        score = cells.by_feature(expected) - sizes * logs_sum
        information = curvatures + sizes * (logs_sum - 2 * shares)
        return Expansion(gradient, curvature, cells.by_row(counts * mean - trials * logs), score, information)

    def value_terms(self, cells: Cells, point: Any) -> tuple[Any, Any, Any]:
        sizes = namespace(point).exp(point)

        def terms(f: Any, y: Any, column: Any) -> tuple[Any, ...]:
            constant = f.gammaln(y + sizes[column]) - f.gammaln(sizes)[column] - f.gammaln(y + 1)
            slope, further = (
                r[column] * (f.digamma(y + r[column]) - f.digamma(r)[column])
                for r in (sizes, sizes * (1 + _NUDGE))
            )
            return constant - y * point[column], slope - y, (slope - further) / _NUDGE

        return _above_one(cells, terms)

    def overdispersion(self, n_features: int) -> Any:
        return 1 / self.held(n_features)["size"]

    def draw(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        size = self.held(signal.shape[-1])["size"]
        gains = np.maximum(rng.gamma(size, 1 / size, signal.shape), 1e-300)
        return super().draw(signal + np.log(gains), rng)


def _above_one(cells: Cells, terms: Callable[..., tuple[Any, ...]]) -> Any:
    """Sums of `terms(special functions, counts, columns)`, which are 0 for counts of 0 and 1.

    The first is summed by row, and the others by feature. NumPy works on each column's distinct counts alone.
    """
    counts = cells.values
    (n_rows, n_features), special = counts.shape, special_functions(counts)
    if not isinstance(counts, np.ndarray):
        first, *others = (term * (counts > 1) for term in terms(special, counts, np.arange(n_features)))
        return first.sum(axis=1), *(term.sum(axis=0) for term in others)
    memo = {} if cells.memo is None else cells.memo
    rows, positions, values, columns, repeats = memo["counts"] = memo.get("counts") or _distinct(counts)
    first, *others = terms(special, 1.0 * values, columns)
    by_feature = (np.bincount(columns, repeats * term, n_features) for term in others)
    return np.bincount(rows, first[positions], n_rows), *by_feature


def _distinct(counts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each count above 1's row and place among the distinct ones; then their values, columns and repeats."""
    n_features, places = counts.shape[1], np.flatnonzero(counts > 1)
    rows = places // n_features
    codes = counts.ravel()[places].astype(np.int64) * n_features + (places - rows * n_features)
    distinct, positions, repeats = np.unique(codes, return_inverse=True, return_counts=True)
    return rows, positions, *np.divmod(distinct, n_features), repeats
