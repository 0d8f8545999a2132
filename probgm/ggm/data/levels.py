"""Columns that repeat values: ordinal ones, and those with a point mass such as many zeros.

An ordinal level is an interval of a latent variable, and so is a floor or ceiling that goes with the other
columns. A point mass that does not is a dropout: the value is hidden, at a rate common to the subgroups.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

FAR = 1e3  # standard deviations: an interval's open end, kept finite for the sake of gradients

_MOST_LEVELS = 10
_MOST_CROWDED_LEVELS = 30  # if two values are equal with the chance below
_CROWDED = 0.15
_LEAST_SHARE = 0.03  # of a point mass
_LEAST_COUNT = 8
_SPIKE = 3  # a point mass away from the ends is this many times as frequent as any other value
_CHANCE = 1e-3  # that dropouts seem to go with another column


class Ordinal(NamedTuple):
    """A column whose levels are the intervals between `cuts` of a latent variable."""

    column: int
    levels: np.ndarray  # (L,)
    cuts: np.ndarray  # (L + 1,), with both ends
    scores: np.ndarray  # (L,): the latent mean in each interval, over all samples

    def codes(self, values: np.ndarray) -> np.ndarray:
        """A value that was not seen in training takes the nearest level."""
        return np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, values)


class PointMass(NamedTuple):
    """A value that a share of a continuous column has."""

    column: int
    value: float
    share: float
    side: int  # -1 for a floor, 1 for a ceiling and 0 for dropouts
    limit: float  # beyond which the latent variable is censored
    spread: float  # of the column

    def holds(self, values: np.ndarray) -> np.ndarray:
        if self.side:
            return self.side * (values - self.limit) >= 0
        return np.abs(values - self.value) <= 1e-9 * self.spread


class Cells(NamedTuple):
    """The intervals of latent values, as offsets from the coded ones. Both are 0 for an exact value."""

    columns: np.ndarray  # (d,)
    below: np.ndarray  # (d, n)
    above: np.ndarray


@dataclass(frozen=True, eq=False)
class Levels:
    """The ordinal columns and the point masses of a table."""

    ordinals: tuple[Ordinal, ...] = ()
    masses: tuple[PointMass, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.ordinals or self.masses)

    @classmethod
    def find(cls, values: np.ndarray, distinct: np.ndarray) -> Levels:
        """From (n, p) values in their own units. Copied rows, which `distinct` omits, are no point mass."""
        ordered = np.sort(distinct, axis=0)
        ordinals, masses = [], []
        for j in map(int, np.flatnonzero((ordered[1:] == ordered[:-1]).sum(axis=0) >= _LEAST_COUNT - 1)):
            levels, counts = np.unique(values[~np.isnan(values[:, j]), j], return_counts=True)
            if len(levels) < 2:
                continue
            if _is_ordinal(counts):
                ordinals.append(_ordinal(j, levels, counts))
            else:
                masses += _point_masses(distinct, j)
        return cls(tuple(ordinals), tuple(masses))

    @cached_property
    def latent(self) -> np.ndarray:
        """The columns that have intervals."""
        censored = [mass.column for mass in self.masses if mass.side]
        return np.unique([each.column for each in self.ordinals] + censored).astype(int)

    @property
    def dropouts(self) -> list[PointMass]:
        return [mass for mass in self.masses if not mass.side]

    def scaled(self, centre: np.ndarray, spread: np.ndarray) -> Levels:
        """For the columns (x - centre) / spread."""

        def moved(values: np.ndarray | float, j: int) -> np.ndarray:
            return (values - centre[j]) / spread[j]

        return Levels(
            tuple(Ordinal(j, *(moved(x, j) for x in rest)) for j, *rest in self.ordinals),
            tuple(
                PointMass(j, float(moved(value, j)), share, side, float(moved(limit, j)), sd / spread[j])
                for j, value, share, side, limit, sd in self.masses
            ),
        )

    def coded(self, values: np.ndarray) -> np.ndarray:
        """(n, p): levels at their scores, censored values at their limits, and dropouts missing."""
        coded = values.copy() if self else values
        for each in self.ordinals:
            column = values[:, each.column]
            coded[:, each.column] = np.where(np.isnan(column), np.nan, each.scores[each.codes(column)])
        for mass in self.masses:
            coded[mass.holds(values[:, mass.column]), mass.column] = mass.limit if mass.side else np.nan
        return coded

    def cells(self, values: np.ndarray) -> Cells | None:
        if not len(self.latent):
            return None
        below, above = np.zeros((2, len(self.latent), len(values)))
        for each in self.ordinals:
            at, column = np.searchsorted(self.latent, each.column), values[:, each.column]
            codes, seen = each.codes(column), ~np.isnan(column)
            below[at], above[at] = (
                (ends - each.scores)[codes] * seen for ends in (each.cuts[:-1], each.cuts[1:])
            )
        for mass in self.masses:
            if mass.side:
                at, censored = np.searchsorted(self.latent, mass.column), mass.holds(values[:, mass.column])
                (above if mass.side > 0 else below)[at, censored] = mass.side * FAR * mass.spread
        return Cells(self.latent, below, above)

    def continuous(self, values: np.ndarray) -> np.ndarray:
        """(n, p): the cells that have a density, and not a probability."""
        exact = ~np.isnan(values)
        exact[:, [each.column for each in self.ordinals]] = False
        for mass in self.masses:
            exact[:, mass.column] &= ~mass.holds(values[:, mass.column])
        return exact

    def log_probability(self, values: np.ndarray) -> np.ndarray:
        """(n,): of each row's pattern of dropouts."""
        total = np.zeros(len(values))
        for mass in self.dropouts:
            column = values[:, mass.column]
            total += np.log(np.where(mass.holds(column), mass.share, 1 - mass.share)) * ~np.isnan(column)
        return total

    def observed(self, latent: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The (n, p) values that latent ones would show as."""
        values = latent.copy()
        for each in self.ordinals:
            values[:, each.column] = each.levels[np.searchsorted(each.cuts[1:-1], latent[:, each.column])]
        for mass in self.masses:
            hidden = mass.holds(latent[:, mass.column]) if mass.side else rng.random(len(values)) < mass.share
            values[hidden, mass.column] = mass.value
        return values

    def locations(self, latent: np.ndarray) -> np.ndarray:
        """(..., p) latent locations among the observed values: between two levels, and within the limits."""
        values = latent.copy()
        for each in self.ordinals:
            values[..., each.column] = np.interp(latent[..., each.column], each.scores, each.levels)
        for mass in self.masses:
            if mass.side:
                values[..., mass.column][mass.holds(latent[..., mass.column])] = mass.value
        return values


def _is_ordinal(counts: np.ndarray) -> bool:
    others = np.sort(counts)[:-1]  # one crowded value among many is a point mass
    crowded = (others * (others - 1)).sum() > _CROWDED * others.sum() ** 2
    few = len(counts) <= (_MOST_CROWDED_LEVELS if crowded else _MOST_LEVELS)
    return bool(few and (len(counts) == 2 or others.sum() >= 2 * len(others)))


def _ordinal(column: int, levels: np.ndarray, counts: np.ndarray) -> Ordinal:
    """The cuts give a normal variable with the column's mean and variance the levels' frequencies."""
    shares = counts / counts.sum()
    mean = shares @ levels
    sd = np.sqrt(shares @ (levels - mean) ** 2)
    cuts = np.r_[-FAR, ndtri(shares.cumsum()[:-1]), FAR]
    scores = -np.diff(np.exp(-0.5 * cuts**2)) / (shares * np.sqrt(2 * np.pi))
    return Ordinal(column, levels, mean + sd * cuts, mean + sd * scores)


def _point_masses(values: np.ndarray, j: int) -> list[PointMass]:
    seen = values[~np.isnan(values[:, j])]
    levels, counts = np.unique(seen[:, j], return_counts=True)
    if len(levels) < 4:
        return []
    frequent = counts >= max(_LEAST_COUNT, _LEAST_SHARE * counts.sum())
    spread, found = float(seen[:, j].std()), []
    for at, side in ((0, -1), (-1, 1), (int(counts[1:-1].argmax()) + 1, 0)):
        inward = levels[1:4] if side < 0 else levels[-2:-5:-1]
        rival = counts[at - side] if side else np.delete(counts[1:-1], at - 1).max()
        # Rounding makes ties too, but no more of them at one value than at the next.
        if not frequent[at] or counts[at] <= rival * (1 if side else _SPIKE):
            continue
        spike = counts[at] > _SPIKE * rival
        if side and spike and not _goes_with_others(seen, j, seen[:, j] == levels[at]):
            side = 0
        limit = inward[0] + side * min(abs(inward[0] - levels[at]), abs(inward[0] - inward[1])) / 2
        found.append(
            PointMass(j, float(levels[at]), float(counts[at] / counts.sum()), side, float(limit), spread)
        )
    return found


def _goes_with_others(values: np.ndarray, j: int, marked: np.ndarray) -> bool:
    """Whether the marked rows differ from the rest in any other column, or a little in many."""
    from scipy.special import chdtri

    others = np.delete(values, j, axis=1)
    others = np.nan_to_num(others - np.nansum(others, axis=0) / np.maximum((others == others).sum(axis=0), 1))
    marks = marked - marked.mean()
    squares = (marks @ others) ** 2 / (marks.var() * (others**2).sum(axis=0) + 1e-300)
    p = len(squares)
    return bool(squares.max() > chdtri(1, _CHANCE / p) or squares.sum() > 2 * chdtri(p, _CHANCE))
