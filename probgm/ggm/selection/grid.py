"""The search over a user's lambdas, in which the fusion term alone decides the number of subgroups."""

from dataclasses import dataclass, field, replace
from itertools import product

from probgm.ggm.em.solver import State
from probgm.ggm.lambdas import TERMS, Grid, Lambdas
from probgm.ggm.selection.candidates import Candidate, CandidateScorer, Start
from probgm.ggm.selection.starts import joined

_ORDER = ("fusion", "edges", "sharing", "means")
_SHARING_RATIOS = (0.0, 0.5, 1.0, 2.0)  # of the edges' lambda, where the grid leaves sharing open
_MAX_SWEEPS = 100
_MAX_ROUNDS = 3
_MAX_EXTENSIONS = 10


@dataclass(eq=False)
class GridSearch:
    """A coordinate search over a grid, which fits each start at each setting once."""

    scorer: CandidateScorer
    grid: Grid
    sharing: bool
    refit: bool
    adaptive: bool = False
    _begun: dict[tuple[int, Lambdas], State] = field(default_factory=dict)
    _fitted: dict[tuple[int, Lambdas], Candidate] = field(default_factory=dict)
    _refitted: dict[tuple[int, Lambdas, bytes], Candidate] = field(default_factory=dict)

    def run(self, starts: list[Start]) -> Candidate:
        """Search the grid from each start."""
        for start in starts:
            best = replace(self.grid.centre, adaptive=self.adaptive)
            if self.grid.full:
                settings = product(*(self._values(term, best) for term in TERMS))
                best = self._best(start, [Lambdas(a, b, c, d, self.adaptive) for a, b, c, d in settings])
            # The best l3 depends on the other lambdas, so the round is repeated until it changes nothing.
            for _ in range(_MAX_ROUNDS):
                before = best
                for term in _ORDER:
                    best = self._search_line(start, best, term)
                if best == before:
                    break
        if self.refit and self.scorer.best.lambdas.fusion:
            self._refit_winner()
        return self.scorer.best

    def _refit_winner(self) -> None:
        """The sparsity that suits the winning subgroups need not be the one at which they were found."""
        for term in _ORDER[1:]:
            best = self.scorer.best
            for value in self._values(term, best.lambdas):
                if value != getattr(best.lambdas, term):
                    self.scorer.fit(best.start("refit"), best.lambdas.with_term(term, value))

    def _values(self, term: str, at: Lambdas) -> list[float]:
        given = getattr(self.grid, term)
        if given is not None:
            return list(given)
        return sorted({ratio * at.edges * self.sharing for ratio in _SHARING_RATIOS})

    def _search_line(self, start: Start, at: Lambdas, term: str) -> Lambdas:
        values = sorted({*self._values(term, at), getattr(at, term)})
        for _ in range(_MAX_EXTENSIONS + 1):
            best = self._best(start, [at.with_term(term, value) for value in values])
            chosen = getattr(best, term)
            if not self.grid.extend or len(values) < 2 or chosen == 0 or values[0] < chosen < values[-1]:
                break
            inner = values[1] if chosen == values[0] else values[-2]
            # A tie is no reason to go on: past some value, a lambda changes nothing.
            nearer = self._fit(start, at.with_term(term, inner))
            if nearer.score.partition <= self._fit(start, best).score.partition:
                break
            values = sorted([*values, chosen * (chosen / inner if inner else 2)])
        return best

    def _best(self, start: Start, settings: list[Lambdas]) -> Lambdas:
        """Where several values of l3 give the best partition, the middle one holds it most safely."""
        criteria = [self._fit(start, lambdas).score.partition for lambdas in settings]
        best = [
            each for each, criterion in zip(settings, criteria, strict=True) if criterion == min(criteria)
        ]
        return best[(len(best) - 1) // 2]

    def _fit(self, start: Start, lambdas: Lambdas) -> Candidate:
        key = (id(start), lambdas)
        if key not in self._fitted:
            self._fitted[key] = self._fuse_and_refit(start, lambdas)
        return self._fitted[key]

    def _fuse_and_refit(self, start: Start, lambdas: Lambdas) -> Candidate:
        scorer = self.scorer
        if not lambdas.fusion:
            return scorer.fit(start, lambdas, patient=True)
        unfused = (id(start), replace(lambdas, fusion=0))
        if unfused not in self._begun:
            self._begun[unfused] = scorer.begin(start, lambdas)
        end = scorer.fuse(self._begun[unfused], start.shape, lambdas, _MAX_SWEEPS)
        if not self.refit:
            distinct = end.distinct(scorer.objective)
            return scorer.record(
                start.origin,
                lambdas,
                distinct.mixture,
                distinct.moments,
                scorer.under(start.shape).shape_in_common,
                fused=end,
            )
        return self._refit(start, end, lambdas)

    def _refit(self, start: Start, state: State, lambdas: Lambdas) -> Candidate:
        key = (id(start), replace(lambdas, fusion=0), state.groups.tobytes())
        if key in self._refitted:
            return self.scorer.keep(replace(self._refitted[key], lambdas=lambdas))
        self._refitted[key] = self.scorer.fit(
            joined(start.origin, state.mixture, state.moments, state.groups, start.shape),
            lambdas,
            patient=True,
        )
        return self._refitted[key]
