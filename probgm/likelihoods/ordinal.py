"""Ordered levels, such as answers from 1 to 5, by cumulative logits."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from probgm.data.arrays import namespace
from probgm.errors import InputError
from probgm.likelihoods.base import Likelihood
from probgm.likelihoods.family import Cells, Expansion, Family, Start, Summation
from probgm.likelihoods.quadrature import TILE_CELLS, expected_softplus
from probgm.likelihoods.variables import LogNormal, LogNormals

MOST_LEVELS = 30
_FARTHEST = 100  # from 0, of any level
_USUAL = 1, 5  # the levels, where there are no data to show them
_NO_CUT = 200.0  # logits beyond the lowest and the highest level


@dataclass(frozen=True)
class Ordinal(Likelihood):
    """P(y <= level) = logistic(cutpoint - signal). "ordinal" stands for it.

    Each feature has its own cutpoints. The middle one is 0, and the `gaps` between them are log-normal.

    Parameters
    ----------
    levels : tuple of two int, optional
        The lowest and the highest of the view's whole numbers. By default, those of the data.
    """

    levels: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.levels is None:
            return
        ends = np.asarray(self.levels)
        if ends.shape != (2,) or ends.dtype.kind not in "iu" or not 0 < ends[1] - ends[0] < MOST_LEVELS:
            raise InputError(
                f"An ordinal view has from 2 to {MOST_LEVELS} levels, and cannot run over {self.levels!r}.",
                "Give whole numbers in order, with NaN and no other code for a missing answer.",
            )
        object.__setattr__(self, "levels", tuple(ends.tolist()))

    def distribution(self, signal: Any) -> Any:
        from probgm.likelihoods.distributions import OrderedLevels

        lowest, highest = self.levels or _USUAL
        prior = _gap_prior(signal.shape[-1], highest - lowest)
        gaps = prior.declare("gaps") if highest - lowest > 1 else np.zeros(prior.shape)
        return OrderedLevels(signal, gaps @ _spacing(highest - lowest), lowest)

    def family(self) -> Family:
        family = OrdinalFamily(self)
        return family if self.levels is None else family.given({"levels": np.array(self.levels)})


def _gap_prior(n_features: int, n_cuts: int) -> LogNormal:
    return LogNormal((n_features, n_cuts - 1), 1.0, 1.0)


def _spacing(n_cuts: int) -> np.ndarray:
    """(gaps, cutpoints): cutpoints = gaps @ this."""
    above = 1.0 * (np.arange(n_cuts - 1)[:, None] < np.arange(n_cuts))
    return above - above[:, [(n_cuts - 1) // 2]]


class OrdinalFamily(Family):
    name = "ordinal"
    tile_cells = TILE_CELLS
    whole_numbers = True

    @property
    def value_range(self) -> tuple[int, int]:  # type: ignore[override]
        lowest, highest = self.values.get("levels", _USUAL)
        return int(lowest), int(highest)

    @property
    def n_cuts(self) -> int:
        return self.value_range[1] - self.value_range[0]

    @property
    def variables(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("gaps",) * (self.n_cuts > 1)

    @property
    def declared(self) -> Ordinal:
        return replace(self.likelihood, levels=self.value_range)

    def spanning(self, values: np.ndarray) -> Ordinal:
        if self.likelihood.levels is not None or np.isnan(values).all():
            return self.likelihood
        return replace(self.likelihood, levels=(int(np.nanmin(values)), int(np.nanmax(values))))

    def space(self, n_features: int) -> LogNormals:
        return LogNormals({name: _gap_prior(n_features, self.n_cuts) for name in self.variables})

    def outside(self, values: np.ndarray) -> tuple[np.ndarray, str]:
        lowest, highest = self.values.get("levels", (-_FARTHEST, _FARTHEST))
        wider = " (`pg.Ordinal(levels=...)` sets others)" * ("levels" in self.values)
        wrong = (values < lowest) | (values > highest) | (values > np.floor(values))
        return wrong, f"whole numbers from {lowest} to {highest}{wider}"

    def start(self, sums: Summation, counts: np.ndarray, mean: np.ndarray) -> tuple[Family, Start]:
        """The cutpoints are the logits of the cumulative frequencies, with half a value added to each."""
        family, every = self, np.arange(-_FARTHEST, _FARTHEST + 1)
        if "levels" not in self.values:
            edges = np.append(every, _FARTHEST + 1)
            seen = every[sums(lambda values, _: 1.0 * np.histogram(values[~np.isnan(values)], edges)[0]) > 0]
            ends = (seen[0], max(seen[-1], seen[0] + 1)) if len(seen) else _USUAL
            family = replace(self.likelihood, levels=tuple(map(int, ends))).family()
        levels = np.arange(family.value_range[0], family.value_range[1] + 1)
        tallies = sums(
            lambda values, _: np.array([(values == level).sum(axis=0) for level in levels], float)
        ).T
        cuts = logit(np.cumsum(tallies + 0.5, axis=1)[:, :-1] / (counts + len(levels) / 2)[:, None])
        gaps = {name: np.maximum(np.diff(cuts), 0.01) for name in family.variables}
        return family, Start(-cuts[:, (family.n_cuts - 1) // 2], tallies.max(axis=1) < counts, gaps)

    def expand(self, cells: Cells, mean: Any, variance: Any, point: Any, whole: bool) -> Expansion:
        """f(s) = -softplus(s - upper) - softplus(lower - s) + log(1 - exp(lower - upper))."""
        xp, columns, spacing = namespace(mean), np.arange(mean.shape[1]), _spacing(self.n_cuts)
        gaps = xp.exp(point).reshape(len(columns), self.n_cuts - 1)
        cuts = xp.pad(gaps @ spacing, ((0, 0), (1, 1)), constant_values=(-_NO_CUT, _NO_CUT)).astype(
            mean.dtype
        )
        level = xp.clip(cells.values - self.value_range[0], 0, self.n_cuts).astype(int)
        above = expected_softplus(mean - cuts[columns, level + 1], variance, whole)
        below = expected_softplus(cuts[columns, level] - mean, variance, whole)
        gradient, curvature = above[1] - below[1], above[0] + below[0]
        if not whole:
            return Expansion(gradient, curvature)
        widths = xp.pad(xp.log(-xp.expm1(-gaps)), ((0, 0), (1, 1)))[columns, level]
        score, information = [xp.zeros((len(columns), 0))], [xp.zeros((len(columns), 0))]
        for gap, moves in zip(
            range(self.n_cuts - 1), xp.asarray(np.pad(spacing, ((0, 0), (1, 1)))), strict=True
        ):
            own = (level == gap + 1) / xp.expm1(gaps[:, gap])
            each = gaps[:, gap] * (own + moves[level] * below[1] - moves[level + 1] * above[1])
            score.append(cells.by_feature(each)[:, None])
            information.append(cells.by_feature(each**2)[:, None])
        fit = cells.by_row(above[2] + below[2] + widths)
        return Expansion(gradient, curvature, fit, xp.hstack(score).ravel(), xp.hstack(information).ravel())

    def information(self, signal: np.ndarray) -> np.ndarray:
        """(1 - sum p^3) / 3 (McCullagh 1980)."""
        chances = -np.diff(self._exceeding(signal), axis=0, prepend=1, append=0)
        return (1 - (chances**3).sum(axis=0)) / 3

    def conditional(self, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        exceeding = self._exceeding(signal)
        steps, squares = exceeding.sum(axis=0), np.tensordot(2 * np.arange(self.n_cuts) + 1, exceeding, 1)
        return self.value_range[0] + steps, squares - steps**2

    def draw(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return 1.0 * self.value_range[0] + (rng.random(signal.shape) < self._exceeding(signal)).sum(axis=0)

    def _exceeding(self, signal: np.ndarray) -> np.ndarray:
        """(cutpoints, rows, features): the chance of a level above each."""
        gaps = self.held(signal.shape[-1]).get("gaps", np.zeros((signal.shape[-1], 0)))
        return expit(signal - (gaps @ _spacing(self.n_cuts)).T[:, None])
