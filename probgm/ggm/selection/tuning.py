"""The choice of the sparsity and sharing lambdas from the data, for a fixed set of subgroups."""

from dataclasses import replace

import numpy as np
from scipy.special import pdtrc

from probgm.ggm.em.state import Mixture
from probgm.ggm.lambdas import Thresholds
from probgm.ggm.selection.candidates import Candidate, CandidateScorer

_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
_RATIO = 1.12
_MOST_STEPS = 8
_CHANCE = 0.01  # that unrelated networks are taken for related ones
_UNRELATED_GAMMA = 0.25  # naming each edge's subgroup is then much of the penalty, and says nothing of it


def tune(scorer: CandidateScorer, candidate: Candidate, sharing: bool) -> Candidate:
    """Search the edges' threshold, the share of it that is pooled, and the means' threshold, in turn."""
    n, k = len(scorer.rows), len(candidate)
    if scorer.is_vast:  # among so many pairs the first threshold is too low, if anything
        return _best(_walk(scorer, candidate, "edges", _RATIO))
    if sharing and k > 1:
        # Among unrelated networks the criterion still rewards sharing, for the coincidences that it finds.
        unshared = Thresholds.of(candidate.lambdas, n, k)._replace(share=0.0).lambdas(n, k)
        apart = scorer.settled(candidate, unshared)
        if not _overlap_beyond_chance(apart):
            scorer, sharing = replace(scorer, gamma=_UNRELATED_GAMMA), False
            candidate = scorer.rescore(candidate, apart, unshared, "tune sharing")
    best, denser = _down_and_up(scorer, candidate)
    if sharing and k > 1:
        now = Thresholds.of(best.lambdas, n, k)
        others = [now._replace(share=share).lambdas(n, k) for share in _SHARES if share != now.share]
        shared = _best([scorer.retune(denser, lambdas, "tune sharing") for lambdas in others])
        if shared.criterion < best.criterion + _criterion_noise(scorer) / 2:
            best = _best([best, _down_and_up(scorer, shared)[0]])
    if k == 1 and not best.mixture.means.any():
        return best
    lower = _walk(scorer, best, "means", _RATIO**-2)
    return _best(lower + (_walk(scorer, best, "means", _RATIO**2) if best.mixture.means.any() else []))


def _overlap_beyond_chance(mixture: Mixture) -> bool:
    """Whether pairs of subgroups have more edges in common than random networks of their sizes would."""
    edges = 1.0 * (mixture.precisions[:, *np.triu_indices(mixture.means.shape[1], 1)] != 0)
    sizes, pairs = edges.sum(axis=1), np.triu_indices(len(edges), 1)
    common, expected = (edges @ edges.T)[pairs].sum(), np.outer(sizes, sizes)[pairs].sum() / edges.shape[1]
    return bool(common > 0 and pdtrc(common - 1, expected) < _CHANCE)


def _down_and_up(scorer: CandidateScorer, first: Candidate) -> tuple[Candidate, Candidate]:
    """The best candidate along the edges' threshold, and one that is a little denser.

    Edges that matter only together do not leave zero one by one, so the way up, which prunes a denser
    fit, often passes better fits than the way down did.
    """
    down = _walk(scorer, first, "edges", 1 / _RATIO)
    denser = down[min(down.index(_best(down)) + 1, len(down) - 1)]
    return _best([*down, *_walk(scorer, denser, "edges", _RATIO, least=2)]), denser


def _walk(
    scorer: CandidateScorer, first: Candidate, term: str, factor: float, least: int = 0
) -> list[Candidate]:
    """Along a logarithmic grid without ends, until two steps bring nothing or one is clearly worse."""
    walked, n, k = [first], len(scorer.rows), len(first)
    best, misses, noise = first.criterion, 0, _criterion_noise(scorer)
    while len(walked) <= least or (misses < 2 and len(walked) <= _MOST_STEPS):
        now = Thresholds.of(walked[-1].lambdas, n, k)
        moved = now._replace(**{term: getattr(now, term) * factor ** (1 + len(walked) // 5)})
        walked.append(scorer.retune(walked[-1], moved.lambdas(n, k), f"tune {term}"))
        excess = walked[-1].criterion - best
        misses = 0 if excess < -noise / 20 else misses + 1 + (excess > noise)
        best += min(excess, 0)
    return walked


def _criterion_noise(scorer: CandidateScorer) -> float:
    """About how much the criterion jumps as single edges come and go."""
    return 20 + scorer.rows.shape[1] / 2


def _best(candidates: list[Candidate]) -> Candidate:
    return min(candidates, key=lambda each: each.criterion)
