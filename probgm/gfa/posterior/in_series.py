"""q(z) for new samples that have times. They join the fit's series, or are series of their own."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from probgm.data.timeline import Timeline
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.cavi.process import Precisions, Process
from probgm.gfa.cavi.serial_noise import serial_block
from probgm.gfa.cavi.series import Passed, Series
from probgm.gfa.cavi.statistics import NOTHING
from probgm.gfa.data.coding import View
from probgm.gfa.data.study import Samples
from probgm.gfa.posterior.local import for_new_samples, plain_block, view_moments
from probgm.priors.autoregression import innovation_share
from probgm.priors.pieces import Pieces
from probgm.priors.smooth import Kernel

_MOST_PASSES = 200
_TOLERANCE = 1e-4  # in E[z]


class Joined(NamedTuple):
    mean: np.ndarray  # (samples, K)
    sd: np.ndarray
    log_density: float  # of all their values together, on the modelled scale


def is_timed(estimate: Estimate, samples: Samples) -> bool:
    return estimate.dynamics is not None and samples.timeline is not None


def joined(estimate: Estimate, samples: Samples, given: Collection[str], new: bool = False) -> Joined:
    """From the `given` views, and the training samples but for any that those give again.

    `new` moves the loadings' uncertainty into the noise, as a density needs.
    """
    dynamics, timeline = estimate.dynamics, samples.timeline
    assert dynamics is not None
    assert timeline is not None
    pieces, at, rows, known = _beside_training(
        dynamics.timeline, timeline, bool(given), dynamics.precision, dynamics.linear
    )
    as_given = np.argsort(rows)
    kernels = [Kernel(*kernel) for kernel in dynamics.kernels.tolist()]
    before = [
        Process(kernel, Precisions.of(pieces, precision[None]), linear)
        for kernel, precision, linear in zip(kernels, *(part.T for part in known), strict=True)
    ]
    if not given:
        mean = np.reshape([process.mean[at] for process in before], (len(kernels), len(at))).T
        variance = np.reshape(
            [process.covariances(0)[0, at] for process in before], (len(kernels), len(at))
        ).T
        return Joined(mean[as_given], np.sqrt(variance[as_given]), 0.0)

    views, moments, partials, constant = [], [], [], 0.0
    for name, own in zip(estimate.views, dynamics.partials, strict=True):
        if name not in given:
            continue
        view, fitted = samples.views[name].take(rows), estimate.views[name]
        view, fitted = (
            replace(view, family=view.family.given(fitted.variables)),
            for_new_samples(fitted) if new else fitted,
        )
        partials.append(own if view.can_be_serial else own[:0])
        fitted = replace(fitted, noise=fitted.noise / innovation_share(partials[-1]))
        block = replace(plain_block(view), counts=view.counts(), squares=view.squares())
        block = serial_block(block) if len(partials[-1]) else block
        views.append(view)
        moments.append(view_moments(view, block, fitted, 0, estimate.n_terms))
        constant += view.family.conjugate * block.counts @ np.log(fitted.noise / (2 * np.pi)) / 2
        constant -= view.family.space(block.size).log_prior(block.first_point)[0]
    design = samples.design[rows, : estimate.n_terms]
    series = Series(pieces, at, views, design, [len(each) for each in partials], dynamics.pieces.step, known)
    state = series.at_rest(moments)._replace(kernels=kernels, partials=partials)
    for _ in range(_MOST_PASSES):
        last, passed = state.factors.mean, series.run(moments, state, NOTHING, learning=False)
        if np.abs((state := passed.state).factors.mean - last).max(initial=0) < _TOLERANCE:
            break
    mean, variance = (
        x[as_given, estimate.n_terms :] for x in (state.factors.mean, state.factors.covariances[0])
    )
    density = constant + _bound(passed, views, known) - sum(process.evidence for process in before)
    return Joined(mean, np.sqrt(variance), float(density))


def _beside_training(
    training: Timeline, new: Timeline, replacing: bool, *terms: np.ndarray
) -> tuple[Pieces, np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """The pieces of both; the new samples' places in those, and their order; and the training's terms."""
    both, count = training.followed_by(new), len(training.series)
    keys = pd.MultiIndex.from_arrays([both.series, *both.points.T])
    kept = np.flatnonzero(
        np.append(~(replacing & keys[:count].isin(keys[count:])), np.ones(len(new.series), bool))
    )
    pieces = Pieces.of(both.points[kept], both.series[kept])
    source = kept[pieces.order]
    at = np.flatnonzero(source >= count)
    precision, linear = (np.pad(x, ((0, len(new.series)), (0, 0)))[source] for x in terms)
    return pieces, at, source[at] - count, (precision, linear)


def _bound(passed: Passed, views: list[View], known: tuple[np.ndarray, np.ndarray]) -> float:
    """The ELBO with the training's terms as data, and what taking the factors as independent costs it.

    That is -log det(R) / 2 a sample, where R is the correlation matrix of the mean posterior precision.
    """
    statistics = passed.statistics
    assert statistics.term is not None
    misfits = [
        misfit for view, misfit in zip(views, statistics.misfits, strict=True) if view.family.conjugate
    ]
    total = statistics.bound + passed.penalty - sum(misfits) / 2
    for process, precision, linear in zip(passed.processes, *(part.T for part in known), strict=True):
        total += linear @ process.mean - precision @ process.mean**2 / 2
    count = max(np.any([view.present for view in views], axis=0).sum(), 1)
    coupling = np.einsum("kkj->kj", statistics.term.spreads) / count
    np.fill_diagonal(coupling, 1)
    sign, log_det = np.linalg.slogdet(coupling)
    return total - (sign > 0) * count * log_det / 2
