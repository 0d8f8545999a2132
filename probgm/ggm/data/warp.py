"""Increasing transforms of single columns, piecewise linear between quantiles of the training values.

Each maps the whole line onto itself, so with its Jacobian it gives a proper density to any new value.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from probgm.ggm.data.levels import Levels

_KNOTS = 32
_COARSE = 0.1
_LAST_STEP = 0.5  # in normal scores, about how far the extreme sample lies beyond the outer knot
_TAIL = 2  # samples beyond each outer knot


class Quantiles(NamedTuple):
    """Where each column's transform may bend. Segment m lies between knots m - 1 and m."""

    knots: np.ndarray  # (p, M)
    scores: np.ndarray  # (p, M): the standard normal quantile at each knot
    eligible: np.ndarray  # (p,): false for ordinal and constant columns
    coarse: np.ndarray  # (p,): whether one rounded value holds a tenth of the samples

    @classmethod
    def of(cls, values: np.ndarray, levels: Levels) -> Quantiles:
        """From (n, p) values. Tied ones are spread over the gap that they were rounded from."""
        p, exact = values.shape[1], levels.continuous(values)
        scores = np.tile(np.linspace(-2, 2, _KNOTS), (p, 1))
        knots, eligible, censored = scores.copy(), np.zeros(p, bool), np.zeros((p, 2))
        coarse = np.zeros(p, bool)
        for mass in levels.masses:
            censored[mass.column, int(mass.side > 0)] += mass.share * abs(mass.side)
        for j, (below, above) in enumerate(censored):
            distinct, counts = np.unique(values[exact[:, j], j], return_counts=True)
            if len(distinct) > 2 * _TAIL + 1:
                shares = below + (1 - below - above) * counts.cumsum()[:-1] / counts.sum()
                coarse[j] = counts.max() > max(_COARSE * counts.sum(), 1)
                ends = ndtri(shares[[_TAIL - 1, -_TAIL]])
                scores[j], eligible[j] = np.linspace(ends[0], ends[1], _KNOTS), True
                knots[j] = np.interp(ndtr(scores[j]), shares, (distinct[1:] + distinct[:-1]) / 2)
        return cls(knots, scores, eligible & (np.diff(knots) > 0).all(axis=1), coarse)

    @property
    def features(self) -> np.ndarray:
        """(2, p, M + 1): g and g^2, for the normal score g in the middle of each segment."""
        padded = np.pad(self.scores, ((0, 0), (1, 1)), mode="edge")
        middles = (padded[:, 1:] + padded[:, :-1]) / 2
        return np.array([middles, middles**2])

    def rank_slopes(self, values: np.ndarray) -> np.ndarray:
        """(p, M + 1): those that take the knots and the extremes of (n, p) values to normal scores."""
        inner = np.diff(self.scores) / np.where(self.eligible[:, None], np.diff(self.knots), 1)
        reaches = np.array(
            [self.knots[:, 0] - np.fmin.reduce(values), np.fmax.reduce(values) - self.knots[:, -1]]
        ).T
        outer = np.fmin(inner[:, [0, -1]], _LAST_STEP / np.maximum(reaches, 1e-100))
        return np.hstack([outer[:, :1], inner, outer[:, 1:]])


class Located(NamedTuple):
    """Values by their place among the knots, where a transform is linear in its slopes."""

    knots: np.ndarray  # (p, M)
    segments: np.ndarray  # (p, n): flat positions in a (p, M + 1) array
    offsets: np.ndarray  # (p, n): from the segment's first knot, or from the lowest

    @classmethod
    def of(cls, knots: np.ndarray, columns: np.ndarray) -> Located:
        segments = np.array([np.searchsorted(*pair) for pair in zip(knots, columns, strict=True)])
        segments += (knots.shape[1] + 1) * np.arange(len(knots))[:, None]
        return cls(knots, segments, columns - _by_segment(knots).take(segments))

    def through(self, slopes: np.ndarray, heights: np.ndarray | None = None) -> np.ndarray:
        """(p, n): the transform with these slopes. By default it is zero at the middle knot."""
        heights = integral(self.knots, slopes) if heights is None else heights
        return _by_segment(heights).take(self.segments) + slopes.take(self.segments) * self.offsets


def integral(knots: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """(p, M): a transform at its knots, less its value at the middle one."""
    heights = np.zeros(knots.shape)
    np.cumsum(slopes[:, 1:-1] * np.diff(knots), axis=1, out=heights[:, 1:])
    return heights - heights[:, [knots.shape[1] // 2]]


def _by_segment(at_knots: np.ndarray) -> np.ndarray:
    return np.hstack([at_knots[:, :1], at_knots])


@dataclass(frozen=True, eq=False)
class Warp:
    """The transforms of some columns. The others stay as they are."""

    columns: np.ndarray  # (m,)
    knots: np.ndarray  # (m, M)
    heights: np.ndarray  # (m, M): the transform at the knots
    slopes: np.ndarray  # (m, M + 1)
    powers: np.ndarray | None  # (2, m): the log slope is a g + b g^2 plus a constant. None for ranks

    @classmethod
    def of(
        cls,
        quantiles: Quantiles,
        columns: np.ndarray,
        slopes: np.ndarray,
        powers: np.ndarray | None,
        usual: tuple[np.ndarray, np.ndarray],
    ) -> Warp | None:
        """With (p, M + 1) slopes up to a factor, and the columns' `usual` means and variances kept."""
        if not len(columns):
            return None
        knots, slopes = quantiles.knots[columns], slopes[columns]
        heights, masses = integral(knots, slopes), np.exp(-0.5 * quantiles.scores[columns] ** 2)
        heights -= np.average(heights, 1, masses, keepdims=True)
        factors = np.sqrt(usual[1][columns, None] / np.average(heights**2, 1, masses, keepdims=True))
        powers = None if powers is None else powers[:, columns]
        return cls(columns, knots, usual[0][columns, None] + factors * heights, factors * slopes, powers)

    def apply(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (..., p) values transformed, and the (samples, m) log slopes at them."""
        flat = values.reshape(-1, values.shape[-1]).copy()
        located = Located.of(self.knots, flat[:, self.columns].T)
        flat[:, self.columns] = located.through(self.slopes, self.heights).T
        return flat.reshape(values.shape), np.log(self.slopes).take(located.segments).T

    def centred(self, values: np.ndarray, weights: np.ndarray, means: np.ndarray) -> Warp:
        """Shifted so that the (n, p) values have these weighted means."""
        shifts = (means - np.average(self.apply(values)[0], 0, weights))[self.columns, None]
        return replace(self, heights=self.heights + shifts)

    def invert(self, values: np.ndarray) -> np.ndarray:
        return Warp(self.columns, self.heights, self.knots, 1 / self.slopes, None).apply(values)[0]
