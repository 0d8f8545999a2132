"""Priors on the loadings that are not conjugate. A scale mixture gets the usual sweep; others get a start."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro.infer.util import log_density

from probgm.errors import InputError, listed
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
from probgm.gfa.methods.variables import Normals, VariableUpdates
from probgm.gfa.posterior.alignment import same_views, varimax
from probgm.gfa.settings import Settings
from probgm.inference.ascent import ascend
from probgm.inference.compiling import compiled
from probgm.inference.programs import Values
from probgm.inference.progress import progress_bar
from probgm.inference.scope import numpyro_scope
from probgm.priors.ard import ARD
from probgm.priors.base import Prior, ViewInfo

_FIRST_STEPS = 60
_STEPS = 4
_FAINT = 30  # squared standard errors, below which a loading starts out shrunk
_MOMENTUM = 0.75


def under_prior(model: Settings, study: Study, found: MeanField, seed: int, progress: bool) -> MeanField:
    """Go on from the fit under ARD, with its number of factors."""
    estimate, terms, n_factors = found.estimate, found.problem.n_terms, found.estimate.n_factors
    # ARD is blind to rotations among factors with the same views, and a sparse prior is slow to find one.
    whole = with_terms(varimax(estimate.standardised(), same_views(estimate.active)), terms)
    pairs = list(zip(found.state.loadings, found.problem.blocks, strict=True))
    rotated = [part.transformed(block, whole, 0.0) for part, block in pairs]
    squares = [
        (p.mean**2 + p.variances(block))[:, terms:] for p, (_, block) in zip(rotated, pairs, strict=True)
    ]
    # Mean field charges for each loading that it shrinks, and so has a second optimum that shrinks none. The
    # sparse one is nearer to the sampler's answer, so the start leans towards it.
    errors = map(estimate.loading_variances, estimate.views)
    sizes = [square / np.sqrt(square + _FAINT * error) for square, error in zip(squares, errors, strict=True)]

    with numpyro_scope(), progress_bar("Prior", progress, unit="sweep") as bar:
        updates = VariableUpdates(
            model.prior, *_alone(model.prior, study, n_factors), np.random.default_rng(seed)
        )
        if both := sorted(updates.variables.keys() & found.sites.keys()):
            raise InputError(f"The prior and a likelihood both declare {listed(both)}.", "Rename it in one.")
        scales = updates.update(updates.start, sizes, _FIRST_STEPS)
        if model.prior.scale_mixture:
            entrywise = any(np.ptp(alpha, axis=0).any() for alpha in _precisions(scales, study.codings))
            problem = pose(each_on_its_own(study), ARD(), model.noise, model.intercept, n_factors)
            given = Start([part.mean for part in rotated], found.state.noise, found.state.statistics.carried)
            start = replace(start_from(problem, given), scales=scales)
            step = _Step(problem, _GradientScales(updates, list(study.codings)))
            ascent = ascend(step, start, LOOSE * tolerance_of(model, problem), model.max_sweeps, bar.update)
            state, scales = ascent.state, ascent.state.scales
            found = replace(
                found,
                problem=replace(problem, max_factors=found.problem.max_factors),
                trace=np.array(ascent.trace) + found.unused + log_jacobian(study),
                converged=ascent.converged,
            )
        else:
            means = [part.mean[:, terms:].copy() for part in rotated]
            if not updates.is_invariant(scales, means, [-mean for mean in means]):
                raise _not_symmetric(model.prior)
            precisions = 1 / np.array([square.mean(axis=0) for square in squares])
            state, entrywise = replace(found.state, loadings=rotated, precisions=precisions), True
        sites = updates.sites(scales, n_factors, _alone(model.prior, study, max(n_factors - 1, 1)))
    estimate = Estimate.of(study.codings, found.problem, state)
    return replace(found, state=state, estimate=estimate, sites={**found.sites, **sites}, entrywise=entrywise)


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
            if not isinstance(dist.biject_to(entries.support), dist.transforms.IdentityTransform):
                raise _not_symmetric(prior)
            numpyro.sample("w", entries.to_event(2), obs=values)
            if prior.scale_mixture:
                numpyro.deterministic("_precision", 1 / entries.variance)


def _not_symmetric(prior: Prior) -> InputError:
    return InputError(
        f"{type(prior).__name__} must treat positive and negative loadings alike, as a fit knows its factors "
        "only up to sign.",
        "For any other prior, give pg.infer a function that calls model.declare(data).",
    )
