"""C of z ~ N(0, C): its posterior mode given q(W) and q(tau), with q(Z) at its optimum.

Any change of basis can be traded for a change of C, and ARD would use that freedom to make every factor
private. So the sweeps fix the basis under C = I, and C is fitted in that basis, if the
factors show any correlation beyond chance. Estimating what is zero would only add noise to predictions.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from probgm.gfa.cavi.compression import is_plain
from probgm.gfa.cavi.estimate import Estimate, as_correlation, symmetric_root, with_terms
from probgm.gfa.cavi.factors import Factors, ViewMoments
from probgm.gfa.cavi.loadings import Loadings
from probgm.gfa.cavi.problem import Problem
from probgm.gfa.cavi.statistics import Statistics, statistics_of
from probgm.gfa.cavi.sweep import State
from probgm.inference.lbfgs import maximise

CHANCE = 0.01  # the level of each test for a link between factors

_PASSES = 30
_STEPS = 100
_FINEST = 0.01  # nats


class Correlated(NamedTuple):
    correlation: np.ndarray | None  # None for I
    gain: float  # of the ELBO, over C = I


def best_correlation(
    problem: Problem, state: State, active: np.ndarray, concentration: float, tolerance: float
) -> Correlated:
    """Maximise ELBO + (concentration - 1) log det C over correlation matrices.

    `_step` does so at once for rows that share one Cov(z). For others it has the right gradient, and each
    step is checked by a pass over the rows, in the basis where the prior is N(0, I).
    """
    statistics, weight, root = state.statistics, concentration - 1, np.eye(state.n_factors)
    if not statistics.views:
        statistics = statistics_of(problem, state.loadings, state.noise, statistics.carried.held())
    if not _beyond_chance(problem, statistics, active):
        return Correlated(None, 0.0)
    best, first, score, reach = Correlated(None, 0.0), _bound(statistics), 0.0, 1.0
    for _ in range(_PASSES):
        target, gain = _step(problem, statistics, root, weight)
        if is_plain(problem):
            return Correlated(target, gain - weight * _log_det(target))
        if reach * gain < (max(tolerance, _FINEST) if best.gain else 0):
            break
        trial = as_correlation(reach * target + (1 - reach) * root @ root)
        trial_root = symmetric_root(trial)
        found = statistics_of(
            problem, _whitened(problem, state.loadings, trial_root), state.noise, statistics.carried.held()
        )
        gained = _bound(found) - first
        if (trial_score := gained + weight * _log_det(trial)) > score:
            best, score, statistics, root = Correlated(trial, gained), trial_score, found, trial_root
        elif reach * gain < max(tolerance, _FINEST):
            break
        else:
            reach /= 2
    return best


def _beyond_chance(problem: Problem, statistics: Statistics, active: np.ndarray) -> bool:
    """Two score tests of C = I: of the largest pair, by Bonferroni, and of the sum over pairs.

    The sum leaves out a pair if one's views include the other's, as the basis has absorbed its correlation.
    """
    second = statistics.second[problem.n_terms :, problem.n_terms :]
    known = np.maximum(second.diagonal() - statistics.covariance.diagonal(), 1e-12)
    scores = np.triu((problem.n_samples - max(problem.n_terms, 1)) * second**2 / np.outer(known, known), 1)
    outside = ~active.T @ active
    free = np.triu(outside & outside.T)
    if scores.max() > chdtri(1, CHANCE / math.comb(len(second), 2)):
        return True
    return bool(free.any() and scores[free].sum() > chdtri(free.sum(), CHANCE))


def white_moments(moments: Sequence[ViewMoments], estimate: Estimate) -> list[ViewMoments]:
    """For the update of q(u), where z = R u and u ~ N(0, I). `coloured` turns its result back."""
    if estimate.correlation is None:
        return list(moments)
    whole = with_terms(estimate.factor_root, moments[0].mean.shape[1] - estimate.n_factors)
    return [
        ViewMoments(m.block, m.loadings.transformed(m.block, whole, 0.0), m.noise, point=m.point)
        for m in moments
    ]


def coloured(factors: Factors, estimate: Estimate) -> Factors:
    """q(z) from q(u). `log_det` stays that of Cov(u)."""
    if estimate.correlation is None:
        return factors
    root = estimate.factor_root
    return factors._replace(
        mean=factors.mean @ with_terms(root, estimate.n_terms),
        covariance=(root @ factors.covariance.T @ root).T,
    )


def _whitened(problem: Problem, loadings: Sequence[Loadings], root: np.ndarray) -> list[Loadings]:
    """q(W R): the loadings on u ~ N(0, I), where z = R u. Their `log_det` stays that of q(W)."""
    whole = with_terms(root, problem.n_terms)
    return [part.transformed(block, whole, 0.0) for part, block in zip(loadings, problem.blocks, strict=True)]


def _bound(statistics: Statistics) -> float:
    """The ELBO's terms in q(Z)."""
    return statistics.bound - sum(statistics.misfits) / 2


def _step(problem: Problem, white: Statistics, root: np.ndarray, weight: float) -> tuple[np.ndarray, float]:
    """The best C and its gain if all rows had the mean Cov(z), given the statistics under C = root^2.

    A row's cells add a precision G and a linear term h. With V = (C^-1 + G)^-1, the objective is
    tr(V sum h h') / 2 + N log det(V C^-1) / 2 + weight log det C.
    """
    n, terms, identity = problem.n_samples, problem.n_terms, np.eye(len(root))
    second, inverse_root = white.second[terms:, terms:], np.linalg.inv(root)
    to_linear = inverse_root @ np.linalg.inv(white.covariance / n)
    information = (to_linear - inverse_root) @ inverse_root
    products = to_linear @ (second - white.covariance) @ to_linear.T

    def objective(correlation: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            log_det = _log_det(correlation)
        except np.linalg.LinAlgError:
            return -math.inf, correlation
        precision = np.linalg.inv(correlation)
        covariance = np.linalg.inv(precision + information)
        value = (np.vdot(covariance, products) + n * _log_det(covariance)) / 2 + (weight - n / 2) * log_det
        moments = covariance @ products @ covariance + n * covariance
        gradient = precision @ moments @ precision / 2 + (weight - n / 2) * precision
        return float(value), (gradient + gradient.T) / 2 * (1 - identity)

    here = as_correlation(root @ root)
    start = as_correlation(root @ second @ root + 2 * weight * here)
    keep_diagonal = np.linalg.inv(start**2)

    def precondition(gradient: np.ndarray) -> np.ndarray:
        """The natural gradient C g C, less the part that would change the diagonal."""
        step = start @ gradient @ start
        step -= start * (keep_diagonal @ step.diagonal()) @ start
        return (step + step.T) * (1 - identity) / (n + 2 * weight)

    best = maximise(objective, start, precondition, _STEPS, _FINEST)
    gain = objective(best)[0] - objective(here)[0]
    return (best, gain) if gain > 0 else (here, 0.0)


def _log_det(matrix: np.ndarray) -> float:
    return 2 * float(np.log(np.linalg.cholesky(matrix).diagonal()).sum())
