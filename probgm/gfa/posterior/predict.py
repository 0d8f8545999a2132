"""Factor scores and predictions, in the data's own names and units."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from scipy.special import expit

from probgm.core.prediction import Prediction
from probgm.data.memory import require_memory
from probgm.gfa.cavi.estimate import Estimate, ViewEstimate
from probgm.gfa.data.coding import Coding
from probgm.gfa.data.study import Samples, Study
from probgm.gfa.posterior.hedge import Hedged
from probgm.gfa.posterior.information import LINKS
from probgm.gfa.posterior.local import Local, infer

Moments = tuple[np.ndarray, np.ndarray]  # a mean and a standard deviation for each cell

_RANGES = {"gaussian": (None, None), "bernoulli": (0, 1), "poisson": (0, None)}


def mixed(parts: Iterable[Sequence[Moments]]) -> Sequence[Moments]:
    """The moments of an equal mixture, such as of the predictions from each posterior draw."""
    parts = iter(parts)
    total = next(parts)
    for count, part in enumerate(parts, start=2):
        total = [
            (
                mean + (new - mean) / count,
                (sd**2 + (new_sd**2 - sd**2 + (new - mean) ** 2 * (1 - 1 / count)) / count) ** 0.5,
            )
            for (mean, sd), (new, new_sd) in zip(total, part, strict=True)
        ]
    return total


def factor_moments(members: Sequence[Estimate], samples: Samples) -> Moments:
    return mixed([_factors(member, samples)] for member in members)[0]


def training_moments(members: Sequence[Estimate], study: Study) -> Moments:
    """`factor_moments` of the training samples, which may have to be read again."""
    samples = study.samples
    if study.streamed is None:
        return factor_moments(members, samples)
    shape = len(samples.names), members[0].n_factors
    require_memory(32.0 * math.prod(shape), "The table of factors", "Use `transform` on some rows at a time.")
    mean, sd = np.empty(shape), np.empty(shape)
    for span, views in study.pieces():
        mean[span], sd[span] = factor_moments(
            members, Samples(samples.names[span], views, samples.design[span], {}, {})
        )
    return mean, sd


def _factors(estimate: Estimate, samples: Samples) -> Moments:
    mean, variance = np.empty((2, len(samples.names), estimate.n_factors))
    for local in infer(estimate, samples.views, samples.design, new=False, fisher=LINKS):
        mean[local.chunk.rows] = local.factors.mean[:, estimate.n_terms :]
        variance[local.chunk.rows] = local.variances
    return mean, np.sqrt(variance)


def predict_views(
    members: Sequence[Hedged],
    codings: Mapping[str, Coding],
    samples: Samples,
    given: Collection[str],
    wanted: Collection[str],
    new: bool,
    kind: Literal["signal", "value", "imputed"] = "value",
) -> Prediction:
    """The wanted views from the given ones: without noise, with it, or with observed cells as they are."""
    needed = list({*wanted, *(twin.view for name in wanted for twin in codings[name].twins)})
    views = {name: samples.views[name] for name in given}
    # A binary view's loadings are shrunk, and more variance would draw its probabilities still nearer to 1/2.
    fisher = ["poisson"] if kind == "signal" else []

    def under(member: Hedged) -> list[Moments]:
        shapes = [(len(samples.names), len(codings[name].fitted)) for name in needed]
        moments = [(np.empty(shape), np.empty(shape)) for shape in shapes]
        for local in infer(member.reading, views, samples.design, new, fisher):
            rows = local.chunk.rows
            for name, (mean, sd) in zip(needed, moments, strict=True):
                coding, offset = codings[name], None
                if coding.likelihood != "gaussian":
                    offset = coding.offset(samples.design[rows], samples.log_depths[name][rows])
                view, tails = member.predicting.views[name], member.predicting.tails
                if tails is not None and offset is None:
                    view = replace(view, noise=view.noise / tails.variance)
                mean[rows], sd[rows] = _cells(coding.likelihood, view, local, offset, kind != "signal")
        return moments

    means, sds = (
        dict(zip(needed, part, strict=True)) for part in zip(*mixed(map(under, members)), strict=True)
    )
    if kind == "imputed":
        for name in samples.views.keys() & needed:
            observed = samples.views[name].mask()
            np.copyto(means[name], samples.views[name].values, where=observed)
            np.copyto(sds[name], 0.0, where=observed)

    prediction = Prediction({}, {}, {name: _RANGES[codings[name].likelihood] for name in wanted})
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
    if likelihood == "poisson":
        return _counts(view, local, offset, noisy)
    mean, variance = local.signal(view)
    if offset is None:
        variance += view.noise_variance * noisy
        return mean, np.sqrt(variance, out=variance)
    chance = expit((mean + offset) / np.sqrt(1 + math.pi / 8 * variance))  # MacKay's approximation
    spread = chance * (1 - chance)
    return chance, np.sqrt(spread if noisy else spread * (1 - (1 + math.pi / 8 * variance) ** -0.5))


def _counts(view: ViewEstimate, local: Local, offset: np.ndarray | None, noisy: bool) -> Moments:
    """A group that lacks a feature leaves its effect as vague as the prior, whose lognormal mean is absurd.

    So doubt about the effects widens a prediction, by a log variance of 1 at most, and does not raise it.
    """
    terms = view.mean.shape[1] - len(local.factors.covariance)
    by_factor = np.arange(view.mean.shape[1]) >= terms
    mean, variance = local.signal(replace(view, variance=view.variance * by_factor))
    rate = np.exp(mean + offset + (variance + view.noise_variance) / 2)
    variance += np.minimum(local.factors.mean[:, :terms] ** 2 @ view.variance[:, :terms].T, 1)
    return rate, np.sqrt(rate * noisy + rate**2 * np.expm1(variance + view.noise_variance * noisy))
