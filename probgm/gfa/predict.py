"""Factor scores, predictions and predictive densities, in the data's own names and units."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit

from probgm.data.coding import Coding, View
from probgm.data.study import Samples
from probgm.gfa.estimate import Estimate, ViewEstimate
from probgm.gfa.links import Pseudo, bernoulli_pseudo
from probgm.gfa.local import Local, for_new_samples, infer

Moments = tuple[np.ndarray, np.ndarray]  # a mean and a standard deviation for each cell


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Each view's predictive mean and standard deviation: probabilities for binary views, counts for counts."""

    mean: dict[str, pd.DataFrame]
    sd: dict[str, pd.DataFrame]

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name} ({len(frame)} x {frame.shape[1]})" for name, frame in self.mean.items())
        return f"Prediction with .mean and .sd for {sizes}"


def factor_moments(estimate: Estimate, samples: Samples) -> Moments:
    mean, variance = np.empty((2, len(samples.names), estimate.n_factors))
    for local in infer(estimate, samples.views, samples.design, new=False):
        mean[local.chunk.rows] = local.factors.mean[:, estimate.n_terms :]
        variance[local.chunk.rows] = local.variances
    return mean, np.sqrt(variance)


def predict_views(
    estimate: Estimate,
    codings: Mapping[str, Coding],
    samples: Samples,
    given: Collection[str],
    wanted: Collection[str],
    new: bool,
    kind: Literal["signal", "value", "imputed"] = "value",
) -> Prediction:
    """The wanted views from the given ones: without noise, with it, or with observed cells as they are."""
    needed = {*wanted, *(twin.view for name in wanted for twin in codings[name].twins)}
    shapes = {name: (len(samples.names), len(codings[name].fitted)) for name in needed}
    means = {name: np.empty(shape) for name, shape in shapes.items()}
    sds = {name: np.empty(shape) for name, shape in shapes.items()}
    for local in infer(estimate, {name: samples.views[name] for name in given}, samples.design, new):
        rows = local.chunk.rows
        for name in needed:
            offset = None
            if codings[name].likelihood != "gaussian":
                offset = codings[name].offset(samples.design[rows], samples.log_depths[name][rows])
            moments = _cells(codings[name].likelihood, estimate.views[name], local, offset, kind != "signal")
            means[name][rows], sds[name][rows] = moments
    if kind == "imputed":
        for name in needed & samples.views.keys():
            observed = samples.views[name].mask()
            np.copyto(means[name], samples.views[name].values, where=observed)
            np.copyto(sds[name], 0.0, where=observed)

    prediction = Prediction({}, {})
    for name in wanted:
        coding = codings[name]
        mean, sd = coding.values(means, samples.design), coding.restore(sds, signed=False)
        if kind == "imputed" and name in samples.aside:
            columns, aside = coding.aside, samples.aside[name]
            mean[:, columns] = np.where(np.isnan(aside), mean[:, columns], aside)
            sd[:, columns] *= np.isnan(aside)
        prediction.mean[name], prediction.sd[name] = (coding.frame(x, samples.names) for x in (mean, sd))
    return prediction


def _cells(
    likelihood: str, view: ViewEstimate, local: Local, offset: np.ndarray | None, noisy: bool
) -> Moments:
    mean, variance = local.signal(view)
    noise = view.noise_variance
    if offset is None:
        variance += noise * noisy
        return mean, np.sqrt(variance, out=variance)
    if likelihood == "bernoulli":
        chance = expit((mean + offset) / np.sqrt(1 + math.pi / 8 * variance))  # MacKay's approximation
        spread = chance * (1 - chance)
        return chance, np.sqrt(spread if noisy else spread * (1 - (1 + math.pi / 8 * variance) ** -0.5))
    rate = np.exp(mean + offset + (variance + noise) / 2)
    return rate, np.sqrt(rate * noisy + rate**2 * np.expm1(variance + noise * noisy))


def log_density(estimate: Estimate, codings: Mapping[str, Coding], samples: Samples) -> np.ndarray:
    """Each new sample's log predictive density. With binary or count views it is a lower bound."""
    density = np.empty(len(samples.names))
    known = {name: for_new_samples(estimate.views[name]) for name in samples.views}
    for local in infer(estimate, samples.views, samples.design, new=True):
        total = -local.divergence()
        for name, view, cells in zip(known, local.chunk.views, local.pseudo, strict=True):
            if view is not None:
                scale = codings[name].scale[codings[name].fitted]
                total += _expected_log_likelihood(view, known[name], local, cells, scale)
        density[local.chunk.rows] = total
    return density


def _expected_log_likelihood(
    view: View, known: ViewEstimate, local: Local, cells: Pseudo | None, scale: np.ndarray
) -> np.ndarray | float:
    rows = local.chunk.rows
    mean, squares = local.signal(known)
    if view.likelihood == "bernoulli":
        return bernoulli_pseudo(view, rows, mean, mean**2 + squares).bound
    squares += ((view.values[rows] if cells is None else cells.response) - mean) ** 2
    if cells is not None and cells.log_rate is not None:
        squares += 1 / (known.noise + np.exp(cells.log_rate))
    each = (np.log(known.noise / (2 * math.pi * scale**2)) - known.noise * squares) / 2
    return each.sum(axis=1, where=view.mask(rows)) + (0.0 if cells is None else cells.bound)
