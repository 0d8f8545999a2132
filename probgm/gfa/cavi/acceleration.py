"""Sweeps at a fixed set of factors, hastened by steps that are kept only if the ELBO does not fall."""

from dataclasses import replace

import numpy as np

from probgm.gfa.cavi.compression import is_plain, restrict
from probgm.gfa.cavi.evidence import credits
from probgm.gfa.cavi.precision import at_precision, single_will_do
from probgm.gfa.cavi.problem import Problem
from probgm.gfa.cavi.sweep import Effort, State, sweep, update_all_loadings

# Gains in nats a cell and sweep. Above each, the factors still move too much:
_STEADY = 0.1  # to extrapolate
_CALM = 1e-3  # for alpha to leap
_STILL = 2e-4  # to judge which are worth keeping
_ROTATION_STEPS = 10
_JOINT_EVERY = 4
_INNER_SWEEPS = 3
_NEARLY = 1.3  # times the tolerance
_ABRUPT = 10  # a fall in the gain from one sweep to the next
_COSTLY_CELLS = 5e5  # from here a pass over the rows outweighs the small algebra
_COSTLY_ROWS = 20  # for each factor; likewise


class AcceleratedSweep:
    """One step of the ascent. It remembers how long momentum has been paying."""

    def __init__(self, problem: Problem, tolerance: float, settled: bool = False) -> None:
        self.problem, self.tolerance, self.settled = problem, tolerance, settled
        self.gain = 0.0 if settled else np.inf
        self.run, self.since_joint = 0, _JOINT_EVERY

    def __call__(self, state: State) -> tuple[State, float]:
        if _is_costly(self.problem, state.n_factors):
            inner = restrict(self.problem, state)
            for _ in range(_INNER_SWEEPS):
                state = self._step(inner, state)
                if self.gain < self.tolerance:
                    break
        earlier, means = self.gain, [part.mean for part in state.loadings]
        ending = self.settled and earlier < _NEARLY * self.tolerance  # the last sweep is in double precision
        single = not ending and single_will_do(self.problem, means, state.noise, self.tolerance)
        state = at_precision(single, self.problem, lambda problem: self._step(problem, state))
        # Momentum that overshoots can gain next to nothing on a slope, which must not pass for the top.
        overshot = self.run > 1 and self.tolerance < earlier / _ABRUPT
        if self.settled and self.gain < self.tolerance and (overshot or single):
            self.run = 0 if overshot else self.run
            state = self._step(self.problem, state)
        return state, state.elbo

    def _step(self, problem: Problem, state: State) -> State:
        effort = Effort(_ROTATION_STEPS, self.tolerance / 10)
        after, self.since_joint = None, self.since_joint + 1
        if state.n_factors and self.gain < _STEADY * problem.n_cells and _alive(problem, state).all():
            start = state
            if self.gain < _CALM * problem.n_cells and self.since_joint >= _JOINT_EVERY:
                pruning = self.gain < _STILL * problem.n_cells
                start, self.since_joint = _optimise_scales(problem, state, pruning), 0
            after = sweep(problem, start, effort, momentum=self.run / (self.run + 1))
            self.run += 1
        if after is None or not after.elbo >= state.elbo:
            self.run, after = 0, None
            after = sweep(problem, _keep(problem, state, _alive(problem, state)), effort)
            # Where even short Newton steps lead down, this is as high as they can go.
            if problem.may_overshoot and after.n_factors == state.n_factors and not after.elbo >= state.elbo:
                after = state
        self.gain = after.elbo - state.elbo
        return after


def _is_costly(problem: Problem, n_factors: int) -> bool:
    """Whether it pays to sweep within the factors' span between passes, as complete Gaussian rows allow."""
    if not (n_factors and is_plain(problem)):
        return False
    if problem.stream is not None:
        return True
    n_rows = len(problem.chunks[0].design)
    return n_rows > _COSTLY_ROWS * n_factors and n_rows * sum(problem.widths) > _COSTLY_CELLS


def _optimise_scales(problem: Problem, state: State, pruning: bool) -> State:
    """Maximise the ELBO jointly over alpha and q(w). `pruning` drops factors that do not pay."""
    terms = problem.n_terms
    loadings = (part for part, _ in update_all_loadings(problem, state))
    spreads = [part.spread(block, terms) for part, block in zip(loadings, problem.blocks, strict=True)]
    precisions, gains = problem.prior.joint_optimum(state.precisions, spreads)
    if not pruning:
        return _under(problem, state, precisions)
    kept = gains.sum(axis=0) + credits(problem, state) > state.statistics.divergences(problem.n_samples)
    return _keep(problem, _under(problem, state, precisions), kept & _alive(problem, state))


def _under(problem: Problem, state: State, precisions: np.ndarray) -> State:
    """With other E[alpha]. The last means shrink in step, or momentum would repeat the leap."""
    if state.updated is None:
        return replace(state, precisions=precisions)
    pairs = zip(state.statistics.views, state.noise, strict=True)
    information = np.array([[view.weights @ tau] for view, tau in pairs]) / problem.prior.sizes
    ratios = np.ones((len(precisions), problem.n_terms + state.n_factors))
    ratios[:, problem.n_terms :] = (information + state.precisions) / (information + precisions)
    means = [mean * ratio for mean, ratio in zip(state.updated.means, ratios, strict=True)]
    return replace(state, precisions=precisions, updated=state.updated._replace(means=means))


def _keep(problem: Problem, state: State, kept: np.ndarray) -> State:
    """The state with some factors only, ready for a sweep."""
    if kept.all():
        return state
    columns = np.flatnonzero(np.concatenate([np.ones(problem.n_terms, bool), kept]))
    statistics = replace(
        state.statistics,
        views=[view.select(columns) for view in state.statistics.views],
        second=state.statistics.second[np.ix_(columns, columns)],
        term=state.statistics.term and state.statistics.term.select(columns, kept),
    )
    return replace(state, precisions=state.precisions[:, kept], statistics=statistics, updated=None)


def _alive(problem: Problem, state: State) -> np.ndarray:
    """Whether each factor's means are still clear of zero. Noise alone gives squares of about sqrt(N D)."""
    statistics = state.statistics
    squares = statistics.second.diagonal()[problem.n_terms :] - statistics.covariance.diagonal()
    return squares > max(1e-4 * problem.n_samples, 0.1 * problem.n_samples**0.5)
