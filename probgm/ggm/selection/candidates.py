"""Candidates: fits at one setting from one start, each scored by the criterion and kept in a path."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from probgm.ggm.em.objective import Objective
from probgm.ggm.em.rows import Rows, Shape
from probgm.ggm.em.shape import ShapeLearner
from probgm.ggm.em.solver import State, initial, settle, solve, with_common_network
from probgm.ggm.em.state import Mixture, Moments
from probgm.ggm.lambdas import TERMS, Lambdas, Thresholds
from probgm.ggm.selection import factors
from probgm.ggm.selection.criteria import GAMMA, Score, bic, description_length
from probgm.ggm.selection.separation import patch_penalty

SMALLEST_SUBGROUP = 5

_FIRST_ROUND = 4  # sweeps before a candidate is first scored
_RETUNE_STEPS = 15
_MANY_ROWS = 10_000  # among fewer, shrinkage can change which values the criterion finds equal
_ROUNDS = 5  # each twice as long as the last
_RESHAPES = 8
_VAST = 1000  # variables
_CACHED_SHAPES = 2
_LABELS_KEPT = 2000
_HORIZON = 15  # a candidate is given up when this many more sweeps like its last could not make it the best


class Start(NamedTuple):
    """The moments of a partition, from which EM begins."""

    origin: str
    moments: Moments
    like: Mixture | None = None  # whose networks and loadings to begin from
    shape: Shape | None = None  # under which the moments were taken, if not that of the scorer's rows
    factors: int | None = None  # how many hidden ones, without `like`. By default the moments say
    inherits: bool = False  # whether it only refines a fit, whose shape it keeps if that is plain
    common: bool | None = False  # whether to hold the networks equal. None does so if it has hidden factors


@dataclass(frozen=True, eq=False)
class Candidate:
    """A local maximum at one setting of the lambdas, with its score."""

    origin: str
    lambdas: Lambdas  # as the path shows them: a refit keeps the l3 that fused its subgroups
    mixture: Mixture
    moments: Moments
    score: Score
    step: int  # its row in the path
    shape: Shape
    gamma: float
    overlap: float  # the part of its score that is the entropy of patches
    labels: np.ndarray  # of evenly spaced rows in memory
    common: bool = False  # whether its networks were held equal
    fused: State | None = None  # all the components, where the fusion term stays in the objective

    def __len__(self) -> int:
        return len(self.mixture)

    @property
    def criterion(self) -> float:
        return self.score.criterion(self.gamma)

    def start(self, origin: str) -> Start:
        return Start(origin, self.moments, self.mixture, self.shape, common=self.common)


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
    subsample: CandidateScorer | None = None  # the scorer of the rows on which the search began
    learner: ShapeLearner = field(default_factory=ShapeLearner)
    factor_range: factors.FactorRange = field(default_factory=factors.FactorRange)
    outcomes: list[tuple[Score, np.ndarray]] = field(default_factory=list)  # each row's score and labels
    _shaped: list[Rows] = field(default_factory=list)

    @property
    def best(self) -> Candidate:
        if self.required is not None:
            return self.best_by_size[min(self.best_by_size, key=lambda k: abs(k - (self.required or 0)))]
        return min(self.best_by_size.values(), key=lambda candidate: candidate.score.partition)

    @property
    def tolerance(self) -> float:
        """A gain too small to change a comparison: a fifth of a nat, more for large data."""
        n, p = self.rows.shape
        return max(0.2, p / 10 if self.is_vast else (p - 20) / 40, n / 1e5) / n

    @property
    def is_vast(self) -> bool:
        """Whether there are so many variables for the samples that the search must be brief."""
        n, p = self.rows.shape
        return p > max(_VAST, 4 * n)

    def on(self, rows: Rows) -> CandidateScorer:
        """A scorer that fits other rows, and records its candidates in the same path."""
        return replace(self, rows=rows, best_by_size={}, _shaped=[])

    def under(self, shape: Shape | None) -> Rows:
        """The rows under a shape. The last few are kept, as transforming them takes a pass."""
        if shape is None:
            return self.rows
        rows = next((each for each in (self.rows, *self._shaped) if each.under(shape) is each), None)
        if rows is None:
            rows = self.rows.under(shape)
            self._shaped = [rows, *self._shaped][:_CACHED_SHAPES]
        return rows

    def on_sample(self, rows: Rows) -> CandidateScorer:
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
        count = self.n_factors(start)
        mixture = initial(moments, self.objective, start.like, count, lambdas.adaptive)
        if start.common:
            mixture = with_common_network(mixture)
        objective = self.objective_at(lambdas, mixture, moments, start.common)
        return State.at(settle(mixture, moments, objective, 50 * self.tolerance), self.under(start.shape))

    def n_factors(self, start: Start) -> int:
        if start.like is not None:
            return start.like.n_factors
        if start.factors is not None:
            return start.factors
        return self.factor_range.to_start(self.objective.floored(start.moments.with_total(len(self.rows))))

    def objective_at(
        self, lambdas: Lambdas, mixture: Mixture, moments: Moments, common: bool | None
    ) -> Objective:
        """Without fusion. A common network has the threshold that one group's would have."""
        if not common:
            return self.objective.at(replace(lambdas, fusion=0), mixture, moments)
        edges = Thresholds.of(lambdas, 1, len(mixture)).lambdas(1, 1).edges / np.sqrt(moments.weights).sum()
        lambdas = replace(lambdas, edges=edges, fusion=0, sharing=0)
        return replace(self.objective, common_network=True).at(lambdas, mixture, moments)

    def shaped(self, start: Start) -> Start:
        """The start under a shape learned without edges. On skewed data they would be dense, and stay."""
        moments, rows = start.moments.with_total(len(self.rows)), self.under(start.shape)
        for _ in range(_RESHAPES // 2):
            mixture = initial(
                moments, self.objective, None, self.factor_range.to_start(self.objective.floored(moments))
            )
            found = self.learner.improve(rows, mixture, self.objective.prior)
            if found is None:
                break
            rows = self.under(found.shape)
            moments = rows.expect(found.mixture)[0]
        return Start(start.origin, moments, None, rows.shape_in_common)

    def fit(
        self, start: Start, lambdas: Lambdas, patient: bool = False, rival: Candidate | None = None
    ) -> Candidate:
        """Ascend from a start, unfused. Unless `patient`, stop once it cannot beat the best, or `rival`."""
        if start.common is None:
            count = self.n_factors(start)
            start = start._replace(
                factors=count, common=count > 0 and lambdas.adaptive and not self.rows.all_known
            )
        start = start._replace(common=start.common and len(start.moments) > 1)
        state = self.begin(start, lambdas)
        rows, turn = self.under(start.shape), 0
        reshapes = 0 if self.is_vast or (start.inherits and rows.shape_in_common.is_plain) else _RESHAPES
        while turn < (1 if self.is_vast else _ROUNDS):
            objective = self.objective_at(lambdas, state.mixture, state.moments, start.common)
            ascent, _ = solve(state, rows, objective, self.tolerance, _FIRST_ROUND * 2**turn, self.smallest)
            state, rows, gain = self.reshape(ascent.state, rows, reshapes > 0, bool(start.common))
            gain *= gain > 4 * len(rows) * self.tolerance
            reshapes -= 1 if gain else reshapes * ascent.converged
            score = self._score(state.mixture, state.moments, rows, self.revise)
            if ascent.converged and not gain:
                break
            rise = (
                2 * len(rows) * _HORIZON * (ascent.trace[-1] - ascent.trace[-2])
                if len(ascent.trace) > 1
                else 0
            )
            to_beat = rival.score.partition if rival else self._to_beat(len(state.mixture))
            if not patient and score.partition - rise - 3 * gain > to_beat:
                break
            turn += not gain or reshapes < _RESHAPES // 2
        return self.record(
            start.origin,
            lambdas,
            state.mixture,
            state.moments,
            rows.shape_in_common,
            score,
            bool(start.common),
        )

    def reshape(self, state: State, rows: Rows, learn: bool, common: bool) -> tuple[State, Rows, float]:
        """Drop spent factors and, with `learn`, improve the shape. Also gives about how much that gains."""
        mixture = self.factor_range.pruned(state.mixture, len(rows))
        gain = factors.complexity(state.mixture.n_factors - mixture.n_factors, 1, *rows.shape[::-1])
        if learn and (found := self.learner.improve(rows, mixture, self.objective.prior)):
            rows, mixture, gain = self.under(found.shape), found.mixture, gain + found.gain
            mixture = with_common_network(mixture) if common else mixture
        return State.at(mixture, rows, state.groups) if gain else state, rows, gain

    def fuse(self, state: State, shape: Shape | None, lambdas: Lambdas, max_sweeps: int) -> State:
        """Ascend with the fusion term. It compares whole means, so the factors hold no part of them."""
        state = replace(state, mixture=state.mixture.absorbed)
        objective = self.objective.at(lambdas, state.mixture, state.moments)
        return solve(state, self.under(shape), objective, self.tolerance, max_sweeps, self.smallest)[0].state

    def settled(self, candidate: Candidate, lambdas: Lambdas) -> Mixture:
        """The fit to the same responsibilities at other lambdas."""
        mixture, moments = candidate.mixture, candidate.moments
        if lambdas.means != candidate.lambdas.means:
            # Means that differ together do not leave zero one by one.
            values = mixture.values.copy()
            values[:, 0] = moments.means - (mixture.locations - mixture.means)
            mixture = replace(mixture, values=values)
        objective = self.objective_at(lambdas, mixture, moments, candidate.common)
        return settle(mixture, moments, objective, self.tolerance * (2 + mixture.n_factors), _RETUNE_STEPS)

    def retune(self, candidate: Candidate, lambdas: Lambdas, origin: str) -> Candidate:
        """Record `settled` as a candidate."""
        mixture = self.settled(candidate, lambdas)
        same_zeros = np.array_equal(mixture.values != 0, candidate.mixture.values != 0)
        if same_zeros and self.held_out is None and len(self.rows) > _MANY_ROWS:
            # The unpenalised refit is the same, and scoring it again would take a pass.
            return self.keep(replace(candidate, origin=origin, lambdas=lambdas, mixture=mixture))
        return self.rescore(candidate, mixture, lambdas, origin)

    def rescore(self, candidate: Candidate, mixture: Mixture, lambdas: Lambdas, origin: str) -> Candidate:
        """The same subgroups with other parameters."""
        score = self._score(mixture, candidate.moments, self.under(candidate.shape), False).plus(
            candidate.overlap
        )
        score = score._replace(partition=min(score.partition, candidate.score.partition))
        return self.keep(replace(candidate, origin=origin, lambdas=lambdas, mixture=mixture, score=score))

    def record(
        self,
        origin: str,
        lambdas: Lambdas,
        mixture: Mixture,
        moments: Moments,
        shape: Shape,
        score: Score | None = None,
        common: bool = False,
        fused: State | None = None,
    ) -> Candidate:
        """Score a new partition, and `keep` it."""
        rows, overlap = self.under(shape), 0.0
        score = score or self._score(mixture, moments, rows, self.revise)
        shares = np.ones((1, len(rows.values)))
        if len(mixture) > 1 and not rows.all_known:
            shares = rows.in_memory.responsibilities(mixture)
            if self.criterion == "mdl" and self.required is None:
                log_n = np.log(len(rows))
                shared = score.edge_pattern + score.edge_values + rows.shape[1] * log_n
                own = (score.complexity - common * shared) / len(mixture) + mixture.n_factors * log_n
                overlap = patch_penalty(mixture, shares, rows, own)
        labels = shares[:, :: shares.shape[1] // _LABELS_KEPT + 1].argmax(axis=0).astype(np.int8)
        return self.keep(
            Candidate(
                origin,
                lambdas,
                mixture,
                moments,
                score.plus(overlap),
                0,
                shape,
                0,
                overlap,
                labels,
                common,
                fused,
            )
        )

    def keep(self, candidate: Candidate) -> Candidate:
        """Add a candidate to the path."""
        candidate = replace(candidate, step=len(self.path), gamma=self.gamma)
        mixture, score, (component, margins) = candidate.mixture, candidate.score, candidate.shape
        k, p = mixture.means.shape
        self.outcomes.append((score, candidate.labels))
        self.path.append(
            {
                "origin": candidate.origin,
                **{f"lambda_{term}": getattr(candidate.lambdas, term) for term in TERMS},
                "groups": k,
                "edges": (np.count_nonzero(mixture.precisions) - k * p) // 2,
                "hidden_factors": mixture.n_factors,
                "transformed": 0 if margins.warp is None else len(margins.warp.columns),
                "df": float(getattr(component, "df", np.inf)),
                "samples": len(self.rows),
                "criterion": candidate.criterion,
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

    def _score(self, mixture: Mixture, moments: Moments, rows: Rows, revise: bool) -> Score:
        (n, p), shape = rows.shape, rows.shape_in_common
        if self.held_out is not None:
            value = -2 * self.held_out.under(shape).log_likelihood(mixture)
            return Score(value, value)
        if self.criterion == "mdl":
            score = description_length(mixture, moments, rows, self.objective, revise, self.tolerance)
        else:
            value = bic(mixture, self.objective.floored(moments), rows, GAMMA * (self.criterion == "ebic"))
            score = Score(value, value)
        return score.plus(
            self.learner.complexity(shape, n) + factors.complexity(mixture.n_factors, len(mixture), p, n)
        )
