"""Factor scores and predictions, in the data's own names and units."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from scipy.special import ndtri

from probgm.core.prediction import Prediction
from probgm.data.memory import require_memory
from probgm.gfa.cavi.estimate import Estimate, ViewEstimate
from probgm.gfa.data.coding import Coding
from probgm.gfa.data.study import Samples, Study
from probgm.gfa.posterior.in_series import is_timed, joined
from probgm.gfa.posterior.local import Local, infer, known_factors
from probgm.gfa.posterior.predictor import Predictor
from probgm.likelihoods.family import Family, Signal

Moments = tuple[np.ndarray, np.ndarray]  # a mean and a standard deviation for each cell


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
    for span, moments in moments_by_piece(members, study):
        mean[span], sd[span] = moments
    return mean, sd


def moments_by_piece(members: Sequence[Estimate], study: Study) -> Iterator[tuple[slice, Moments]]:
    """`factor_moments` of each piece of this process's streamed rows."""
    names, design = study.samples.names, study.samples.design
    for span, views in study.pieces():
        yield span, factor_moments(members, Samples(names[span], views, design[span], {}, {}))


def _factors(estimate: Estimate, samples: Samples) -> Moments:
    """Under N(0, C), or else under a normal like the training samples' factors."""
    if is_timed(estimate, samples):
        return joined(estimate, samples, samples.views)[:2]
    mean, variance = np.empty((2, len(samples.names), estimate.n_factors))
    for local in infer(estimate.with_normal_factors, samples.views, samples.design, new=False):
        mean[local.chunk.rows] = local.factors.mean[:, estimate.n_terms :]
        variance[local.chunk.rows] = local.variances
    if estimate.factors is not None:
        mean, variance = mean @ estimate.factor_root, variance @ estimate.factor_root**2
    return mean, np.sqrt(variance)


def predict_views(
    members: Sequence[Predictor],
    codings: Mapping[str, Coding],
    samples: Samples,
    given: Collection[str],
    wanted: Collection[str],
    kind: Literal["signal", "value", "imputed"] = "value",
    kept: Samples | None = None,
) -> Prediction:
    """The wanted views from the given ones: without noise, with it, or with observed cells as they are.

    `kept` has those cells, if `samples` lacks the wild ones.
    """
    needed = list({*wanted, *(duplicate.view for name in wanted for duplicate in codings[name].twins)})
    means, sds = _modelled(members, codings, samples, given, needed, partial(_cells, noisy=kind != "signal"))
    if kind == "imputed":
        samples = kept or samples
        for name in samples.views.keys() & needed:
            observed = samples.views[name].mask()
            np.copyto(means[name], samples.views[name].values, where=observed)
            np.copyto(sds[name], 0.0, where=observed)

    prediction = Prediction({}, {}, {name: codings[name].family.value_range for name in wanted})
    for name in wanted:
        coding = codings[name]
        mean, sd = coding.values(means, samples.design), coding.restore(sds, signed=False)
        if kind == "imputed" and name in samples.aside:
            columns, aside = coding.aside, samples.aside[name]
            mean[:, columns] = np.where(np.isnan(aside), mean[:, columns], aside)
            sd[:, columns] *= np.isnan(aside)
        prediction.mean[name], prediction.sd[name] = (coding.frame(x, samples.names) for x in (mean, sd))
    return prediction


def signal_ends(
    members: Sequence[Predictor],
    estimate: Estimate,
    codings: Mapping[str, Coding],
    samples: Samples,
    prob: float,
) -> dict[str, np.ndarray]:
    """For each view with a link, (cells, 2) intervals of the expected values, found before the link."""
    linked = [name for name, coding in codings.items() if not coding.family.conjugate]
    ends: dict[str, np.ndarray] = {}
    if not linked:
        return ends
    means, sds = _modelled(members, codings, samples, samples.views, linked, _before_link)
    for name in linked:
        coding, signal = codings[name], Signal(means[name], sds[name] ** 2, np.zeros(()))
        family = coding.family.given(estimate.views[name].variables)
        both = [family.quantile(signal, deviate) for deviate in ndtri([(1 - prob) / 2, (1 + prob) / 2])]
        both = [coding.values({name: end}, samples.design)[:, coding.reported].ravel() for end in both]
        ends[name] = np.sort(np.column_stack(both))
    return ends


def _modelled(
    members: Sequence[Predictor],
    codings: Mapping[str, Coding],
    samples: Samples,
    given: Collection[str],
    needed: Sequence[str],
    cells: Callable[[Family, ViewEstimate, Local, np.ndarray | None], Moments],
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """By view, the means and the sds that `cells` gives, over all the members."""
    views = {name: samples.views[name] for name in given}

    def under(member: Predictor) -> list[Moments]:
        shapes = [(len(samples.names), len(codings[name].fitted)) for name in needed]
        moments = [(np.empty(shape), np.empty(shape)) for shape in shapes]
        if is_timed(member.reading, samples):
            factors = joined(member.reading, samples, given)[:2]
            inferred = known_factors(replace(member.reading, factors=factors), views, samples.design)
        elif member.reading.factors is None:
            inferred = infer(member.reading, views, samples.design, new=False)
        else:
            inferred = known_factors(member.reading, views, samples.design)
        for local in map(member.widened, inferred):
            rows = local.chunk.rows
            for name, (mean, sd) in zip(needed, moments, strict=True):
                coding, offset = codings[name], None
                if not coding.family.conjugate:
                    offset = coding.offset(samples.log_depths[name][rows])
                view, tails = member.predicting.views[name], member.predicting.tails
                if tails is not None and offset is None:
                    view = replace(view, noise=view.noise / tails.variance)
                mean[rows], sd[rows] = cells(coding.family.given(view.variables), view, local, offset)
        return moments

    means, sds = zip(*mixed(map(under, members)), strict=True)
    return dict(zip(needed, means, strict=True)), dict(zip(needed, sds, strict=True))


def _cells(
    family: Family, view: ViewEstimate, local: Local, offset: np.ndarray | None, noisy: bool
) -> Moments:
    if offset is not None:
        return family.moments(_signal(view, local, offset), noisy)
    mean, variance = local.signal(view)
    variance += view.noise_variance * noisy
    return mean, np.sqrt(variance, out=variance)


def _before_link(family: Family, view: ViewEstimate, local: Local, offset: Any) -> Moments:
    signal = _signal(view, local, offset)
    return signal.mean, np.sqrt(signal.tempered)


def _signal(view: ViewEstimate, local: Local, offset: np.ndarray) -> Signal:
    (mean, variance), terms = local.signal(view), view.mean.shape[1] - len(local.factors.covariance)
    return Signal(mean + offset, variance, local.factors.mean[:, :terms] ** 2 @ view.variance[:, :terms].T)
