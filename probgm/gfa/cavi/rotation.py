"""The change of basis that raises the bound most. It leaves W z, and so the likelihood, as it is."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from probgm.gfa.cavi.problem import Problem
from probgm.inference.lbfgs import maximise

_LEAST_CURVATURE = 0.02  # of a pair's, so that a flat direction does not get an endless step


class PriorTerm(NamedTuple):
    """The prior's share of the objective: a function of r_k' S_m r_k, for columns r_k of the rotation."""

    function: Callable[[np.ndarray], tuple[float, np.ndarray]]  # its value, and -2 times its gradient
    seconds: np.ndarray  # the matrices S_m, each (L, L)


def best_transform(
    problem: Problem,
    factor_second: np.ndarray,
    loading_seconds: np.ndarray,
    prior: PriorTerm,
    steps: int,
    tolerance: float,
) -> np.ndarray:
    """T for W -> W T, from E[Z'Z] (L, L) and each E[W_m' W_m] (views, L, L).

    It first moves the factors' effects of the design into the intercept, then rotates the factors.
    """
    terms = problem.n_terms
    transform = np.eye(len(factor_second))
    if terms == len(factor_second):
        return transform
    second = factor_second[terms:, terms:]
    if terms:
        shift = _best_shift(problem, factor_second, loading_seconds)
        overlap = shift @ factor_second[:terms, terms:]
        second = second - overlap - overlap.T + problem.n_samples * shift @ shift.T
        transform[terms:, :terms] = shift
    prior = prior._replace(seconds=np.ascontiguousarray(prior.seconds[:, terms:, terms:]))
    transform[terms:, terms:] = _best_rotation(problem, prior, second, steps, tolerance)
    return transform


def _best_shift(problem: Problem, factor_second: np.ndarray, loading_seconds: np.ndarray) -> np.ndarray:
    """A for z -> z - A x and b -> b + A'w: it minimises the two priors' quadratic terms, as X'X = N I."""
    terms = problem.n_terms
    weighted = np.einsum("m,mjk->jk", problem.term_precisions[:, 0], loading_seconds[:, terms:])
    normal = weighted[:, terms:] + problem.n_samples * np.eye(len(weighted))
    return np.linalg.solve(normal, factor_second[terms:, :terms] - weighted[:, :terms])


def _best_rotation(
    problem: Problem,
    prior: PriorTerm,
    factor_second: np.ndarray,
    steps: int,
    tolerance: float,
) -> np.ndarray:
    """R that raises -tr(R^-1 E[Z'Z] R^-T) / 2 + (D - N) log|det R| + the prior's term in r_k' E[W'W] r_k."""
    n_samples, loading_seconds = problem.n_samples, prior.seconds
    n_views, size, _ = loading_seconds.shape
    excess = float(problem.prior.sizes.sum()) - n_samples
    stacked, unswapped = loading_seconds.reshape(-1, size), np.arange(size)

    def objective(rotation: np.ndarray) -> tuple[float, np.ndarray]:
        triangles, swaps, _ = lapack.dgetrf(rotation)
        pivots = triangles.diagonal()
        if not pivots.all() or np.count_nonzero((pivots < 0) ^ (swaps != unswapped)) % 2:
            return -math.inf, rotation
        inverse, log_det = lapack.dgetri(triangles, swaps)[0], np.log(np.abs(pivots)).sum()
        products = (stacked @ rotation).reshape(n_views, size, size)
        prior_term, precisions = prior.function(np.einsum("mjk,jk->mk", products, rotation))
        rotated = inverse @ factor_second @ inverse.T
        gradient = inverse.T @ rotated + excess * inverse.T - np.einsum("mjk,mk->jk", products, precisions)
        return prior_term + excess * log_det - rotated.trace() / 2, gradient

    # Near the identity, entries (j, k) and (k, j) are coupled to each other and little else. Their 2 x 2
    # curvature is nearly singular for factors with the same views, which a diagonal would not see.
    squares = np.einsum("mkk->mk", loading_seconds)
    strengths = factor_second.diagonal()
    own, coupling = pair_curvatures(problem, strengths, squares, prior.function(squares)[1])
    coupling *= 1 - _LEAST_CURVATURE
    np.fill_diagonal(own, 2 * np.maximum(strengths, n_samples))
    np.fill_diagonal(coupling, 0)
    determinant = own * own.T - coupling**2
    direct, crossed = own.T / determinant, coupling / determinant
    return maximise(objective, np.eye(size), lambda g: direct * g - crossed * g.T, steps, tolerance)


def pair_curvatures(
    problem: Problem, strengths: np.ndarray, squares: np.ndarray, precisions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Minus the ELBO's second derivatives at R = I, each (K, K): in R_jk twice, and in R_jk and R_kj.

    They are E|z_k|^2 + sum_m alpha_mk E|w_mj|^2 and D - N + E|z_j|^2 + E|z_k|^2, kept semidefinite.
    `strengths` is E|z_k|^2, and `squares` is (views, K) E|w_mk|^2.
    """
    own = strengths + squares.T @ precisions
    most = np.sqrt(own * own.T)
    crossed = problem.prior.sizes.sum() - problem.n_samples + strengths + strengths[:, None]
    return own, np.minimum(np.maximum(crossed, -most), most)
