"""The default search: several starts, the fusion path, splits and merges, and lambdas from the data.

The penalised objective cannot compare partitions, since its global maximum is often one group. Every
ascent here is local, and the criterion decides between their ends.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtri

from probgm.ggm.em.solver import State
from probgm.ggm.em.state import diagonal
from probgm.ggm.lambdas import Thresholds
from probgm.ggm.selection.candidates import Candidate, CandidateScorer, Start
from probgm.ggm.selection.factors import strongest
from probgm.ggm.selection.separation import adjusted_rand, nested_share
from probgm.ggm.selection.starts import PROMISING, Starts, joined, merges, some_rows, splits
from probgm.ggm.selection.tuning import tune

_SEARCH_ROWS = 5000  # subgroups are first looked for in this many rows, or in 20 per variable
_GAIN = 2.0  # a move must lower the criterion by this much for the climb to go on
_ALWAYS_TRIED = 3
_MOST_SPLITS = 6
_HOPELESS = 4.0  # per sample: components this far behind are not worth fusing
_OVERLAPPING = 0.02  # the expected share of samples in the wrong subgroup
_REACH = 2.0  # per variable: what lambdas of its own can gain for a candidate
_CORRELATED = 3.0  # the mean variance inflation
_SAME = 0.95  # an adjusted Rand index
_SAME_START = 0.05  # squared standard errors between two starts' means, for each variable
_NESTED = 0.95
_NO_EDGES = 1e3  # a threshold that no z-score reaches
_WIDE = 150  # variables
_CLEAR = 0.5  # per sample: a start that gains this much has subgroups that hardly overlap
_MOST_OF_THE_GAIN = 0.8
_ROUNDS = 3
_FEW_CELLS = 15_000
_FUSION_SWEEPS = 4
_FUSION_RATIO = 1.15


@dataclass(eq=False)
class Search:
    """A greedy search over partitions at fixed thresholds, and then over the winner's lambdas."""

    scorer: CandidateScorer
    max_groups: int
    sharing: bool
    rng: np.random.Generator
    thresholds: Thresholds
    _tried: dict[Hashable, list[np.ndarray]] = field(default_factory=dict, init=False)
    _edgeless: bool = field(default=False, init=False)  # whether partitions are compared without edges

    def run(self, restarts: int, init: Start | None) -> Candidate:
        scorer = self.scorer
        tuned = [self._tune(self._unbiased_partition(restarts, init))]
        # The comparisons so far were at one threshold, so the simplest answer gets its own lambdas too.
        simplest = scorer.best_by_size[min(scorer.best_by_size)]
        if (
            scorer.required is None
            and len(simplest) < len(tuned[0])
            and not scorer.is_vast
            and self._within_reach(simplest)
        ):
            tuned.append(self._tune(simplest))
        return next(each for each in tuned if len(each) == len(scorer.best))

    def _unbiased_partition(self, restarts: int, init: Start | None) -> Candidate:
        """`_partition`, under the penalty that this one offers for the search."""
        scorer, objective = self.scorer, self.scorer.objective
        scorer.objective = replace(objective, penalty=objective.penalty.for_search())
        try:
            return self._partition(restarts, init)
        finally:
            scorer.objective = objective

    def _tune(self, candidate: Candidate) -> Candidate:
        scorer, thresholds = self.scorer, self.thresholds._replace(share=0.0)
        (n, p), k, penalty = scorer.rows.shape, len(candidate), scorer.objective.penalty
        if self._edgeless:  # one threshold, which chance passes about once
            thresholds = thresholds._replace(edges=-ndtri(1 / p**2))
            return scorer.retune(candidate, thresholds.lambdas(n, k), "tune edges")
        if candidate.common:
            candidate = scorer.retune(candidate, thresholds.lambdas(n, k), "tune edges")
        elif penalty.for_search() is not penalty:
            candidate = scorer.retune(candidate, candidate.lambdas, "tune edges")
        return tune(scorer, candidate, self.sharing and not candidate.common)

    def _within_reach(self, candidate: Candidate) -> bool:
        p = self.scorer.rows.shape[1]
        return candidate.score.partition < self.scorer.best.score.partition + _REACH * p

    def _partition(self, restarts: int, init: Start | None) -> Candidate:
        """The best subgroups, all compared at the same thresholds."""
        scorer = self.scorer
        (n, p), in_memory = scorer.rows.shape, scorer.rows.in_memory
        most = max(_SEARCH_ROWS, 20 * p)
        if n > 2 * most and not scorer.rows.all_known:
            sample = in_memory.take(some_rows(np.arange(len(in_memory)), in_memory, most, self.rng))
            found = replace(self, scorer=scorer.on_sample(sample))._partition(restarts, init)
            moments = scorer.under(found.shape).expect(found.mixture)[0]
            self._fit(Start("all rows", moments, found.mixture, found.shape, common=found.common))
            return self._climb(None)

        starts = Starts(in_memory, scorer.rows.independent(), self.rng)
        first = scorer.shaped(starts.known())
        if scorer.is_vast and not scorer.rows.all_known and scorer.n_factors(first):
            return self._by_factors(first, init)
        simplest = self._rewired(self._fit(first, patient=True))
        if scorer.rows.all_known or self.max_groups == len(simplest):
            return self._refactor(simplest)
        warp = simplest.shape.margins.warp
        far = not simplest.shape.component.is_conjugate or (warp is not None and len(warp.columns) > p / 2)
        if far or not scorer.rows.complete:
            starts = self._starts(simplest)
        if init is not None:
            self._fit(init)
        for _ in range(restarts):
            self._fresh_starts(starts, simplest)
        self._climb(starts)
        # Parts that are learned bring local optima of their own. Starts are drawn again on the winner's
        # scale, until a round ends where the last one did.
        for _ in range(_ROUNDS * (n * p < _FEW_CELLS)):
            parent = scorer.best
            if len(parent) == len(simplest) or (parent.shape.is_plain and not parent.mixture.n_factors):
                break
            self._fresh_starts(starts := self._starts(parent), None)
            self._climb(starts)
            if not self._has_moved(parent):
                break
        if scorer.required is None and len(scorer.best) > len(simplest):
            # The simplest answer is the one to beat, so it gets the same chances as the winner.
            winner, rival = scorer.best, scorer.best_by_size[min(scorer.best_by_size)]
            if self._within_reach(rival):
                self._refactor(rival)
            if scorer.best is not winner:
                self._climb(starts)
        return scorer.best

    def _by_factors(self, first: Start, init: Start | None) -> Candidate:
        """Among thousands of correlated variables, the best of a few mixtures of factor analysers.

        A network takes so long to settle there that only the winner gets one.
        """
        self._edgeless, self.thresholds = True, self.thresholds._replace(edges=_NO_EDGES)
        simplest = self._fit(first, patient=True)
        if init is not None:
            self._fit(init._replace(common=True))
        if self.max_groups > len(simplest):
            self._fresh_starts(self._starts(simplest), simplest)
        return self.scorer.best

    @property
    def _is_wide(self) -> bool:
        """Whether a fit costs so much that only promising starts are tried."""
        return self.scorer.rows.shape[1] > _WIDE

    def _starts(self, like: Candidate) -> Starts:
        return Starts(self.scorer.under(like.shape).in_memory, like.mixture, self.rng)

    def _rewired(self, candidate: Candidate) -> Candidate:
        """Among strongly correlated variables, networks found afresh for a partition can be much better."""
        mixture = candidate.mixture
        if (
            not self._is_wide
            and (diagonal(mixture.marginal_precisions) * diagonal(mixture.marginal_covariances)).mean()
            > _CORRELATED
        ):
            for count in sorted({self.scorer.factor_range.least, mixture.n_factors}):
                if count == mixture.n_factors or len(self.scorer.rows) > 2 * mixture.means.shape[1]:
                    start = Start(
                        "new networks",
                        candidate.moments,
                        None,
                        candidate.shape,
                        count,
                        inherits=True,
                        common=candidate.common,
                    )
                    moved = self._fit(start, rival=candidate)
                    if moved.score.partition < candidate.score.partition - _GAIN:
                        candidate = moved
        return candidate

    def _refactor(self, candidate: Candidate) -> Candidate:
        """Add or drop hidden factors for as long as that improves a candidate."""
        for step in () if self.scorer.is_vast else (-1, 1):
            first = candidate
            while (start := self._refactored(candidate, step)) is not None:
                moved = self._fit(start, rival=candidate)
                if moved.score.partition > candidate.score.partition - _GAIN:
                    break
                candidate = moved
            if candidate is not first:
                break
        return candidate

    def _refactored(self, parent: Candidate, step: int) -> Start | None:
        """A new factor starts without edges, which would already have taken its place."""
        allowed, count = self.scorer.factor_range, parent.mixture.n_factors + step
        if step < 0 and count >= allowed.least:
            return Start(
                "drop factor",
                parent.moments,
                strongest(parent.mixture, count),
                parent.shape,
                inherits=True,
                common=parent.common,
            )
        if step > 0 and allowed.has_room(parent.mixture, self.scorer.objective.floored(parent.moments)):
            return Start(
                "add factor", parent.moments, None, parent.shape, count, inherits=True, common=parent.common
            )
        return None

    def _fit(self, start: Start, patient: bool = False, rival: Candidate | None = None) -> Candidate:
        lambdas = self.thresholds.lambdas(len(self.scorer.rows), len(start.moments))
        return self.scorer.fit(start, lambdas, patient, rival)

    def _fresh_starts(self, starts: Starts, simplest: Candidate | None) -> None:
        scorer = self.scorer
        sizes = range(scorer.required or max(2, scorer.rows.n_classes), self.max_groups + 1)
        found: list[tuple[Start, float]] = []
        for k in sizes:
            found.append(starts.common_network(k))
            if len(found) > 2 and found[-3][1] < min(found[-2][1], found[-1][1]):
                break
        start, score = min(found, key=lambda pair: pair[1])
        if simplest and score < -_CLEAR * len(
            scorer.rows
        ):  # the last few only patch unequal networks, and each costs a merge
            start = next(each for each, own in found if own < _MOST_OF_THE_GAIN * score)
        if score < 0 or scorer.required or not self._is_wide:
            self._fit(start)
        if simplest is None and scorer.best.mixture.n_factors:
            return
        if simplest and scorer.best.mixture.n_factors and simplest.mixture.n_factors:
            # To one group, subgroups that differ a little in many means look like factors.
            simplest = self._refactor(simplest)
            if simplest.mixture.n_factors:
                for start in self._starts(simplest).along_factors(simplest, sizes)[
                    : 1 if self._is_wide else _ALWAYS_TRIED
                ]:
                    self._fit(start)
                return
        if scorer.required is not None:
            self._fit(starts.kmeans(scorer.required))
            return
        if self._is_wide:
            return
        crowded = starts.kmeans(min(self.max_groups, len(scorer.best) + 2))
        if not scorer.rows.n_classes:
            self._fusion_path(crowded)
        else:
            self._fit(crowded)

    def _fusion_path(self, start: Start) -> None:
        """Raise l3 from where it first reaches a pair of components, and refit each partition on the way."""
        scorer = self.scorer
        unfused = self._fit(start)
        if unfused.score.partition > scorer.best.score.partition + _HOPELESS * len(scorer.rows):
            return
        if 1 < len(scorer.best) < len(unfused) and nested_share(unfused.labels, scorer.best.labels) > _NESTED:
            return  # fusion would only put the best fit's subgroups together again
        state = State.at(unfused.mixture, scorer.under(unfused.shape))
        lambdas = self.thresholds.lambdas(len(scorer.rows), len(state.mixture))
        strength = 0.0
        while state.n_groups > max(len(scorer.best), 2):  # merges reach fewer
            distances = scorer.objective.distances(state.mixture)
            nearest = distances[state.groups[:, None] != state.groups].min()
            strength = max(strength * _FUSION_RATIO, _least_fusing(scorer, nearest))
            before = state.n_groups
            state = scorer.fuse(state, unfused.shape, replace(lambdas, fusion=strength), _FUSION_SWEEPS)
            if 1 < state.n_groups < before:
                fused = joined("fusion path", state.mixture, state.moments, state.groups, unfused.shape)
                unfused_lambdas = self.thresholds.lambdas(len(scorer.rows), state.n_groups)
                scorer.fit(fused, replace(unfused_lambdas, fusion=strength))

    def _climb(self, starts: Starts | None) -> Candidate:
        """Take the first move that improves the best fit, until none does."""
        scorer = self.scorer
        while True:
            parent = scorer.best
            for start in self._moves(parent, starts):
                if self._is_new(start):
                    self._fit(start)
                    if self._has_moved(parent):
                        break
            else:
                if starts is None:
                    return scorer.best
                self._rewired(self._refactor(scorer.best))
                if not self._has_moved(parent):
                    return scorer.best

    def _is_new(self, start: Start) -> bool:
        """Whether no move so far began with about these subgroups in the same model. It is then noted."""
        moments = start.moments.take(np.argsort(start.moments.counts))
        sums = moments.means * np.sqrt(moments.counts)[:, None]
        variance, factors = (
            moments.weights @ diagonal(moments.covariances),
            start.like and start.like.n_factors,
        )
        tried = self._tried.setdefault((start.origin, len(moments), start.common, factors), [])
        if any(((sums - other) ** 2 / variance).sum(axis=0).mean() < _SAME_START for other in tried):
            return False
        tried.append(sums)
        return True

    def _has_moved(self, parent: Candidate) -> bool:
        """Whether the best fit is another partition, or so much better that its moves may end otherwise."""
        best = self.scorer.best
        gain = parent.score.partition - best.score.partition
        if len(best) != len(parent) or gain > _REACH * self.scorer.rows.shape[1] + _GAIN:
            return True
        refactored = best.mixture.n_factors != parent.mixture.n_factors and not self._is_wide
        return gain > _GAIN and (
            refactored or best.common != parent.common or adjusted_rand(best.labels, parent.labels) < _SAME
        )

    def _moves(self, parent: Candidate, starts: Starts | None) -> Iterator[Start]:
        """Without `starts` a sample has been searched already, and only clear splits are worth a pass."""
        scorer = self.scorer
        if starts is None:
            yield from (start for z_score, start in self._splits(parent) if z_score > 2 * PROMISING)
            return
        if scorer.required is None and len(parent) > (2 if parent.shape.is_plain else 1):
            yield from merges(parent, scorer.rows.n_classes)
        if parent.shape.margins is not starts.margins:
            starts = self._starts(parent)
        if len(parent) > 1:
            if parent.common:
                yield parent.start("own networks")._replace(common=False)
            yield starts.regroup(parent.mixture)._replace(common=parent.common)
        for rank, (z_score, start) in enumerate(self._splits(parent)):
            if z_score > 2 * PROMISING if self._is_wide else z_score > PROMISING or rank < _ALWAYS_TRIED:
                yield start
        # Subgroups that overlap have many local optima. Cutting the best coarser fit afresh reaches others.
        coarser = scorer.best_by_size.get(len(parent) - 1)
        if coarser is not None and self._misclassification(parent) > _OVERLAPPING:
            yield from (start for _, start in self._splits(coarser)[:_ALWAYS_TRIED])
            yield starts.common_network(len(parent))[0]

    def _splits(self, parent: Candidate) -> list[tuple[float, Start]]:
        if len(parent) >= self.max_groups:
            return []
        scorer = self.scorer
        return splits(
            parent, scorer.under(parent.shape).in_memory, self.rng, scorer.objective.fuse_precisions
        )[:_MOST_SPLITS]

    def _misclassification(self, candidate: Candidate) -> float:
        """The expected share of samples in the wrong subgroup."""
        return float(
            1
            - self.scorer.under(candidate.shape)
            .in_memory.responsibilities(candidate.mixture)
            .max(axis=0)
            .mean()
        )


def _least_fusing(scorer: CandidateScorer, distance: float) -> float:
    """The least l3 whose slope at this distance is about that of the likelihood."""
    ladder = max(distance, 1e-12) * np.geomspace(0.02, 2, 60)
    slope = scorer.objective.penalty.slope
    return next(
        (float(l3) for l3 in ladder if slope(np.array([distance]), l3)[0] > 0.03 * distance), ladder[-1]
    )
