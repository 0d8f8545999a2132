"""The choice of the sparsity and sharing lambdas from the data, for a fixed set of subgroups."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from probgm.ggm.candidates import Candidate, Judge
from probgm.ggm.lambdas import Lambdas

_SHARES = (0.0, 0.5, 0.75, 1.0)
_RATIO = 1.12
_MOST_STEPS = 12


class Thresholds(NamedTuple):
    """Adaptive lambdas as z-scores, which mean the same at any sample size."""

    means: float
    edges: float
    share: float  # the part of the edges' threshold that is laid on an edge's size across subgroups

    @classmethod
    def universal(cls, p: int, sharing: bool) -> "Thresholds":
        """About the largest z-score that noise reaches among p values."""
        z = np.sqrt(2 * np.log(max(p, 8)))
        return cls(z, z, 0.5 * sharing)

    @classmethod
    def of(cls, lambdas: Lambdas, n: int, k: int) -> "Thresholds":
        total = lambdas.edges + lambdas.sharing
        share = round(lambdas.sharing / total, 6)
        return cls(lambdas.means * np.sqrt(n), total * np.sqrt(2 * n) / _widening(share, k), share)

    def lambdas(self, n: int, k: int) -> Lambdas:
        share = self.share if k > 1 else 0.0
        total = self.edges * _widening(share, k) / np.sqrt(2 * n)
        return Lambdas(self.means / np.sqrt(n), total * (1 - share), 0.0, total * share, adaptive=True)


def _widening(share: float, k: int) -> float:
    """Noise is larger in the norm of k z-scores than in one, so a shared threshold must be higher."""
    return float(1 + 0.4 * share**1.5 * (np.sqrt(k) - 1))


def tune(judge: Judge, candidate: Candidate, sharing: bool) -> Candidate:
    """Search the edges' threshold, the share of it that is pooled, and the means' threshold, in turn."""
    n, k = len(judge.rows), len(candidate)

    def thresholds(of: Candidate) -> Thresholds:
        return Thresholds.of(of.lambdas, n, k)

    def scaled(term: str) -> Callable[[Candidate, float], Candidate]:
        def move(last: Candidate, factor: float) -> Candidate:
            now = thresholds(last)
            moved = now._replace(**{term: getattr(now, term) * factor})
            return judge.retune(last, moved.lambdas(n, k), f"tune {term}")

        return move

    best = _line_search(candidate, scaled("edges"), _RATIO)
    if sharing and k > 1:
        before, now = best, thresholds(best)
        for share in _SHARES:
            if share != now.share:
                other = judge.retune(before, now._replace(share=share).lambdas(n, k), "tune sharing")
                best = min(best, other, key=lambda each: each.criterion)
        if best is not before:
            best = _line_search(best, scaled("edges"), _RATIO)
    return _line_search(best, scaled("means"), _RATIO**2)


def _line_search(best: Candidate, move: Callable[[Candidate, float], Candidate], ratio: float) -> Candidate:
    """Walk down a logarithmic grid, or else up it, until two steps in a row bring nothing.

    The grid has no ends: the stride grows while the criterion keeps falling.
    """
    first = best
    for factor in (1 / ratio, ratio):
        last, misses, hits = first, 0, 0
        for _ in range(_MOST_STEPS):
            last = move(last, factor ** (1 + hits // 2))
            if last.criterion < best.criterion - 0.01:
                best, misses, hits = last, 0, hits + 1
            else:
                misses, hits = misses + 1, 0
            if misses == 2:
                break
        if best.step > first.step + 1 and factor < 1:
            break
    return best
