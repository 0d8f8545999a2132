"""The closed-form fit: grow factors out of the residual, climb, and keep them if they pay."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from probgm.gfa.cavi.acceleration import AcceleratedSweep
from probgm.gfa.cavi.add_factors import Start, new_loadings, no_factors, start_from
from probgm.gfa.cavi.evidence import log_evidence
from probgm.gfa.cavi.latent_missing import relax
from probgm.gfa.cavi.problem import Problem
from probgm.gfa.cavi.remove_factors import doubtful_factors, into_noise
from probgm.gfa.cavi.sweep import Effort, State, sweep
from probgm.inference.ascent import Ascent, Interrupted, ascend

_LOOSE = 50  # times the tolerance, while more factors may yet be added
_WITHIN_REACH = 10 * _LOOSE  # times the tolerance: what a loose climb may have left to gain
_COARSEST = 5.0  # nats


class Solution(NamedTuple):
    problem: Problem  # with the bound on the factors that the search reached
    ascent: Ascent[State]

    @property
    def unused(self) -> float:
        """What the factors that are switched off add to the ELBO."""
        state = self.ascent.state
        return (self.problem.max_factors - state.n_factors) * state.unused_factor.bound

    def lean(self) -> Solution:
        return self._replace(ascent=replace(self.ascent, state=self.ascent.state.lean()))

    def counted_at(self, max_factors: int) -> Solution:
        """The same q, with another number of factors that are switched off."""
        ascent = self.ascent
        shift = (max_factors - self.problem.max_factors) * ascent.state.unused_factor.bound
        state = replace(ascent.state, elbo=ascent.state.elbo + shift)
        trace = tuple(value + shift for value in ascent.trace)
        return Solution(
            replace(self.problem, max_factors=max_factors), Ascent(state, trace, ascent.converged)
        )


@dataclass
class Search:
    """The bound on the factors is `first_bound`, doubled until it leaves some unused or reaches `limit`."""

    first_bound: int
    limit: int
    tolerance: float
    max_sweeps: int
    rng: np.random.Generator
    on_sweep: Callable[[], object]
    growing: bool = True  # whether to look for more factors than a start has
    _reached: list[Solution] = field(default_factory=list)  # by the start that is under way

    def begin(self, exact: Problem, start: Start | None = None) -> Solution:
        """A draft: the factors are found, and climbed loosely."""
        problem = relax(exact) or exact
        if start is None:
            state = sweep(problem, no_factors(problem), Effort())
            return self._grow(Solution(problem, Ascent(state, (state.elbo,), converged=False)))
        problem = replace(problem, max_factors=self._bound(start.means[0].shape[1] - problem.n_terms))
        return self._grow(self._climb_from(problem, start))

    def finish(self, exact: Problem, draft: Solution) -> Solution:
        """Climb to the end, without the factors that are noise in disguise."""
        problem, before = draft.counted_at(self._bound(draft.ascent.state.n_factors))
        best = self._climb(problem, before.state, before.trace)
        while (fewer := self._without_doubtful(best)) is not None:
            best = fewer
        if best.problem.relaxed and not exact.relaxed:
            self._reached = [best]
            problem, first = _exact_again(exact, best, self.tolerance)
            best = self._climb(problem, first, (first.elbo,))
        self._reached = []
        return best

    def so_far(self, exact: Problem) -> list[Solution]:
        """After an interrupt, the best that the unfinished start on `exact` had reached, if anything."""
        reached = [
            each for each in self._reached if each.problem.relaxed == self._reached[-1].problem.relaxed
        ]
        if not reached:
            return []
        bound = max(solution.problem.max_factors for solution in reached)
        problem, ascent = max(reached, key=lambda s: s.counted_at(bound).ascent.objective)
        state, trace = ascent.state, ascent.trace
        if problem.relaxed and not exact.relaxed:
            problem, state = _exact_again(exact, Solution(problem, ascent), self.tolerance)
            trace = (state.elbo,)
        if state.is_lean:
            state = sweep(problem, state, Effort())
            trace = (*trace, state.elbo)
        return [Solution(problem, Ascent(state, trace, converged=False))]

    def begin_at_random(self, problem: Problem, n_factors: int) -> Solution:
        """A start that owes nothing to the others: the data's response to random factors."""
        empty = no_factors(problem)
        n_factors, means = min(n_factors, self.limit), []
        for block, part, tau in zip(problem.blocks, empty.loadings, empty.noise, strict=True):
            if block.noise is None:  # steps under a link are short, so its signal must start in range
                tau = np.full(block.size, 4.0 * n_factors)
            random = self.rng.standard_normal((len(part.mean), n_factors)) / np.sqrt(tau)[:, None]
            means.append(np.hstack([part.mean, random]))
        # Low noise keeps every factor alive while it turns towards the data.
        pairs = zip(problem.blocks, empty.noise, strict=True)
        return self.begin(problem, Start(means, [tau if b.noise is None else 100 * tau for b, tau in pairs]))

    def _grow(self, best: Solution) -> Solution:
        self._reached = [best]
        while self.growing and (n_factors := best.ascent.state.n_factors) < self.limit:
            added = new_loadings(best.problem, best.ascent.state, self.limit - n_factors, self.rng)
            if not added[0].shape[1]:
                break
            problem, before = best.counted_at(self._bound(n_factors + added[0].shape[1]))
            trial = self._climb_from(problem, _with_more(problem, before.state, added))
            if log_evidence(problem, trial.ascent.state) > log_evidence(problem, before.state):
                best, self._reached = trial, [trial]
            if trial.ascent.state.n_factors <= n_factors or best is not trial:
                break
            del before, added
        return best

    def _without_doubtful(self, best: Solution) -> Solution | None:
        """A better solution that lacks all the factors that may be noise in disguise, or else the worst."""
        problem, state = best.problem, best.ascent.state
        self._reached, doubtful = [best], doubtful_factors(problem, state)
        to_beat = log_evidence(problem, state)
        for count in sorted({len(doubtful), min(len(doubtful), 1)} - {0}, reverse=True):
            trial = self._climb_from(problem, into_noise(problem, state, doubtful[:count])).ascent
            if log_evidence(problem, trial.state) + _WITHIN_REACH * self.tolerance > to_beat:
                fewer = self._climb(problem, trial.state, trial.trace)
                if log_evidence(problem, fewer.ascent.state) > to_beat:
                    return fewer
        return None

    def _bound(self, n_factors: int) -> int:
        bound = self.first_bound
        while bound < min(n_factors + 1, self.limit):
            bound = min(2 * bound, self.limit)
        return bound

    def _climb_from(self, problem: Problem, start: Start) -> Solution:
        return self._climb(problem, start_from(problem, start, self.tolerance)).lean()

    def _climb(self, problem: Problem, state: State, settled: tuple[float, ...] = ()) -> Solution:
        """Loosely; or, given the trace of a state that has `settled`, on from there to the end."""
        tolerance = self.tolerance if settled else _LOOSE * self.tolerance
        if settled and any(len(block.own) or not block.pooled for block in problem.blocks):
            # A sweep then costs K^2 a feature or a cell. Among many factors, the last nats matter little.
            tolerance *= max(1, min((state.n_factors / 10) ** 2, _COARSEST / tolerance))

        def solution(ascent: Ascent[State]) -> Solution:
            return Solution(problem, replace(ascent, trace=(*settled, *ascent.trace)))

        try:
            start = settled[-1] if len(settled) > 1 else None
            step = AcceleratedSweep(problem, tolerance, bool(settled))
            return solution(ascend(step, state, tolerance, self.max_sweeps, self.on_sweep, start))
        except Interrupted as stop:
            self._reached.append(solution(stop.ascent))
            raise


def _exact_again(problem: Problem, rough: Solution, tolerance: float) -> tuple[Problem, State]:
    """The first exact sweep from what the search under the looser bound found."""
    state, problem = rough.ascent.state, replace(problem, max_factors=rough.problem.max_factors)
    start = Start([part.mean for part in state.loadings], state.noise, state.statistics.lean().carried)
    if not state.is_lean:
        variances = [
            part.variances(block) for part, block in zip(state.loadings, rough.problem.blocks, strict=True)
        ]
        start = start._replace(variances=variances)
    return problem, sweep(
        problem, start_from(problem, start._replace(precisions=state.precisions), tolerance), Effort()
    )


def _with_more(problem: Problem, state: State, added: Sequence[np.ndarray]) -> Start:
    means = [np.hstack([old.mean, new]) for old, new in zip(state.loadings, added, strict=True)]
    carried = state.statistics.carried
    pairs = zip(carried.variables, problem.blocks, strict=True)
    variables = [
        each.reined(block.family.space(block.size)) if len(each.point) else each for each, block in pairs
    ]
    return Start(means, state.noise, carried._replace(variables=variables), state.precisions)
