"""The closed-form fit: sweeps, with moves that add and remove factors, each kept only if the ELBO rises."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from probgm.gfa.births import new_loadings, no_factors, start_from
from probgm.gfa.compress import restrict
from probgm.gfa.problem import Problem
from probgm.gfa.sweep import Effort, State, sweep, update_all_loadings
from probgm.inference.ascent import Ascent, ascend

DEBUG = False
LOOSE = 50
CALM = 1e-3
STEPS = 10
INNER = 3
LAG = 1
RUN0 = 0
EVERY = 3
CREDIT = 6


def leap(problem: Problem, state: State) -> State:
    """Move each ARD precision to where it is heading, and drop the factors that cost more than they gain."""
    terms, statistics = problem.n_terms, state.statistics
    loadings = [part for part, _ in update_all_loadings(problem, state)]
    spreads = [part.spread(block, terms) for part, block in zip(loadings, problem.blocks, strict=True)]
    precisions, gains = problem.prior.leap(state.precisions, spreads)
    n = problem.n_samples
    divergences = statistics.second.diagonal()[terms:] - n + n * np.log(n * np.linalg.inv(statistics.covariance).diagonal())
    return keep(problem, replace(state, precisions=precisions), gains.sum(axis=0) + CREDIT > divergences / 2)


def keep(problem: Problem, state: State, kept: np.ndarray) -> State:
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


def alive(problem: Problem, state: State) -> np.ndarray:
    statistics = state.statistics
    return statistics.second.diagonal()[problem.n_terms :] - statistics.covariance.diagonal() > 1e-4 * problem.n_samples


class Climb:
    def __init__(self, problem: Problem, tolerance: float, gain: float = np.inf) -> None:
        self.problem, self.tolerance, self.gain = problem, tolerance, gain
        self.run = RUN0 if gain == 0 else 0
        chunk = problem.chunks[0]
        plain = len(problem.chunks) == 1 and chunk.uniform and all(b.likelihood == "gaussian" for b in problem.blocks)
        self.costly = plain and len(chunk.design) * sum(problem.widths) > 5e5

    def __call__(self, state: State) -> tuple[State, float]:
        if self.costly and state.n_factors:
            inner = restrict(self.problem, state)
            for _ in range(INNER):
                state = self._step(inner, state)
                if self.gain < self.tolerance:
                    break
        state = self._step(self.problem, state)
        return state, state.elbo

    def _step(self, problem: Problem, state: State) -> State:
        effort = Effort(STEPS, self.tolerance / 10)
        after = None
        if state.n_factors and self.gain < CALM * problem.n_cells:
            after = sweep(problem, leap(problem, state) if self.run % EVERY == 0 else state, effort, self.run / (self.run + LAG))
            self.run += 1
        kind = "leap"
        if after is None or not after.elbo >= state.elbo:
            self.run = 0
            kind = "plain" if after is None else "FAIL"
            after = sweep(problem, keep(problem, state, alive(problem, state)), effort)
        self.gain = after.elbo - state.elbo
        if DEBUG:
            print(kind, problem is self.problem, after.n_factors, f"{after.elbo:.3f} {self.gain:.4f}")
        return after


def solve(
    problem: Problem, rng: np.random.Generator, tolerance: float, max_sweeps: int, on_sweep: Callable[[], object]
) -> Ascent[State]:
    def climb(state: State, tolerance: float, gain: float = np.inf) -> Ascent[State]:
        return ascend(Climb(problem, tolerance, gain), state, tolerance, max_sweeps, on_sweep)

    state = no_factors(problem)
    state = sweep(problem, state, Effort())
    trace = [state.elbo]
    while state.n_factors < problem.max_factors:
        added = new_loadings(problem, state, problem.max_factors - state.n_factors, rng)
        if DEBUG:
            print("birth", added[0].shape[1])
        if not added[0].shape[1]:
            break
        means = [np.hstack([old.mean, new]) for old, new in zip(state.loadings, added, strict=True)]
        start = start_from(problem, means, state.noise, state.statistics.pseudo)
        start.precisions[:, : state.n_factors] = state.precisions
        trial = climb(start, tolerance * LOOSE)
        if trial.objective + CREDIT * (trial.state.n_factors - state.n_factors) <= state.elbo:
            break
        trace += [value for value in trial.trace if value > state.elbo]
        grew, state = trial.state.n_factors > state.n_factors, trial.state
        if not grew:
            break
    final = climb(state, tolerance, 0.0)
    return Ascent(final.state, (*trace, *final.trace), final.converged)
