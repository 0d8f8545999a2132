"""Priors on the loadings that are not conjugate. A scale mixture gets the usual sweep; others get a start."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.infer.util import log_density

from probgm.errors import InputError, Remedy, listed
from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.add_factors import Start, start_from
from probgm.gfa.cavi.estimate import Estimate, with_terms
from probgm.gfa.cavi.loadings import Loadings
from probgm.gfa.cavi.problem import Problem, pose
from probgm.gfa.cavi.rotation import PriorTerm
from probgm.gfa.cavi.solve import MeanField, log_jacobian, tolerance_of
from probgm.gfa.cavi.sweep import Effort, ScaleUpdates, State, sweep
from probgm.gfa.data.study import Study
from probgm.gfa.data.view_info import view_infos
from probgm.gfa.declaration import loading_prior, scope
from probgm.gfa.methods.spike_and_slab import LOOSE, each_on_its_own
from probgm.gfa.methods.symmetry import Symmetry, best_rotation, symmetry_of
from probgm.gfa.methods.variables import Normals, VariableUpdates
from probgm.gfa.posterior.alignment import same_views, varimax
from probgm.gfa.posterior.basis import recurrence_after
from probgm.gfa.settings import Settings
from probgm.inference.ascent import ascend
from probgm.inference.compiling import compiled
from probgm.inference.programs import Values, at_centre
from probgm.inference.progress import progress_bar
from probgm.inference.scope import numpyro_scope
from probgm.priors.ard import ARD
from probgm.priors.base import Prior, ViewInfo

_FIRST_STEPS = 60
_STEPS = 4
_FAINT = 30  # squared standard errors, below which a loading starts out shrunk
_MOMENTUM = 0.75


def under_prior(model: Settings, study: Study, found: MeanField, seed: int, progress: bool) -> MeanField:
    """Go on from the fit under ARD, with its number of factors unless the prior tells its factors apart."""
    prior, rng, terms = model.prior, np.random.default_rng(seed), found.problem.n_terms
    with numpyro_scope(), progress_bar("Prior", progress, unit="sweep") as bar:
        n_factors, symmetry = _size_and_symmetry(model, study, found.estimate.n_factors)
        found = _padded(model, study, found, n_factors, rng)
        updates = VariableUpdates(prior, *_alone(prior, study, n_factors), rng)
        if both := sorted(updates.variables.keys() & found.sites.keys()):
            raise InputError(f"The prior and a likelihood both declare {listed(both)}.", "Rename it in one.")
        limits = _limits(prior, study, n_factors)
        turn = _first_basis(updates, found.estimate, symmetry, limits, rng)
        pairs = zip(found.state.loadings, found.problem.blocks, strict=True)
        rotated = [part.transformed(block, with_terms(turn, terms), 0.0) for part, block in pairs]
        found = replace(found, recurrence=recurrence_after(found.recurrence, turn))
        means = [part.mean[:, terms:] for part in rotated]
        errors = [
            p.variances(block)[:, terms:] for p, block in zip(rotated, found.problem.blocks, strict=True)
        ]
        squares = [mean**2 + error for mean, error in zip(means, errors, strict=True)]

        if prior.scale_mixture:
            # Mean field charges for each loading that it shrinks, and so has a second optimum that shrinks
            # none. The sparse one is nearer to the sampler's answer, so the start leans towards it.
            before = map(found.estimate.loading_variances, study.codings)
            sizes = [x / np.sqrt(x + _FAINT * error) for x, error in zip(squares, before, strict=True)]
            scales = updates.update(updates.start, sizes, _FIRST_STEPS)
            entrywise = any(np.ptp(alpha, axis=0).any() for alpha in _precisions(scales, study.codings))
            found = _swept(model, study, found, rotated, updates, scales, bar.update)
            state, scales = found.state, found.state.scales
        else:
            drawn = [rng.normal(mean, np.sqrt(error)) for mean, error in zip(means, errors, strict=True)]
            scales = updates.update(updates.start, _inside(drawn, errors, limits), _FIRST_STEPS)
            for mean, inside in zip(means, _inside(means, errors, limits), strict=True):
                mean[:] = inside
            precisions = 1 / np.array([square.mean(axis=0) for square in squares])
            state = replace(found.state, loadings=rotated, precisions=precisions)
            entrywise = not symmetry.rotation
        sites = updates.sites(scales, n_factors, _alone(prior, study, max(n_factors - 1, 1)))
    sites = {
        name: site._replace(turning=name in symmetry.turning and bool(site.factor_axes))
        for name, site in sites.items()
    }
    return replace(
        found,
        state=state,
        estimate=Estimate.of(study.codings, found.problem, state),
        sites={**found.sites, **sites},
        entrywise=entrywise or not symmetry.order,
        fixed_order=not symmetry.order,
        fixed_signs=not symmetry.signs,
        bounded=bool(np.isfinite(limits).any()),
    )


def _size_and_symmetry(model: Settings, study: Study, found: int) -> tuple[int, Symmetry]:
    """A prior that tells its factors apart, or is written for one number of them, has `max_factors`."""
    prior, rng, size = model.prior, np.random.default_rng(0), model.max_factors or max(found, 2)
    program, loadings = _alone(prior, study, size)
    updates = VariableUpdates(prior, program, loadings, rng)
    sites = updates.sites(updates.start, size, _alone(prior, study, max(size - 1, 1)))
    loadings = [rng.standard_normal(w.shape) for w in loadings]
    errors = [rng.uniform(0.01, 0.02, w.shape) for w in loadings]
    symmetry = symmetry_of(updates, sites, _inside(loadings, errors, _limits(prior, study, size)), rng)
    if not symmetry.order and not model.max_factors:
        raise InputError(
            f"{type(prior).__name__} tells its factors apart, so the data cannot choose how many there are.",
            Remedy("Give their number as {max_factors}.", max_factors=...),
        )
    if symmetry.order:
        try:
            _limits(prior, study, found)
        except InputError, TypeError, ValueError:
            return size, symmetry
    return found if symmetry.order else size, symmetry


def _padded(
    model: Settings, study: Study, found: MeanField, size: int, rng: np.random.Generator
) -> MeanField:
    """With further factors that are only noise, up to `size`."""
    if not (more := size - found.estimate.n_factors):
        return found
    problem, last = pose(study, ARD(), model.noise, model.intercept, size), found.state
    means = [
        np.hstack(
            [view.mean, rng.normal(0, np.sqrt(view.residual / problem.n_samples), (more, len(view.mean))).T]
        )
        for view in found.estimate.views.values()
    ]
    state = sweep(
        problem, start_from(problem, Start(means, last.noise, last.statistics.lean().carried)), Effort(0)
    )
    return replace(
        found,
        problem=problem,
        state=state,
        estimate=Estimate.of(study.codings, problem, state),
        recurrence=np.pad(found.recurrence, ((0, 0), (0, more)), constant_values=1),
        unused=0.0,
    )


def _first_basis(
    updates: VariableUpdates,
    estimate: Estimate,
    symmetry: Symmetry,
    limits: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The rotation of ARD's factors that suits the prior, which a sparse one is slow to find by itself."""
    size, bounded = estimate.n_factors, np.isfinite(limits).any()
    turn = varimax(estimate.standardised(), [np.arange(size)] if bounded else same_views(estimate.active))
    loadings = [estimate.loadings(view) @ turn for view in estimate.views]
    errors = [estimate.loading_variances(view) @ turn**2 for view in estimate.views]

    def fit(signs: np.ndarray) -> float:
        signed = [w * signs for w in loadings]
        if bounded:
            return -sum(((w - np.clip(w, *each)) ** 2).sum() for w, each in zip(signed, limits, strict=True))
        return updates.update(updates.start, signed, 0).bound

    signs = np.ones(size)
    for flip in () if symmetry.signs else 1 - 2 * np.eye(size):
        signs = max(signs, signs * flip, key=fit)
    if symmetry.order:
        return turn * signs

    def at(rotation: Any) -> list[Any]:
        moved = [w * signs @ rotation for w in loadings]
        return _inside(moved, errors, limits) if bounded else moved

    return turn * signs @ best_rotation(updates, at, np.ones((size, size), bool), rng)


def _swept(
    model: Settings,
    study: Study,
    found: MeanField,
    loadings: Sequence[Loadings],
    updates: VariableUpdates,
    scales: Normals,
    on_sweep: Callable[[], object],
) -> MeanField:
    problem = pose(each_on_its_own(study), ARD(), model.noise, model.intercept, found.estimate.n_factors)
    given = Start([part.mean for part in loadings], found.state.noise, found.state.statistics.carried)
    start, tolerance = start_from(problem, given), tolerance_of(model, problem)
    step = _Step(problem, _GradientScales(updates, list(study.codings)))
    ascent = ascend(step, replace(start, scales=scales), LOOSE * tolerance, model.max_sweeps, on_sweep)
    return replace(
        found,
        problem=replace(problem, max_factors=found.problem.max_factors),
        state=ascent.state,
        trace=np.array(ascent.trace) + found.unused + log_jacobian(study),
        converged=ascent.converged,
    )


def _limits(prior: Prior, study: Study, n_factors: int) -> np.ndarray:
    """(views, 2): the least and the greatest value that every loading of a view may take."""
    program, loadings = _alone(prior, study, n_factors)
    trace: dict[str, Any] = {}
    centred = handlers.substitute(program, substitute_fn=at_centre)
    jax.eval_shape(lambda w: trace.update(handlers.trace(centred).get_trace(w)), loadings)
    limits = []
    for view in study.codings:
        support = trace[f"{view}.w"]["fn"].support
        support = getattr(support, "base_constraint", support)
        limits.append(
            [
                np.max(getattr(support, "lower_bound", -np.inf)),
                np.min(getattr(support, "upper_bound", np.inf)),
            ]
        )
    return np.array(limits, float)


def _inside(loadings: Sequence[Any], errors: Sequence[np.ndarray], limits: np.ndarray) -> list[Any]:
    """Each at least a standard error from its limits, or a quarter of their distance."""
    margins = (
        np.minimum(np.sqrt(x), (high - low) / 4) for x, (low, high) in zip(errors, limits, strict=True)
    )
    return [
        w.clip(low + gap, high - gap) for w, gap, (low, high) in zip(loadings, margins, limits, strict=True)
    ]


def curvatures(
    prior: Prior, views: Sequence[ViewInfo], variables: Values, loadings: list[np.ndarray]
) -> list[np.ndarray]:
    """-d2 log p / dw2 at each loading, given the prior's own variables."""

    def slopes(loadings: list[Any]) -> Any:
        each = jax.grad(lambda w: log_density(_declare, (prior, views, w), {}, dict(variables))[0])(loadings)
        return -sum(slope.sum() for slope in each)

    with numpyro_scope():
        return [np.asarray(x) for x in compiled(jax.grad(slopes))(loadings)]


class _GradientScales(ScaleUpdates):
    """A scale mixture's `ScaleUpdates`. Its log density at the root of E[w^2] is the expected one."""

    def __init__(self, updates: VariableUpdates, views: Sequence[str]) -> None:
        self.updates, self.views = updates, views

    def precisions(self, problem: Problem, state: State) -> list[np.ndarray]:
        pairs = zip(problem.term_precisions, _precisions(state.scales, self.views), strict=True)
        return [np.hstack([np.tile(terms, (len(alpha), 1)), alpha]) for terms, alpha in pairs]

    def rotation_term(
        self, problem: Problem, state: State, loadings: Sequence[Loadings], seconds: Any
    ) -> PriorTerm:
        """At fixed precisions it is -r_k' (sum_d alpha_dk E[w_d w_d']) r_k / 2, for each factor k."""
        pairs = zip(loadings, _precisions(state.scales, self.views), strict=True)
        by_factor = stacks.unpack(np.sum([part.own_second @ alpha for part, alpha in pairs], axis=0))
        return PriorTerm(
            lambda squares: (-squares.trace() / 2, np.eye(len(squares))), np.moveaxis(by_factor, -1, 0)
        )

    def update(
        self, problem: Problem, state: State, loadings: Sequence[Loadings], squares: np.ndarray
    ) -> tuple[np.ndarray, Normals, float]:
        sizes = [np.sqrt(stacks.diagonal(part.own_second).T[:, problem.n_terms :]) for part in loadings]
        scales = self.updates.update(state.scales, sizes, _STEPS)
        return problem.prior.sizes / squares, scales, scales.bound


class _Step:
    """A sweep with momentum on the scales, as they and the loadings shrink each other a little at a time."""

    def __init__(self, problem: Problem, prior: _GradientScales) -> None:
        self.sweep = partial(sweep, problem, effort=Effort(), prior=prior)
        self.last: Normals | None = None

    def __call__(self, state: State) -> tuple[State, float]:
        now, last, self.last = state.scales, self.last, state.scales
        if last is not None:
            means = {name: x * (x / last.means[name]) ** _MOMENTUM for name, x in now.means.items()}
            ahead = now._replace(loc=now.loc + _MOMENTUM * (now.loc - last.loc), means=means)
            if (after := self.sweep(replace(state, scales=ahead))).elbo >= state.elbo:
                return after, after.elbo
        after = self.sweep(state)
        return after, after.elbo


def _precisions(scales: Normals, views: Any) -> list[np.ndarray]:
    """Each view's (features, K) expected precisions."""
    return [scales.means[f"{view}._precision"] for view in views]


def _alone(prior: Prior, study: Study, n_factors: int) -> tuple[Any, list[np.ndarray]]:
    views = view_infos(study, n_factors)
    return partial(_declare, prior, views), [np.ones((view.n_features, n_factors)) for view in views]


def _declare(prior: Prior, views: Sequence[ViewInfo], loadings: Sequence[Any]) -> None:
    """The prior alone, with the loadings observed."""
    shared = prior.shared(views[0].n_factors)
    for view, values in zip(views, loadings, strict=True):
        with scope(view.name):
            entries = loading_prior(prior, view._replace(shared=shared))
            numpyro.sample("w", entries, obs=values)
            if prior.scale_mixture:
                numpyro.deterministic("_precision", 1 / entries.variance)
