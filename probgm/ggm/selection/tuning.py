"""The choice of the sparsity and sharing lambdas from the data, for a fixed set of subgroups."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri, pdtrc

from probgm.ggm.em.state import Mixture
from probgm.ggm.lambdas import Thresholds
from probgm.ggm.selection.candidates import Candidate, CandidateScorer

_SHARE_STEP = 0.25
_RATIO = 1.12
_FINE_RATIO = 1.07
_CHANCE_DEGREE = 3.0  # the edges that noise would give each variable, in the densest fit
_TIE = 0.05  # of the criterion's noise: a smaller difference is none, and the more pooled fit is taken
_MOST_STEPS = 8
_CHANCE = 0.01  # that unrelated networks are taken for related ones
_UNRELATED_GAMMA = 0.25  # naming each edge's subgroup is then much of the penalty, and says nothing of it


def tune(scorer: CandidateScorer, candidate: Candidate, sharing: bool) -> Candidate:
    """Search the edges' threshold, the share of it that is pooled, and the means' threshold, in turn."""
    n, k = len(scorer.rows), len(candidate)
    if scorer.is_vast:  # among so many pairs the first threshold is too low, if anything
        return _best(_walk(scorer, candidate, "edges", _RATIO))
    others = []  # the fit without sharing
    if sharing and k > 1:
        # Among unrelated networks the criterion still rewards sharing, for the coincidences that it finds.
        unshared = Thresholds.of(candidate.lambdas, n, k)._replace(share=0.0).lambdas(n, k)
        apart = scorer.settled(candidate, unshared)
        if not (sharing := _overlap_beyond_chance(apart)):
            scorer = replace(scorer, gamma=_UNRELATED_GAMMA)
        others = [scorer.rescore(candidate, apart, unshared, "tune sharing")]
        candidate = candidate if sharing else others[0]
    best = _best(down := _walk(scorer, candidate, "edges", 1 / _RATIO, patience=3))
    leads = [best]
    if sharing and k > 1:
        denser = down[min(down.index(best) + 1, len(down) - 1)]
        other = _best([*others, *_other_shares(scorer, denser, best)])
        best = _best(leads := [best, other])
        leads = [each for each in leads if each.criterion < best.criterion + _criterion_noise(scorer) / 2]
    leads = [_best([each, *_pruning(scorer, each)]) for each in leads]
    level = _best(leads).criterion + _TIE * _criterion_noise(scorer)
    best = max((each for each in leads if each.criterion < level), key=lambda each: each.lambdas.sharing)
    if best.criterion > best.score.partition:  # other edges do better even at their whole penalty
        best = _best(_walk(scorer, best, "edges", _RATIO**2))
    if k == 1 and not best.mixture.means.any():
        return best
    higher = _walk(scorer, best, "means", _RATIO**2) if best.mixture.means.any() else [best]
    return _best(higher if _best(higher) is not best else _walk(scorer, best, "means", _RATIO**-2))


def _other_shares(scorer: CandidateScorer, denser: Candidate, best: Candidate) -> list[Candidate]:
    """At the best threshold, with more of it pooled and with less, each until one is clearly worse."""
    n, k, found = len(scorer.rows), len(best), list[Candidate]()
    now = Thresholds.of(best.lambdas, n, k)
    for step in (_SHARE_STEP, -_SHARE_STEP):
        share = now.share
        while 0 < (share := share + step) <= 1:
            found.append(scorer.retune(denser, now._replace(share=share).lambdas(n, k), "tune sharing"))
            if found[-1].criterion > _best([best, *found]).criterion + _criterion_noise(scorer):
                break
    return found


def _overlap_beyond_chance(mixture: Mixture) -> bool:
    """Whether pairs of subgroups have more edges in common than random networks of their sizes would."""
    edges = 1.0 * (mixture.precisions[:, *np.triu_indices(mixture.means.shape[1], 1)] != 0)
    sizes, pairs = edges.sum(axis=1), np.triu_indices(len(edges), 1)
    common, expected = (edges @ edges.T)[pairs].sum(), np.outer(sizes, sizes)[pairs].sum() / edges.shape[1]
    return bool(common > 0 and pdtrc(common - 1, expected) < _CHANCE)


def _pruning(scorer: CandidateScorer, best: Candidate) -> list[Candidate]:
    """Up the edges' threshold in small steps, from a fit that is much too dense.

    Edges that matter only together do not leave zero one by one, so the way up passes better fits than the
    way down did.
    """
    (n, p), k = scorer.rows.shape, len(best)
    now = Thresholds.of(best.lambdas, n, k)
    lowest = max(now.edges / _RATIO**4, -ndtri(min(_CHANCE_DEGREE / p, 1) / 2))
    if lowest < now.edges / _RATIO:
        lambdas = now._replace(edges=lowest).lambdas(n, k)
        best = replace(best, lambdas=lambdas, mixture=scorer.settled(best, lambdas))
    first = now._replace(edges=max(now.edges / _RATIO**1.5, min(lowest * _RATIO, now.edges)))
    return _walk(
        scorer, scorer.retune(best, first.lambdas(n, k), "tune edges"), "edges", _FINE_RATIO, least=5
    )


def _walk(
    scorer: CandidateScorer, first: Candidate, term: str, factor: float, least: int = 0, patience: int = 2
) -> list[Candidate]:
    """Along a logarithmic grid without ends, until `patience` steps bring nothing or one is clearly worse."""
    walked, n, k = [first], len(scorer.rows), len(first)
    best, misses, noise = first.criterion, 0, _criterion_noise(scorer)
    while len(walked) <= least or (misses < patience and len(walked) <= _MOST_STEPS):
        now = Thresholds.of(walked[-1].lambdas, n, k)
        moved = now._replace(**{term: getattr(now, term) * factor ** (1 + len(walked) // 5)})
        walked.append(scorer.retune(walked[-1], moved.lambdas(n, k), f"tune {term}"))
        excess = walked[-1].criterion - best
        misses = 0 if excess < -_TIE * noise else misses + 1 + patience * (excess > noise)
        best += min(excess, 0)
    return walked


def _criterion_noise(scorer: CandidateScorer) -> float:
    """About how much the criterion jumps as single edges come and go."""
    return 20 + scorer.rows.shape[1] / 2


def _best(candidates: list[Candidate]) -> Candidate:
    return min(candidates, key=lambda each: each.criterion)
