"""Sweeps at a fixed set of factors, hastened by steps that are kept only if the ELBO does not fall."""

from dataclasses import replace

import numpy as np

from probgm.gfa.cavi.compression import is_plain, restrict
from probgm.gfa.cavi.evidence import credits
from probgm.gfa.cavi.problem import Problem
from probgm.gfa.cavi.sweep import Effort, State, sweep, update_all_loadings

_CALM = 1e-4  # nats a cell and sweep; above it the factors still move too much to extrapolate
_ROTATION_STEPS = 10
_JOINT_EVERY = 3
_INNER_SWEEPS = 3
_ABRUPT = 10  # a fall in the gain from one sweep to the next
_COSTLY_CELLS = 5e5  # from here a pass over the rows outweighs the small algebra


class AcceleratedSweep:
    """One step of the ascent. It remembers how long momentum has been paying."""

    def __init__(self, problem: Problem, tolerance: float, settled: bool = False) -> None:
        self.problem, self.tolerance, self.settled = problem, tolerance, settled
        self.gain = 0.0 if settled else np.inf
        self.run = 0
        self.costly = _is_costly(problem)

    def __call__(self, state: State) -> tuple[State, float]:
        if self.costly and state.n_factors:
            inner = restrict(self.problem, state)
            for _ in range(_INNER_SWEEPS):
                state = self._step(inner, state)
                if self.gain < self.tolerance:
                    break
        earlier = self.gain
        state = self._step(self.problem, state)
        # Momentum that overshoots can gain next to nothing on a slope, which must not pass for the top.
        if self.settled and self.run > 1 and self.gain < self.tolerance < earlier / _ABRUPT:
            self.run = 0
            state = self._step(self.problem, state)
        return state, state.elbo

    def _step(self, problem: Problem, state: State) -> State:
        effort = Effort(_ROTATION_STEPS, self.tolerance / 10)
        after = None
        if state.n_factors and self.gain < _CALM * problem.n_cells:
            start = _optimise_scales(problem, state) if self.run % _JOINT_EVERY == 0 else state
            after = sweep(problem, start, effort, momentum=self.run / (self.run + 1))
            self.run += 1
        if after is None or not after.elbo >= state.elbo:
            self.run, after = 0, None
            after = sweep(problem, _keep(problem, state, _alive(problem, state)), effort)
        self.gain = after.elbo - state.elbo
        return after


def _is_costly(problem: Problem) -> bool:
    """Whether it pays to sweep within the factors' span between passes, as complete Gaussian rows allow."""
    if not is_plain(problem):
        return False
    return problem.stream is not None or len(problem.chunks[0].design) * sum(problem.widths) > _COSTLY_CELLS


def _optimise_scales(problem: Problem, state: State) -> State:
    """Maximise the ELBO jointly over alpha and q(w), and drop the factors that cost more than they gain."""
    terms, statistics, n = problem.n_terms, state.statistics, problem.n_samples
    loadings = (part for part, _ in update_all_loadings(problem, state))
    spreads = [part.spread(block, terms) for part, block in zip(loadings, problem.blocks, strict=True)]
    precisions, gains = problem.prior.joint_optimum(state.precisions, spreads)
    narrowing = n * np.linalg.inv(statistics.covariance).diagonal()
    divergences = (statistics.second.diagonal()[terms:] - n + n * np.log(narrowing)) / 2
    kept = gains.sum(axis=0) + credits(problem, state) > divergences
    return _keep(problem, replace(state, precisions=precisions), kept & _alive(problem, state))


def _keep(problem: Problem, state: State, kept: np.ndarray) -> State:
    """The state with some factors only, ready for a sweep."""
    if kept.all():
        return state
    columns = np.flatnonzero(np.concatenate([np.ones(problem.n_terms, bool), kept]))
    statistics = replace(
        state.statistics,
        views=[view.select(columns) for view in state.statistics.views],
        second=state.statistics.second[np.ix_(columns, columns)],
    )
    return replace(state, precisions=state.precisions[:, kept], statistics=statistics, updated=None)


def _alive(problem: Problem, state: State) -> np.ndarray:
    """Whether each factor's means are still clear of zero."""
    statistics = state.statistics
    squares = statistics.second.diagonal()[problem.n_terms :] - statistics.covariance.diagonal()
    return squares > 1e-4 * problem.n_samples
