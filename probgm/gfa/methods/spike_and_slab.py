"""The closed-form fit under a spike and slab, from the fit under ARD. It needs no JAX."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import betaincinv, digamma, gammaincinv, polygamma

from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.add_factors import start_from
from probgm.gfa.cavi.estimate import Estimate, with_terms
from probgm.gfa.cavi.loadings import ViewStatistics
from probgm.gfa.cavi.problem import Problem, pose
from probgm.gfa.cavi.slab import SlabPosterior, Slabs, update_slab_loadings
from probgm.gfa.cavi.solve import MeanField, log_jacobian, tolerance_of
from probgm.gfa.cavi.statistics import statistics_of
from probgm.gfa.cavi.sweep import ConjugateScales, Effort, State, sweep
from probgm.gfa.data.study import Study
from probgm.gfa.data.view_info import view_infos
from probgm.gfa.methods.set_starts import start_with_sets
from probgm.gfa.posterior.alignment import same_views, varimax
from probgm.gfa.posterior.basis import recurrence_after
from probgm.gfa.settings import Settings
from probgm.inference.ascent import ascend
from probgm.inference.progress import progress_bar
from probgm.inference.sites import Site
from probgm.priors.ard import ARD
from probgm.priors.base import TwoNormals

_FIRST_STEPS = 20
_STEPS = 2
_MOMENTUM = 0.8


def under_spike_and_slab(model: Settings, study: Study, found: MeanField, progress: bool) -> MeanField:
    """ARD gives the free factors, and the prior adds those that it names."""
    estimate, named = found.estimate, len(model.prior.named_factors)
    # ARD is blind to rotations among factors with the same views, and a sparse prior is slow to find one.
    turn = varimax(estimate.standardised(), same_views(estimate.active))
    means = [view.mean @ with_terms(turn, estimate.n_terms) for view in estimate.views.values()]
    if named:
        priors = [model.prior.two_normals(view) for view in view_infos(study, named)]
        means, turn = start_with_sets(study, estimate, priors, turn)
    size = turn.shape[1]
    priors = [model.prior.two_normals(view) for view in view_infos(study, size)]
    pooled = any(block.pooled for block in found.problem.blocks)
    problem = pose(each_on_its_own(study) if pooled else study, ARD(), model.noise, model.intercept, size)
    with progress_bar("Prior", progress, unit="sweep") as bar:
        start, tolerance = start_from(problem, means, found.state.noise), tolerance_of(model, problem)
        ascent = ascend(_Step(problem, priors), start, tolerance, model.max_sweeps, bar.update)

    state = _arranged(problem, ascent.state, arrangement := _arrangement(study, problem, ascent.state, named))
    fitted, sites = Estimate.of(study.codings, problem, state), dict(found.sites)
    views = {}
    for (name, view), posterior in zip(fitted.views.items(), state.scales, strict=True):
        views[name] = replace(view, inclusion=posterior.inclusion)
        sites |= {f"{name}.{site}": q for site, q in _sites(Slabs(*posterior.slabs.T)).items() if size}
    return replace(
        found,
        problem=replace(problem, max_factors=found.problem.max_factors + size - estimate.n_factors),
        state=state,
        estimate=replace(fitted, views=views),
        trace=np.array(ascent.trace) + found.unused + log_jacobian(study),
        converged=ascent.converged,
        recurrence=recurrence_after(found.recurrence, turn @ arrangement),
        sites=sites,
        entrywise=True,
        pinned=bool(named),
    )


def each_on_its_own(study: Study) -> Study:
    """Marks every feature as one with its own Cov(w), since each has its own prior precisions."""
    views = {
        name: replace(view, incomplete=np.arange(view.values.shape[1]), observed=view.mask())
        for name, view in study.samples.views.items()
    }
    return replace(study, samples=replace(study.samples, views=views))


class _Given(ConjugateScales):
    """The sweep's `ScaleUpdates`, where the scales were updated together with the loadings."""

    def update(self, problem: Problem, state: State, loadings: Any, squares: np.ndarray) -> Any:
        return problem.prior.sizes / squares, state.scales, sum(view.bound for view in state.scales)


class _Step:
    """A sweep, from factors that are carried on in the direction of their last step where that pays."""

    def __init__(self, problem: Problem, priors: Sequence[TwoNormals]) -> None:
        self.problem, self.priors = problem, priors
        self.last: list[np.ndarray] | None = None

    def __call__(self, state: State) -> tuple[State, float]:
        problem, last = self.problem, self.last
        self.last = None if state.scales is None else [part.mean for part in state.loadings]
        if last is not None:
            ahead = [
                replace(part, own_second=part.own_second.copy()).moved(
                    block, part.mean + _MOMENTUM * (part.mean - before)
                )
                for part, block, before in zip(state.loadings, problem.blocks, last, strict=True)
            ]
            statistics = statistics_of(problem, ahead, state.noise, state.statistics.pseudo)
            if (after := self.sweep(replace(state, loadings=ahead, statistics=statistics))).elbo > state.elbo:
                return after, after.elbo
        after = self.sweep(state)
        best = state if after.elbo < state.elbo else after
        return best, best.elbo

    def sweep(self, state: State) -> State:
        """With q(Z) scaled to a mean square of 1, as far as the data determine each factor.

        Left free, that scale trades N factors' prior against D loadings', and in wide data it would change
        what the spike's width means.
        """
        problem, second, given, scales = self.problem, state.statistics.second, [], []
        squares = second.diagonal() / problem.n_samples
        unknown = np.pad(state.statistics.covariance.diagonal(), (problem.n_terms, 0)) / second.diagonal()
        sizes = np.sqrt(unknown + (1 - unknown) * squares)
        for m, (block, prior) in enumerate(zip(problem.blocks, self.priors, strict=True)):
            first = state.scales is None
            loadings, residuals, posterior = update_slab_loadings(
                block,
                _scaled(state.statistics.views[m], 1 / sizes),
                prior,
                problem.term_precisions[m],
                state.noise[m],
                state.loadings[m].mean * sizes,
                np.tile([1.0, 1.0, *prior.slab], (state.n_factors, 1)) if first else state.scales[m].slabs,
                _FIRST_STEPS if first else _STEPS,
            )
            given.append((loadings, residuals))
            scales.append(posterior)
        statistics = replace(state.statistics, second=second / np.outer(sizes, sizes))
        state = replace(state, statistics=statistics, scales=scales)
        return sweep(problem, state, Effort(steps=0), prior=_Given(), given=given)


def _scaled(statistics: ViewStatistics, by: np.ndarray) -> ViewStatistics:
    """Those of the factors times `by`."""
    return statistics._replace(
        cross=statistics.cross * by,
        second=statistics.second * np.outer(by, by),
        own_second=statistics.own_second[:, :] * stacks.outer(by[:, None]),
    )


def _arrangement(study: Study, problem: Problem, state: State, named: int) -> np.ndarray:
    """The usual signs and order, but with the named factors first and where they were."""
    usual = Estimate.of(study.codings, problem, state).arrangement()
    sources = np.nonzero(usual.T)[1]
    return usual[:, np.argsort(np.minimum(sources, named), kind="stable")]


def _arranged(problem: Problem, state: State, arrangement: np.ndarray) -> State:
    whole, order = with_terms(arrangement, problem.n_terms), np.nonzero(arrangement.T)[1]
    pairs = zip(state.loadings, problem.blocks, strict=True)
    return replace(
        state,
        loadings=[part.transformed(block, whole, 0.0) for part, block in pairs],
        precisions=state.precisions[:, order],
        scales=[SlabPosterior(q.slabs[order], q.inclusion[:, order], q.bound) for q in state.scales],
        statistics=replace(state.statistics, views=[], means=[], pseudo=[]),
        updated=None,
    )


class _Constrained(Site):
    """A site that holds its constraint's name, so that NumPyro is imported only for its transform."""

    @property
    def transform(self) -> Any:
        from numpyro.distributions import biject_to, constraints

        return biject_to(getattr(constraints, self[3]))


def _sites(q: Slabs) -> dict[str, Site]:
    """Normals with the mean and variance of the share's logit, and of the slab precision's logarithm."""
    logit = digamma(q.inside) - digamma(q.outside), np.sqrt(polygamma(1, q.inside) + polygamma(1, q.outside))
    log = digamma(q.shape) - np.log(q.rate), np.sqrt(polygamma(1, q.shape))
    return {
        "share": _Constrained(*logit, betaincinv(q.inside, q.outside, 0.5), "unit_interval", (-1,)),
        "slab": _Constrained(*log, gammaincinv(q.shape, 0.5) / q.rate, "positive", (-1,)),
    }
