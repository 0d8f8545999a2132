"""The fast path for a scale mixture: exact updates for everything but the prior's own variables."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.add_factors import start_from
from probgm.gfa.cavi.estimate import Estimate, with_terms
from probgm.gfa.cavi.factors import Reader
from probgm.gfa.cavi.loadings import update_loadings
from probgm.gfa.cavi.problem import Problem, pose
from probgm.gfa.cavi.rotation import best_transform
from probgm.gfa.cavi.solve import MeanField, log_jacobian, tolerance_of
from probgm.gfa.cavi.statistics import pass_over_rows
from probgm.gfa.cavi.sweep import Effort, State, entropy_and_effects, noise_bound, update_noise
from probgm.gfa.data.coding import View
from probgm.gfa.data.study import Study
from probgm.gfa.declaration import view_infos
from probgm.gfa.methods.variables import Scales, ScaleUpdates
from probgm.gfa.posterior.alignment import same_views, varimax
from probgm.gfa.settings import Settings
from probgm.inference.ascent import ascend
from probgm.inference.progress import progress_bar
from probgm.priors.ard import ARD
from probgm.priors.base import ScaleMixture

_FIRST_STEPS = 60
_STEPS = 4
_FAINT = 30  # squared standard errors, below which a loading starts out shrunk
_MOMENTUM = 0.75
_LOOSE = 80  # times the model's tolerance, as local scales creep on long after the loadings have settled


class _Point(NamedTuple):
    state: State
    scales: Scales
    last: Scales | None = None


def under_prior(model: Settings, study: Study, found: MeanField, seed: int, progress: bool) -> MeanField:
    """Go on from the ARD fit, with its number of factors. Any other prior gets only a start."""
    views = {name: _each_on_its_own(view) for name, view in study.samples.views.items()}
    apart = replace(study, samples=replace(study.samples, views=views))
    problem = pose(apart, ARD(), model.noise, model.intercept, found.problem.max_factors)
    estimate, terms = found.estimate, problem.n_terms
    with jax.enable_x64(True), progress_bar("Prior", progress, unit="sweep") as bar:
        updates = ScaleUpdates(
            model.prior, view_infos(study, estimate.n_factors), np.random.default_rng(seed)
        )
        # ARD is blind to rotations among factors with the same views, and a sparse prior is slow to find one.
        whole = with_terms(varimax(estimate.standardised(), same_views(estimate.active)), terms)
        rotated = [
            p.transformed(b, whole, 0.0)
            for p, b in zip(found.state.loadings, found.problem.blocks, strict=True)
        ]
        squares = [
            (p.mean**2 + p.variances(b))[:, terms:]
            for p, b in zip(rotated, found.problem.blocks, strict=True)
        ]
        # Mean field charges for each loading that it shrinks, and so has a second optimum that shrinks
        # none. The sparse one is nearer to the sampler's answer, so the start leans towards it.
        errors = map(estimate.loading_variances, estimate.views)
        shrunk = [
            square**2 / (square + _FAINT * error) for square, error in zip(squares, errors, strict=True)
        ]
        scales = updates.update(updates.start, shrunk, _FIRST_STEPS)
        if not isinstance(model.prior, ScaleMixture):
            updates.check_symmetry(scales, [part.mean[:, terms:].copy() for part in rotated])
            state = replace(found.state, loadings=rotated, precisions=_precisions(squares))
            return _settled(study, replace(found, state=state, entrywise=True), updates.sites(scales))

        def step(point: _Point) -> tuple[_Point, float]:
            point = _step(problem, updates, point)
            return point, point.state.elbo

        start = _Point(start_from(problem, [part.mean for part in rotated], found.state.noise), scales)
        tolerance = _LOOSE * tolerance_of(model, problem)
        ascent = ascend(step, start, tolerance, model.max_sweeps, bar.update)
        trace = np.array(ascent.trace) + found.unused + log_jacobian(study)
        found = replace(
            found, problem=problem, state=ascent.state.state, trace=trace, converged=ascent.converged
        )
        entrywise = any(np.ptp(alpha, axis=0).any() for alpha in scales.precisions)
        return _settled(study, replace(found, entrywise=entrywise), updates.sites(ascent.state.scales))


def _settled(study: Study, found: MeanField, sites: dict) -> MeanField:
    return replace(found, estimate=Estimate.of(study.codings, found.problem, found.state), sites=sites)


def _each_on_its_own(view: View) -> View:
    """Marks every feature as one with its own Cov(w), since each has its own prior precisions."""
    return replace(view, holed=np.arange(view.values.shape[1]), observed=view.mask())


def _precisions(squares: list[np.ndarray]) -> np.ndarray:
    return 1 / np.array([square.mean(axis=0) for square in squares])


class _Fixed(NamedTuple):
    """The rotation's term at fixed precisions, for factor k: -r_k' (sum_d alpha_dk E[w_d w_d']) r_k / 2."""

    sizes: np.ndarray

    def rotation_term(self, squares: np.ndarray) -> tuple[float, np.ndarray]:
        return -float(squares.trace()) / 2, np.eye(len(squares))


def _step(problem: Problem, updates: ScaleUpdates, point: _Point) -> _Point:
    """Scales and loadings shrink each other a little at a time, so the scales go on the way they went."""
    if point.last is not None:
        ahead = point.scales.beyond(point.last, _MOMENTUM)
        state, scales = _sweep(problem, updates, point.state, ahead)
        if state.elbo >= point.state.elbo:
            return _Point(state, scales, point.scales)
    return _Point(*_sweep(problem, updates, point.state, point.scales), point.scales)


def _sweep(problem: Problem, updates: ScaleUpdates, state: State, scales: Scales) -> tuple[State, Scales]:
    blocks, terms = problem.blocks, problem.n_terms
    loadings, noise = [], []
    for m, block in enumerate(blocks):
        each = np.hstack([np.tile(problem.term_precisions[m], (block.size, 1)), scales.precisions[m]])
        part, residuals = update_loadings(block, state.statistics.views[m], each, state.noise[m])
        loadings.append(part)
        noise.append(update_noise(block, residuals, np.zeros(1)))

    seconds = np.array([part.second(block) for part, block in zip(loadings, blocks, strict=True)])
    weighted = sum(part.own_second @ alpha for part, alpha in zip(loadings, scales.precisions, strict=True))
    by_factor = np.moveaxis(stacks.unpack(np.asarray(weighted)), -1, 0)
    fixed = _Fixed(problem.prior.sizes), by_factor
    transform = best_transform(problem, state.statistics.second, seconds, *Effort(), fixed)
    log_det = np.linalg.slogdet(transform)[1]
    loadings = [
        part.transformed(block, transform, log_det) for part, block in zip(loadings, blocks, strict=True)
    ]

    squares = [stacks.diagonal(part.own_second).T for part in loadings]
    scales = updates.update(scales, [square[:, terms:] for square in squares], _STEPS)
    readers = [Reader(*part) for part in zip(blocks, loadings, noise, strict=True)]
    statistics = pass_over_rows(problem.chunks, readers, state.statistics.pseudo)
    elbo = statistics.bound + scales.bound
    elbo += entropy_and_effects(problem, loadings, np.array([square.sum(axis=0) for square in squares]))
    elbo += sum(noise_bound(*part) for part in zip(blocks, noise, statistics.misfits, strict=True))
    precisions = _precisions([square[:, terms:] for square in squares])
    return State(loadings, precisions, noise, state.dormant, statistics, float(elbo)), scales
