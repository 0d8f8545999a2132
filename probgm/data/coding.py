"""How a view's columns map to the scale on which they are modelled, and back."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logit

from probgm.data.arrays import namespace, set_at
from probgm.data.views import place_of
from probgm.errors import InputError, listed

LIKELIHOODS = ("gaussian", "bernoulli", "poisson")
_TILE_CELLS = 1 << 21


class Tally(NamedTuple):
    """Where a view has values, without the values."""

    likelihood: str
    counts: np.ndarray  # each feature's observed cells
    n_present: int
    holed: np.ndarray

    @classmethod
    def of(cls, likelihood: str, counts: np.ndarray, n_present: int) -> "Tally":
        return cls(likelihood, counts, n_present, np.flatnonzero(counts < n_present))


@dataclass(frozen=True, eq=False)
class View:
    """One view on the modelled scale."""

    likelihood: str
    values: np.ndarray  # (samples, features), 0 where missing; Gaussian values are less their baseline
    present: np.ndarray  # (samples,) whether the sample has any value here
    holed: np.ndarray  # the features that miss a value in some present sample
    observed: np.ndarray  # (samples, holed)
    offset: np.ndarray | None = None  # (samples, features) baseline and log depth, for a link function

    def mask(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """(rows, features) whether each cell is observed."""
        if len(self.holed) == self.values.shape[1]:
            return self.observed[rows]
        mask = namespace(self.present).repeat(self.present[rows, None], self.values.shape[1], axis=1)
        return set_at(mask, np.s_[:, self.holed], self.observed[rows])

    def counts(self) -> np.ndarray:
        counts = np.full(self.values.shape[1], float(self.present.sum()))
        counts[self.holed] = self.observed.sum(axis=0)
        return counts

    def tally(self) -> Tally:
        return Tally(self.likelihood, self.counts(), int(self.present.sum()), self.holed)

    def take(self, rows: slice | np.ndarray) -> "View":
        offset = None if self.offset is None else self.offset[rows]
        return View(
            self.likelihood, self.values[rows], self.present[rows], self.holed, self.observed[rows], offset
        )

    def without(self, dropped: np.ndarray) -> "View":
        """The view less the features marked in `dropped`."""
        if not dropped.any():
            return self
        offset = None if self.offset is None else self.offset[:, ~dropped]
        return _view(self.likelihood, self.values[:, ~dropped], self.mask()[:, ~dropped], offset)


class Twin(NamedTuple):
    """A column that repeats a fitted one, up to its units."""

    column: int
    view: str
    source: int  # among that view's fitted columns
    gain: float  # the modelled value is this times the source's


@dataclass(frozen=True, eq=False)
class Coding:
    """value = design @ baseline + scale * modelled value, on the link's scale for binary and count views."""

    name: str
    likelihood: str
    columns: pd.Index
    mean: np.ndarray  # NaN for an empty column
    baseline: np.ndarray  # (terms, columns)
    scale: np.ndarray
    fitted: np.ndarray  # positions of the columns that the model sees
    twins: tuple[Twin, ...] = ()

    @property
    def reported(self) -> np.ndarray:
        """Positions of the columns that have results: all but the empty."""
        return np.flatnonzero(~np.isnan(self.mean))

    @property
    def aside(self) -> np.ndarray:
        """Positions of the columns that the model does not see."""
        return np.delete(np.arange(len(self.columns)), self.fitted)

    def encode(
        self, raw: np.ndarray, design: np.ndarray, log_depth: np.ndarray, holed: np.ndarray | None = None
    ) -> View:
        """Samples with every one of `columns` and NaN for missing. A piece of a view is given its `holed`."""
        values = np.array(
            raw if len(self.fitted) == len(self.columns) else raw[:, self.fitted], float, order="C"
        )
        if self.likelihood == "gaussian":
            _subtract_product(values, design, self.baseline[:, self.fitted])
            values /= self.scale[self.fitted]
        else:
            check_support(raw, self.likelihood, self.name, self.columns)
        missing = np.isnan(values)
        np.copyto(values, 0.0, where=missing)
        offset = None if self.likelihood == "gaussian" else self.offset(design, log_depth)
        return _view(self.likelihood, values, ~missing, offset, holed)

    def offset(self, design: np.ndarray, log_depth: np.ndarray) -> np.ndarray:
        return design @ self.baseline[:, self.fitted] + log_depth[:, None]

    def restore(self, modelled: Mapping[str, np.ndarray], signed: bool = True) -> np.ndarray:
        """Each view's (..., fitted) deviations to this view's (..., columns), in the original units."""
        own = modelled[self.name]
        if len(self.fitted) == len(self.columns):
            return own * self.scale
        restored = np.zeros((*own.shape[:-1], len(self.columns)))
        restored[..., self.fitted] = own
        for twin in self.twins:
            restored[..., twin.column] = modelled[twin.view][..., twin.source] * (
                twin.gain if signed else abs(twin.gain)
            )
        return restored * self.scale

    def values(self, modelled: Mapping[str, np.ndarray], design: np.ndarray) -> np.ndarray:
        """The reverse of `encode`, for each view's (samples, fitted) values."""
        values = self.restore(modelled)
        if self.likelihood == "gaussian":
            _subtract_product(values, design, -self.baseline)
        else:
            values[:, self.aside] = self.mean[self.aside]
        return values

    def frame(self, values: np.ndarray, rows: pd.Index) -> pd.DataFrame:
        """(rows, columns) values under their names, less the empty columns."""
        frame = pd.DataFrame(values, rows, self.columns, copy=False)
        return frame if len(self.reported) == len(self.columns) else frame.iloc[:, self.reported]


class Learned(NamedTuple):
    coding: Coding  # with every column marked as fitted
    view: View
    variances: np.ndarray  # on the modelled scale; 0 for a column that has nothing to model


def learn(
    name: str,
    likelihood: str,
    raw: np.ndarray,
    columns: pd.Index,
    design: np.ndarray,
    log_depth: np.ndarray,
    standardise: bool,
) -> Learned:
    """Fit one view's baseline and scale. `raw` has NaN for missing, and is not changed."""
    check_support(raw, likelihood, name, columns)
    totals = np.ones(len(raw)) @ raw if raw.dtype == np.float64 else raw.sum(axis=0, dtype=np.float64)
    if likelihood == "gaussian" and not np.isnan(totals).any():
        mean = totals / len(raw)
        view = _view(likelihood, np.subtract(raw, mean, order="C"), None)
    else:
        observed = np.ascontiguousarray(~np.isnan(raw))
        view = _view(likelihood, np.array(raw, float, order="C"), observed)
        np.copyto(view.values, 0.0, where=~observed)
        counts = view.counts()
        mean = np.where(counts > 0, view.values.sum(axis=0) / np.maximum(counts, 1), np.nan)
        if likelihood == "gaussian":
            np.subtract(view.values, mean, out=view.values, where=observed)

    scale, known_mean = np.ones(len(columns)), np.nan_to_num(mean)
    if likelihood == "gaussian":
        baseline, variances = _remove_design(view, design, known_mean)
        if standardise:
            scale = np.sqrt(variances)
            np.multiply(view.values, 1 / np.where(variances > 0, scale, np.inf), out=view.values)
            variances = np.sign(variances)
    else:
        baseline, variances = _link_baseline(view, design, log_depth, known_mean)
        offset = design @ baseline + log_depth[:, None]
        view = View(likelihood, view.values, view.present, view.holed, view.observed, offset)
    coding = Coding(name, likelihood, columns, mean, baseline, scale, np.arange(len(columns)))
    coding, variances = without_lone_values(coding, variances, view.counts())
    return Learned(coding, view, variances)


def without_lone_values(
    coding: Coding, variances: np.ndarray, counts: np.ndarray
) -> tuple[Coding, np.ndarray]:
    """A column with one value counts as empty: its spread is unknown, and its mean would be that value."""
    lone = counts < 2
    return replace(
        coding, mean=np.where(lone, np.nan, coding.mean), baseline=coding.baseline * ~lone
    ), variances * ~lone


def check_support(raw: np.ndarray, likelihood: str, name: str, columns: pd.Index) -> None:
    if likelihood == "gaussian":
        return
    allowed = "0 and 1" if likelihood == "bernoulli" else "whole counts from 0"
    wrong = (raw < 0) | (raw > np.floor(raw)) | (raw > (1 if likelihood == "bernoulli" else np.inf))
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise InputError(
            f"A {likelihood} view holds {allowed}, but {place_of(name)} has {raw[row, column]:g} in column "
            f"{listed([columns[column]])}. Give the raw values, or use the gaussian likelihood."
        )


def _view(
    likelihood: str,
    values: np.ndarray,
    observed: np.ndarray | None,
    offset: np.ndarray | None = None,
    holed: np.ndarray | None = None,
) -> View:
    if observed is None:
        rows = len(values)
        return View(
            likelihood, values, np.ones(rows, bool), np.empty(0, int), np.empty((rows, 0), bool), offset
        )
    present = np.asarray(observed.any(axis=1))
    if holed is None:
        holed = np.flatnonzero(observed.sum(axis=0) < present.sum())
    of_holed = observed if len(holed) == observed.shape[1] else np.ascontiguousarray(observed[:, holed])
    return View(likelihood, np.ascontiguousarray(values), present, holed, of_holed, offset)


def _remove_design(view: View, design: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take the least-squares effects out of centred values, in place. Return the baseline and variances."""
    values, counts = view.values, np.maximum(view.counts(), 1)
    total = variances = np.einsum("nd,nd->d", values, values) / counts
    baseline = np.zeros((design.shape[1], len(mean)))
    if design.shape[1] > 1:
        baseline = _least_squares(view, design)
        _subtract_product(values, design, baseline)
        if len(view.holed) or not view.present.all():
            np.multiply(values, view.mask(), out=values)
        variances = np.einsum("nd,nd->d", values, values) / counts
    baseline[0] += mean
    flat, suspect = is_flat(variances, total, counts, mean)
    if len(suspect):
        seen = np.where(view.mask()[:, suspect], values[:, suspect], np.nan)
        flat[suspect] = np.nanmax(seen, axis=0) == np.nanmin(seen, axis=0)
    return baseline, np.where(flat, 0.0, variances)


def is_flat(
    variances: np.ndarray, total: np.ndarray, counts: np.ndarray, mean: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each column has only rounding left of its `total` variance, and the columns that may have."""
    # What is left of a constant column is the rounding of its mean, which grows with the sum's length.
    rounding = (np.finfo(float).eps * (4 + np.sqrt(counts)) * mean) ** 2
    flat = variances <= rounding + 1e-14 * total
    return flat, np.flatnonzero(~flat & (variances <= rounding * counts))


def _least_squares(view: View, design: np.ndarray) -> np.ndarray:
    """Each feature on the design, over its observed rows. An effect that it cannot see is left at zero."""
    right, seen = design.T @ view.values, design[view.present]
    effects = common_effects(seen.T @ seen, right)
    step = max(1, _TILE_CELLS // max(len(design), design.shape[1] ** 2))
    for first in range(0, len(view.holed), step):
        features, observed = view.holed[first : first + step], view.observed[:, first : first + step]
        effects[:, features] = own_effects(normal_matrices(observed, design), right[:, features], len(design))
    return effects


def normal_matrices(observed: np.ndarray, design: np.ndarray) -> np.ndarray:
    """(features, terms, terms) X'X over each feature's observed rows."""
    weights = observed.T.astype(float)
    return np.stack([weights @ (design * column[:, None]) for column in design.T], axis=1)


def common_effects(normal: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.linalg.pinv(normal, rcond=1e-10, hermitian=True) @ right


def own_effects(normals: np.ndarray, right: np.ndarray, n_samples: int) -> np.ndarray:
    ridge = 1e-10 * n_samples * np.eye(len(right))
    return np.linalg.solve(normals + ridge, right.T[:, :, None])[..., 0].T


def _link_baseline(
    view: View, design: np.ndarray, log_depth: np.ndarray, mean: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    logs = np.zeros(len(mean))
    if view.likelihood == "poisson":
        logs = (log_rates(view.values, log_depth) * view.mask()).sum(axis=0) / np.maximum(view.counts(), 1)
    baseline = np.zeros((design.shape[1], len(mean)))
    baseline[0], variances = link_level(view.likelihood, mean, logs)
    return baseline, variances


def log_rates(counts: np.ndarray, log_depth: np.ndarray) -> np.ndarray:
    return np.log(counts + 0.5) - log_depth[:, None]


def link_level(likelihood: str, mean: np.ndarray, mean_log_rate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's pooled logit or log rate, and 1 if it varies. The intercept carries other effects."""
    if likelihood == "poisson":
        return mean_log_rate, 1.0 * (mean > 0)
    varies = (mean > 0) & (mean < 1)
    return logit(np.where(varies, mean, 0.5)), 1.0 * varies


def _subtract_product(values: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """values -= left @ right, without a temporary of that size."""
    step = max(1, _TILE_CELLS // max(values.shape[1], 1))
    for first in range(0, len(values), step):
        values[first : first + step] -= left[first : first + step] @ right
