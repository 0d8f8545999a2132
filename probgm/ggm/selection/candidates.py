"""Candidates: fits at one setting from one start, each scored by the criterion and kept in a path."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from probgm.ggm.em.objective import Objective
from probgm.ggm.em.rows import Rows
from probgm.ggm.em.solver import State, initial, settle, solve
from probgm.ggm.em.state import Mixture, Moments
from probgm.ggm.lambdas import TERMS, Lambdas
from probgm.ggm.selection.criteria import GAMMA, Score, bic, extended_bic

SMALLEST_SUBGROUP = 5

_FIRST_ROUND = 4  # sweeps before a candidate is first scored
_RETUNE_STEPS = 15
_MANY_ROWS = 10_000  # among fewer, shrinkage can change which values the criterion finds equal
_ROUNDS = 5  # each twice as long as the last
_HORIZON = 15  # a candidate is given up when this many more sweeps like its last could not make it the best


class Start(NamedTuple):
    """The moments of a partition, from which EM begins."""

    origin: str
    moments: Moments
    like: Mixture | None = None  # whose networks to begin from


@dataclass(frozen=True, eq=False)
class Candidate:
    """A local maximum at one setting of the lambdas, with its score."""

    origin: str
    lambdas: Lambdas  # as the path shows them: a refit keeps the l3 that fused its subgroups
    mixture: Mixture
    moments: Moments
    score: Score
    step: int  # its row in the path
    fused: State | None = None  # all the components, where the fusion term stays in the objective

    def __len__(self) -> int:
        return len(self.mixture)

    @property
    def criterion(self) -> float:
        return self.score.criterion


@dataclass(eq=False)
class CandidateScorer:
    """Fits candidates to one set of rows by EM, scores them by the criterion, and keeps the best."""

    rows: Rows
    objective: Objective
    criterion: str
    held_out: Rows | None = None
    revise: bool = False  # compare partitions with the best edges found for each, not with those fitted
    smallest: float = SMALLEST_SUBGROUP  # a component with fewer samples is removed
    required: int | None = None  # the number of subgroups, where it is known
    path: list[dict[str, Any]] = field(default_factory=list)
    on_candidate: Callable[[], object] = lambda: None
    best_by_size: dict[int, Candidate] = field(default_factory=dict)  # the best for each number of subgroups
    gamma: float = GAMMA
    subsample: "CandidateScorer | None" = None  # the scorer of the rows on which the search began

    @property
    def best(self) -> Candidate:
        if self.required is not None:
            return self.best_by_size[min(self.best_by_size, key=lambda k: abs(k - (self.required or 0)))]
        return min(self.best_by_size.values(), key=lambda candidate: candidate.score.partition)

    @property
    def tolerance(self) -> float:
        """A gain too small to change a comparison: a fifth of a nat, more for large data."""
        n, p = self.rows.shape
        return max(0.2, p / 100, n / 1e5) / n

    def on(self, rows: Rows) -> "CandidateScorer":
        """A scorer that fits other rows, and records its candidates in the same path."""
        return replace(self, rows=rows, best_by_size={})

    def on_sample(self, rows: Rows) -> "CandidateScorer":
        """The same for a subsample, with the prior's rate scaled to keep its floor on each variance."""
        self.subsample, prior = self.on(rows), self.objective.prior
        if prior is not None:
            prior = prior._replace(rate=prior.rate * len(rows) / len(self.rows))
            self.subsample.objective = replace(self.objective, prior=prior)
        return self.subsample

    def so_far(self) -> Candidate | None:
        """The best candidate of a search that was cut short."""
        if self.best_by_size:
            return self.best
        return None if self.subsample is None else self.subsample.so_far()

    def begin(self, start: Start, lambdas: Lambdas) -> State:
        """The first M-step, without fusion, and the E-step after it."""
        moments = start.moments.with_total(len(self.rows))
        mixture = initial(moments, self.objective, start.like)
        objective = self.objective.at(replace(lambdas, fusion=0), mixture, moments)
        return State.at(settle(mixture, moments, objective, 50 * self.tolerance), self.rows)

    def fit(self, start: Start, lambdas: Lambdas, patient: bool = False) -> Candidate:
        """Ascend from a start without the fusion term. Unless `patient`, stop once it cannot win."""
        state, unfused = self.begin(start, lambdas), replace(lambdas, fusion=0)
        for turn in range(_ROUNDS):
            objective = self.objective.at(unfused, state.mixture, state.moments)
            ascent, _ = solve(
                state, self.rows, objective, self.tolerance, _FIRST_ROUND * 2**turn, self.smallest
            )
            state = ascent.state
            score = self._score(state.mixture, state.moments, self.revise)
            if ascent.converged:
                break
            possible_gain = 2 * len(self.rows) * _HORIZON * (ascent.trace[-1] - ascent.trace[-2])
            if not patient and score.partition - possible_gain > self._to_beat(len(state.mixture)):
                break
        return self.record(start.origin, lambdas, state.mixture, state.moments, score)

    def fuse(self, state: State, lambdas: Lambdas, max_sweeps: int) -> State:
        """Ascend with the fusion term."""
        objective = self.objective.at(lambdas, state.mixture, state.moments)
        return solve(state, self.rows, objective, self.tolerance, max_sweeps, self.smallest)[0].state

    def settled(self, candidate: Candidate, lambdas: Lambdas) -> Mixture:
        """The fit to the same responsibilities at other lambdas."""
        mixture, moments = candidate.mixture, candidate.moments
        if lambdas.means != candidate.lambdas.means:
            # Means that differ together do not leave zero one by one.
            values = mixture.values.copy()
            values[:, 0] = moments.means
            mixture = replace(mixture, values=values)
        objective = self.objective.at(replace(lambdas, fusion=0), mixture, moments)
        return settle(mixture, moments, objective, 2 * self.tolerance, _RETUNE_STEPS)

    def retune(self, candidate: Candidate, lambdas: Lambdas, origin: str) -> Candidate:
        """Record `settled` as a candidate."""
        mixture = self.settled(candidate, lambdas)
        same_zeros = np.array_equal(mixture.values != 0, candidate.mixture.values != 0)
        if same_zeros and self.held_out is None and len(self.rows) > _MANY_ROWS:
            # The unpenalised refit is the same, and scoring it again would take a pass.
            return self.record(origin, lambdas, mixture, candidate.moments, candidate.score)
        return self.rescore(candidate, mixture, lambdas, origin)

    def rescore(self, candidate: Candidate, mixture: Mixture, lambdas: Lambdas, origin: str) -> Candidate:
        """The same subgroups with other parameters."""
        score = self._score(mixture, candidate.moments, revise=False)
        score = score._replace(partition=min(score.partition, candidate.score.partition))
        return self.record(origin, lambdas, mixture, candidate.moments, score)

    def record(
        self,
        origin: str,
        lambdas: Lambdas,
        mixture: Mixture,
        moments: Moments,
        score: Score | None = None,
        fused: State | None = None,
    ) -> Candidate:
        score = score or self._score(mixture, moments, self.revise)
        candidate = Candidate(origin, lambdas, mixture, moments, score, len(self.path), fused)
        k, p = mixture.means.shape
        self.path.append(
            {
                "origin": origin,
                **{f"lambda_{term}": getattr(lambdas, term) for term in TERMS},
                "groups": k,
                "edges": (np.count_nonzero(mixture.precisions) - k * p) // 2,
                "samples": len(self.rows),
                "criterion": score.criterion,
                "partition_criterion": score.partition,
            }
        )
        if k not in self.best_by_size or score.partition < self.best_by_size[k].score.partition:
            self.best_by_size[k] = candidate
        self.on_candidate()
        return candidate

    def _to_beat(self, k: int) -> float:
        if self.required is not None:
            return self.best_by_size[k].score.partition if k in self.best_by_size else np.inf
        return self.best.score.partition if self.best_by_size else np.inf

    def _score(self, mixture: Mixture, moments: Moments, revise: bool) -> Score:
        if self.held_out is not None:
            value = -2 * self.held_out.log_likelihood(mixture)
        elif self.criterion == "bic":
            value = bic(mixture, self.objective.floored(moments), self.rows)
        else:
            return extended_bic(mixture, moments, self.rows, self.objective, revise, self.gamma)
        return Score(value, value)
