"""Learning a view's coding from its training values: each column's baseline, and its scale about that."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logit

from probgm.gfa.data.coding import TILE_CELLS, Coding, View, check_support, subtract_product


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
        view = View.of(likelihood, np.subtract(raw, mean, order="C"), None)
    else:
        observed = np.ascontiguousarray(~np.isnan(raw))
        view = View.of(likelihood, np.array(raw, float, order="C"), observed)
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
        view = replace(view, offset=design @ baseline + log_depth[:, None])
    coding = Coding(name, likelihood, columns, mean, baseline, scale, np.arange(len(columns)))
    coding, variances = without_lone_values(coding, variances, view.counts())
    return Learned(coding, view, variances)


def without_lone_values(
    coding: Coding, variances: np.ndarray, counts: np.ndarray
) -> tuple[Coding, np.ndarray]:
    """A column with one value counts as empty: its spread is unknown, and its mean would be that value."""
    lone = counts < 2
    emptied = replace(coding, mean=np.where(lone, np.nan, coding.mean), baseline=coding.baseline * ~lone)
    return emptied, variances * ~lone


def _remove_design(view: View, design: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take the least-squares effects out of centred values, in place. Return the baseline and variances."""
    values, counts = view.values, np.maximum(view.counts(), 1)
    total = variances = np.einsum("nd,nd->d", values, values) / counts
    baseline = np.zeros((design.shape[1], len(mean)))
    if design.shape[1] > 1:
        baseline = _least_squares(view, design)
        subtract_product(values, design, baseline)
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
    step = max(1, TILE_CELLS // max(len(design), design.shape[1] ** 2))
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
