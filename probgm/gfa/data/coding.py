"""How a view's columns map to the scale on which they are modelled, and back."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probgm.data.arrays import namespace, set_at
from probgm.data.views import place_of
from probgm.errors import InputError, listed
from probgm.likelihoods.family import Cells, Family

TILE_CELLS = 1 << 21
MOST_FILLED = 0.3  # of a view's cells; beyond it, missing values that are latent variables hold a fit back


class Tally(NamedTuple):
    """A view's counts of observed values, and the features that some present sample misses."""

    family: Family
    counts: np.ndarray  # each feature's observed cells
    n_present: int
    incomplete: np.ndarray

    @classmethod
    def of(cls, family: Family, counts: np.ndarray, n_present: int) -> Tally:
        return cls(family, counts, n_present, np.flatnonzero(counts < n_present))


@dataclass(frozen=True, eq=False)
class View:
    """One view on the modelled scale."""

    family: Family
    values: np.ndarray  # (samples, features), 0 where missing; Gaussian values are less their baseline
    present: np.ndarray  # (samples,) whether the sample has any value here
    incomplete: np.ndarray  # the features that miss a value in some present sample
    observed: np.ndarray  # (samples, incomplete)
    log_depth: Any = None  # (samples, 1) under a link; with the level, it is the signal's known part
    level: Any = None  # (features,)
    weights: np.ndarray | None = None  # (samples,) multiply the noise precision; 1 in ordinary rows

    @classmethod
    def of(
        cls,
        family: Family,
        values: np.ndarray,
        observed: np.ndarray | None,
        incomplete: np.ndarray | None = None,
    ) -> View:
        """From whether each cell is observed, or None if all are."""
        if observed is None:
            rows = len(values)
            present, none_missing = np.ones(rows, bool), np.empty((rows, 0), bool)
            return cls(family, values, present, np.empty(0, int), none_missing)
        present = np.asarray(observed.any(axis=1))
        if incomplete is None:
            incomplete = np.flatnonzero(observed.sum(axis=0) < present.sum())
        of_incomplete = (
            observed
            if len(incomplete) == observed.shape[1]
            else np.ascontiguousarray(observed[:, incomplete])
        )
        return cls(family, np.ascontiguousarray(values), present, incomplete, of_incomplete)

    def mask(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """(rows, features) whether each cell is observed."""
        if len(self.incomplete) == self.values.shape[1]:
            return self.observed[rows]
        mask = namespace(self.present).repeat(self.present[rows, None], self.values.shape[1], axis=1)
        return set_at(mask, np.s_[:, self.incomplete], self.observed[rows])

    @property
    def gaps(self) -> np.ndarray:
        """(samples, features) whether each cell is missing from a sample that has the view."""
        return ~self.mask() & self.present[:, None]

    @property
    def can_be_serial(self) -> bool:
        """Whether its noise may be an autoregression, for which its gaps are filled."""
        return self.family.conjugate and self.counts().mean() >= (1 - MOST_FILLED) * self.present.sum()

    def cells(self, rows: slice | np.ndarray) -> Cells:
        if len(self.incomplete):
            return Cells(self.values[rows], self.mask(rows))
        present = self.present[rows, None]
        return Cells(
            self.values[rows], None if isinstance(present, np.ndarray) and present.all() else present
        )

    def offset(self, rows: slice | np.ndarray) -> np.ndarray:
        """(rows, features): the known part of the signal, under a link."""
        return self.log_depth[rows].astype(self.values.dtype) + self.level.astype(self.values.dtype)

    def weigh(self, values: np.ndarray, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """(rows, any) values times their rows' weights."""
        if self.weights is None:
            return values
        weights = self.weights[rows, None]
        return values * (weights.astype("float32") if values.dtype == np.float32 else weights)

    def counts(self) -> np.ndarray:
        counts = np.full(self.values.shape[1], float(self.present.sum()))
        counts[self.incomplete] = self.observed.sum(axis=0)
        return counts

    def squares(self) -> np.ndarray:
        """(features,) sums of squares, under the rows' weights."""
        return np.einsum("nd,nd->d", self.weigh(self.values), self.values)

    def tally(self) -> Tally:
        return Tally(self.family, self.counts(), int(self.present.sum()), self.incomplete)

    def take(self, rows: slice | np.ndarray) -> View:
        log_depth, weights = (None if x is None else x[rows] for x in (self.log_depth, self.weights))
        parts = self.values[rows], self.present[rows], self.incomplete, self.observed[rows]
        return View(self.family, *parts, log_depth, self.level, weights)

    def select(self, features: np.ndarray) -> View:
        """The features at some positions, which are in rising order."""
        if len(features) == self.values.shape[1]:
            return self
        return View.of(self.family, self.values[:, features], self.mask()[:, features])


class Duplicate(NamedTuple):
    """A column that repeats a fitted one, up to its units."""

    column: int
    view: str
    source: int  # among that view's fitted columns
    gain: float  # the modelled value is this times the source's


@dataclass(frozen=True, eq=False)
class Coding:
    """value = design @ baseline + scale * modelled value. Under a link, that is the signal."""

    name: str
    family: Family
    columns: pd.Index
    mean: np.ndarray  # NaN for an empty column
    baseline: np.ndarray  # (terms, columns)
    scale: np.ndarray
    fitted: np.ndarray  # positions of the columns that the model sees
    twins: tuple[Duplicate, ...] = ()
    single: bool = False  # whether the values are held, and worked on, in single precision

    @property
    def reported(self) -> np.ndarray:
        """Positions of the columns that have results: all but the empty."""
        return np.flatnonzero(~np.isnan(self.mean))

    @property
    def aside(self) -> np.ndarray:
        """Positions of the columns that the model does not see."""
        return np.delete(np.arange(len(self.columns)), self.fitted)

    @property
    def level(self) -> np.ndarray:
        """(fitted,) the baseline of a signal under a link, where the model carries all other effects."""
        return self.baseline[0, self.fitted] / self.scale[self.fitted]

    def encode(
        self, raw: np.ndarray, design: np.ndarray, log_depth: np.ndarray, incomplete: np.ndarray | None = None
    ) -> View:
        """Checked samples with every one of `columns` and NaN for missing. A chunk gets `incomplete`."""
        fitted = raw if len(self.fitted) == len(self.columns) else raw[:, self.fitted]
        values = np.array(fitted, np.float32 if self.single else float, order="C")
        if self.family.conjugate:
            subtract_product(values, design, self.baseline[:, self.fitted])
        if (self.scale != 1).any():
            values /= self.scale[self.fitted]
        return self.linked(masked_view(self.family, values, incomplete), log_depth)

    def linked(self, view: View, log_depth: np.ndarray) -> View:
        """The view with this family and, under a link, the known part of its signal."""
        if self.family.conjugate:
            return view
        return replace(view, family=self.family, log_depth=log_depth[:, None], level=self.level)

    def offset(self, log_depth: np.ndarray) -> np.ndarray:
        """The known part of the (samples, fitted) signal."""
        return self.level + log_depth[:, None]

    def restore(self, modelled: Mapping[str, np.ndarray], signed: bool = True) -> np.ndarray:
        """Each view's (..., fitted) deviations to this view's (..., columns), in the original units."""
        own = modelled[self.name]
        if len(self.fitted) == len(self.columns):
            return own * self.scale
        restored = np.zeros((*own.shape[:-1], len(self.columns)))
        restored[..., self.fitted] = own
        for duplicate in self.twins:
            restored[..., duplicate.column] = modelled[duplicate.view][..., duplicate.source] * (
                duplicate.gain if signed else abs(duplicate.gain)
            )
        return restored * self.scale

    def values(self, modelled: Mapping[str, np.ndarray], design: np.ndarray) -> np.ndarray:
        """The reverse of `encode`, for each view's (samples, fitted) values."""
        values = self.restore(modelled)
        if self.family.conjugate:
            subtract_product(values, design, -self.baseline)
        else:
            values[:, self.aside] = self.mean[self.aside]
        return values

    def frame(self, values: np.ndarray, rows: pd.Index) -> pd.DataFrame:
        """(rows, columns) values under their names, less the empty columns."""
        frame = pd.DataFrame(values, rows, self.columns, copy=False)
        return frame if len(self.reported) == len(self.columns) else frame.iloc[:, self.reported]


def masked_view(family: Family, values: np.ndarray, incomplete: np.ndarray | None = None) -> View:
    """A view of C-ordered values with NaN for missing, which are set to 0 in place."""
    missing = np.isnan(values)
    if (incomplete is None or not len(incomplete)) and not missing.any():
        return View.of(family, values, None)
    np.copyto(values, 0.0, where=missing)
    return View.of(family, values, np.logical_not(missing, out=missing), incomplete)


def check_support(raw: np.ndarray, family: Family, name: str, columns: pd.Index) -> None:
    """Refuse values that the likelihood gives no probability. NaN is a missing value."""
    if family.conjugate:
        return
    wrong, allowed = family.outside(raw)
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise InputError(
            f"A view with the {family.name} likelihood holds {allowed}, but {place_of(name)} has "
            f"{raw[row, column]:g} in column {listed([columns[column]])}.",
            "Give the raw values, or use the gaussian likelihood.",
        )


def subtract_product(values: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """values -= left @ right, without a temporary of that size."""
    step = max(1, TILE_CELLS // max(values.shape[1], 1))
    for first in range(0, len(values), step):
        values[first : first + step] -= left[first : first + step] @ right
