"""The closed-form fit under a spike and slab, from the fit under ARD. It needs no JAX."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, digamma, gammaincinv, polygamma

from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.add_factors import Start, start_from
from probgm.gfa.cavi.estimate import Estimate, with_terms
from probgm.gfa.cavi.loadings import Loadings, ViewStatistics
from probgm.gfa.cavi.problem import Problem, pose
from probgm.gfa.cavi.slab import SlabPosterior, Slabs, gain_if_free, update_slab_loadings
from probgm.gfa.cavi.solve import MeanField, factor_limit, log_jacobian, tolerance_of
from probgm.gfa.cavi.statistics import statistics_of
from probgm.gfa.cavi.sweep import ConjugateScales, Effort, State, sweep
from probgm.gfa.data.study import Study
from probgm.gfa.data.view_info import view_infos
from probgm.gfa.methods.sparse_starts import sparse_candidates, start_with_sets
from probgm.gfa.posterior.alignment import same_views, varimax
from probgm.gfa.posterior.basis import recurrence_after
from probgm.gfa.settings import Settings
from probgm.inference.ascent import Ascent, ascend
from probgm.inference.progress import progress_bar
from probgm.inference.sites import Site
from probgm.priors.ard import ARD
from probgm.priors.base import TwoNormals

_FIRST_STEPS = 10
_MOMENTUM = 0.8
LOOSE = 80  # times the model's tolerance, as a sparse prior's fit creeps on long after it has settled


class _Solution(NamedTuple):
    problem: Problem
    priors: Sequence[TwoNormals]
    ascent: Ascent[State]
    turn: np.ndarray  # from ARD's factors to those that the ascent started at


@dataclass(frozen=True)
class _Search:
    """Ascents from one start after another. ARD's factors are a start too, but suit another prior."""

    model: Settings
    study: Study
    on_sweep: Callable[[], object]

    def solve(self, means: Sequence[np.ndarray], last: State, turn: np.ndarray) -> _Solution:
        model, size = self.model, turn.shape[1]
        problem = pose(self.study, ARD(), model.noise, model.intercept, size)
        priors = [model.prior.two_normals(view) for view in view_infos(self.study, size)]
        start, tolerance = (
            start_from(problem, Start(means, last.noise, last.statistics.lean().carried)),
            LOOSE * tolerance_of(model, problem),
        )
        ascent = ascend(_Step(problem, priors), start, tolerance, model.max_sweeps, self.on_sweep)
        return _Solution(problem, priors, ascent, turn)

    def moved(self, last: _Solution, move: np.ndarray) -> _Solution:
        """From the loadings times a matrix."""
        state, whole = last.ascent.state, with_terms(move, last.problem.n_terms)
        return self.solve([part.mean @ whole for part in state.loadings], state, last.turn @ move)

    def with_sets_settled(self, best: _Solution, named: int) -> _Solution:
        """Takes named factors out of local optima, which no sweep leaves.

        One that fits noise is switched off. One whose slab is likelier without its set has drifted from it,
        and goes on as a free factor.
        """
        while True:
            state, same = best.ascent.state, np.eye(best.turn.shape[1])
            used = np.vstack([part.mean[:, best.problem.n_terms :] for part in state.loadings]).any(axis=0)
            used &= np.arange(len(same)) < named
            pairs = zip(best.priors, state.scales, strict=True)
            drifted = used & (sum(gain_if_free(prior, view.inclusion) for prior, view in pairs) > 0)
            idle = used & (_gains(best) < sum(view.if_empty for view in state.scales))
            if not (idle | drifted).any():
                return best
            best = self.moved(best, np.hstack([same * ~(idle | drifted), same[:, drifted & ~idle]]))

    def grown(self, best: _Solution, most: int) -> _Solution:
        """With the factors that pay only where their loadings are sparse, up to `most` in all."""
        while (room := most - (size := best.turn.shape[1])) > 0:
            state = best.ascent.state
            new = sparse_candidates(self.study, Estimate.of(self.study.codings, best.problem, state), room)
            if not (count := new[0].shape[1]):
                break
            means = [np.hstack([part.mean, more]) for part, more in zip(state.loadings, new, strict=True)]
            trial = self.solve(means, state, np.pad(best.turn, ((0, 0), (0, count))))
            kept = (_gains(trial) > 0) | (np.arange(size + count) < size)
            if not kept[size:].any():
                break
            trial = trial if kept.all() else self.moved(trial, np.eye(len(kept))[:, kept])
            if trial.ascent.objective <= best.ascent.objective:
                break
            best = trial
            if count < room:  # every candidate was tried
                break
        return best


def under_spike_and_slab(model: Settings, study: Study, found: MeanField, progress: bool) -> MeanField:
    """Go on from ARD's factors, with those that the prior names and any that only it can afford."""
    estimate, named = found.estimate, len(model.prior.named_factors)
    # ARD is blind to rotations among factors with the same views, and a sparse prior is slow to find one.
    turn = varimax(estimate.standardised(), same_views(estimate.active))
    means = [view.mean @ with_terms(turn, estimate.n_terms) for view in estimate.views.values()]
    if named:
        priors = [model.prior.two_normals(view) for view in view_infos(study, named)]
        means, turn = start_with_sets(study, estimate, priors, turn)
    pooled, bound = any(block.pooled for block in found.problem.blocks), found.problem.max_factors
    limit = factor_limit(model, study)

    with progress_bar("Prior", progress, unit="sweep") as bar:
        search = _Search(model, each_on_its_own(study) if pooled else study, bar.update)
        best = search.with_sets_settled(search.solve(means, found.state, turn), named)
        while (best := search.grown(best, named + bound)).turn.shape[1] >= named + bound and bound < limit:
            bound = min(2 * bound, limit)
        active = Estimate.of(study.codings, best.problem, best.ascent.state).active
        if not (used := active.any(axis=0) | (np.arange(active.shape[1]) < named)).all():
            best = search.moved(
                best, np.eye(active.shape[1])[:, used]
            )  # others have taken over a free factor

    problem, _, ascent, turn = best
    size, arrangement = turn.shape[1], _arrangement(study, problem, ascent.state, named)
    state = _arranged(problem, ascent.state, arrangement)
    fitted, sites = Estimate.of(study.codings, problem, state), dict(found.sites)
    views = {}
    for (name, view), posterior in zip(fitted.views.items(), state.scales, strict=True):
        views[name] = replace(view, inclusion=posterior.inclusion)
        sites |= {f"{name}.{site}": q for site, q in _sites(Slabs(*posterior.slabs.T)).items() if size}
    return replace(
        found,
        problem=replace(problem, max_factors=max(named + bound, size)),
        state=state,
        estimate=replace(fitted, views=views),
        trace=np.array(ascent.trace) + found.unused + log_jacobian(study),
        converged=ascent.converged,
        recurrence=recurrence_after(found.recurrence, turn @ arrangement),
        sites=sites,
        entrywise=True,
        fixed_order=bool(named),
        fixed_signs=bool(named),
    )


def each_on_its_own(study: Study) -> Study:
    """Marks every feature as one with its own Cov(w), since each has its own prior precisions."""
    views = {
        name: replace(view, incomplete=np.arange(view.values.shape[1]), observed=view.mask())
        for name, view in study.samples.views.items()
    }
    return replace(study, samples=replace(study.samples, views=views))


class _SlabScales(ConjugateScales):
    """A spike and slab's `ScaleUpdates`. Its shares and slabs are updated together with the loadings."""

    def __init__(self, priors: Sequence[TwoNormals]) -> None:
        self.priors = priors
        self.posteriors: Sequence[SlabPosterior] = ()

    def update_loadings(self, problem: Problem, state: State) -> list[tuple[Loadings, np.ndarray]]:
        first = state.scales is None
        updates = [
            update_slab_loadings(
                problem.blocks[m],
                state.statistics.views[m],
                prior,
                problem.term_precisions[m],
                state.noise[m],
                state.loadings[m].mean,
                np.tile([1.0, 1.0, *prior.slab], (state.n_factors, 1)) if first else state.scales[m].slabs,
                _FIRST_STEPS if first else 1,
            )
            for m, prior in enumerate(self.priors)
        ]
        self.posteriors = [update[2] for update in updates]
        return [update[:2] for update in updates]

    def update(self, problem: Problem, state: State, loadings: Any, squares: np.ndarray) -> Any:
        return problem.prior.sizes / squares, self.posteriors, sum(view.bound for view in self.posteriors)


class _Step:
    """A sweep, from factors that are carried on in the direction of their last step where that pays."""

    def __init__(self, problem: Problem, priors: Sequence[TwoNormals]) -> None:
        self.problem, self.scales = problem, _SlabScales(priors)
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
            statistics = statistics_of(problem, ahead, state.noise, state.statistics.carried)
            if (after := self.sweep(replace(state, loadings=ahead, statistics=statistics))).elbo > state.elbo:
                return after, after.elbo
        after = self.sweep(state)
        best = state if after.elbo < state.elbo else after
        return best, best.elbo

    def sweep(self, state: State) -> State:
        """Loadings that are independent under q cannot be rotated, so the sweep takes no such step."""
        return sweep(
            self.problem, _with_unit_factors(self.problem, state), Effort(steps=0), prior=self.scales
        )


def _with_unit_factors(problem: Problem, state: State) -> State:
    """The statistics and means, with each factor scaled to a mean square of 1 as far as it is known.

    Left free, that scale trades N factors' prior against D loadings', and in wide data it would change what
    the spike's width means.
    """
    statistics, squares = state.statistics, state.statistics.second.diagonal()
    unknown = np.pad(statistics.covariance.diagonal(), (problem.n_terms, 0)) / squares
    sizes = np.sqrt(unknown + (1 - unknown) * squares / problem.n_samples)
    views = [_scaled(view, 1 / sizes) for view in statistics.views]
    return replace(
        state,
        loadings=[replace(part, mean=part.mean * sizes) for part in state.loadings],
        statistics=replace(statistics, views=views, second=statistics.second / np.outer(sizes, sizes)),
    )


def _gains(solution: _Solution) -> np.ndarray:
    """(K,): what each factor adds to the ELBO given all else: its loadings' gain less KL(q(z_k) | p(z_k))."""
    state, terms, n_samples = solution.ascent.state, solution.problem.n_terms, solution.problem.n_samples
    variances = state.statistics.covariance.diagonal() / n_samples
    costs = (state.statistics.second.diagonal()[terms:] - n_samples * (1 + np.log(variances))) / 2
    return sum(view.gains for view in state.scales) - costs


def _scaled(statistics: ViewStatistics, by: np.ndarray) -> ViewStatistics:
    """Those of the factors times `by`."""
    anchor = statistics.anchor
    return statistics._replace(
        anchor=anchor and anchor._replace(extremes=anchor.extremes * by),  # all that the slab reads of it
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
        scales=[q._replace(slabs=q.slabs[order], inclusion=q.inclusion[:, order]) for q in state.scales],
        statistics=state.statistics.lean(),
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
