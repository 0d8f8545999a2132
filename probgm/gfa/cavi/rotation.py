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


class IndependentTerm(NamedTuple):
    """The share of factors that are N(0, I) in each row: -tr(R^-1 E[Z'Z] R^-T) / 2 - N log|det R|."""

    second: np.ndarray  # (L, L) E[Z'Z]; once shifted, of the factors alone
    n_samples: int
    rate: float = 1.0  # the share of the step to take

    def shifted(self, effects: np.ndarray) -> tuple[np.ndarray, IndependentTerm]:
        """A for z -> z - A x and b -> b + A'w, and the term after it.

        `effects` is (K, L): the factors' rows of E[W'W], times the effects' prior precision. A minimises the
        two priors' quadratic terms, as X'X = N I.
        """
        terms, n = effects.shape[1] - len(effects), self.n_samples
        cross = self.second[terms:, :terms]
        shift = np.linalg.solve(effects[:, terms:] + n * np.eye(len(effects)), cross - effects[:, :terms])
        overlap = shift @ cross.T
        return shift, self._replace(
            second=self.second[terms:, terms:] - overlap - overlap.T + n * shift @ shift.T
        )

    def after(self, transform: np.ndarray) -> None:
        """The term after a rotation, if that calls for another shift. Here none does."""

    def at(self, rotation: np.ndarray, inverse: np.ndarray, log_det: float) -> tuple[float, np.ndarray]:
        """Its value and gradient."""
        rotated = inverse @ self.second @ inverse.T
        return (
            -self.n_samples * log_det - rotated.trace() / 2,
            inverse.T @ rotated - self.n_samples * inverse.T,
        )

    def curvatures(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Minus its second derivatives at R = I: in R_jk twice, in R_jk and R_kj, and about that in R_kk."""
        strengths = self.second.diagonal()
        return (
            strengths,
            strengths + strengths[:, None] - self.n_samples,
            2 * np.maximum(strengths, self.n_samples),
        )


class ProcessTerm(NamedTuple):
    """The same for factors that are independent processes under q. Their means turn, and their spreads stay.

    It is -sum_k (s_k' A_k s_k + n_k log r_k' B_k r_k) / 2, for rows s_k of R^-1 and columns r_k of R.
    """

    forms: np.ndarray  # (K, L, L) A_k: E[Z]' E[Z] in the metric of factor k's prior
    spreads: np.ndarray  # (K, K, K) B_k: the data's precisions times Cov(z_k). n_k is its entry (k, k)
    divergences: np.ndarray  # (K,)
    rate: float = 1.0

    def select(self, columns: np.ndarray, kept: np.ndarray) -> ProcessTerm:
        return ProcessTerm(
            self.forms[np.ix_(kept, columns, columns)],
            self.spreads[np.ix_(kept, kept, kept)],
            self.divergences[kept],
        )

    def shifted(self, effects: np.ndarray) -> tuple[np.ndarray, ProcessTerm]:
        terms, each = effects.shape[1] - len(effects), np.arange(len(effects))
        normal = self.forms[:, :terms, :terms] + effects[each, terms + each, None, None] * np.eye(terms)
        shift = np.linalg.solve(
            normal, (self.forms[each, terms + each, :terms] - effects[:, :terms])[..., None]
        )[..., 0]
        moved = np.hstack([-shift, np.eye(len(effects))])
        return shift, self._replace(forms=moved @ self.forms @ moved.T)

    def after(self, transform: np.ndarray) -> ProcessTerm:
        """A white factor would otherwise keep the mean that it gained from a slow one."""
        inverse = np.linalg.inv(transform)
        return self._replace(forms=inverse @ self.forms @ inverse.T)

    def at(self, rotation: np.ndarray, inverse: np.ndarray, log_det: float) -> tuple[float, np.ndarray]:
        pulls, spread = np.matvec(self.forms, inverse), np.matvec(self.spreads, rotation.T)
        sizes = np.vecdot(spread, rotation.T)
        value = -(np.vdot(pulls, inverse) + self._fixed @ np.log(sizes)) / 2
        return float(value), inverse.T @ pulls @ inverse.T - spread.T * (self._fixed / sizes)

    def curvatures(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        strengths = np.einsum("kkk->k", self.forms)
        own = np.einsum("jkk->jk", self.forms) + np.einsum("kjj->jk", self.spreads)
        return own, strengths + strengths[:, None], 2 * np.maximum(strengths, self._fixed)

    @property
    def _fixed(self) -> np.ndarray:
        return np.einsum("kkk->k", self.spreads)


FactorTerm = IndependentTerm | ProcessTerm


def best_transform(
    problem: Problem,
    factors: FactorTerm,
    loading_seconds: np.ndarray,
    prior: PriorTerm,
    steps: int,
    tolerance: float,
) -> np.ndarray:
    """T for W -> W T, given each E[W_m' W_m] (views, L, L).

    It first moves the factors' effects of the design into the intercept, then rotates the factors.
    """
    terms, transform = problem.n_terms, np.eye(loading_seconds.shape[1])
    if terms == len(transform):
        return transform
    given, effects = (
        factors,
        np.einsum("m,mjk->jk", problem.term_precisions[:, :1].sum(axis=1), loading_seconds),
    )
    if terms:
        transform[terms:, :terms], factors = factors.shifted(effects[terms:])
    prior = prior._replace(seconds=np.ascontiguousarray(prior.seconds[:, terms:, terms:]))
    transform[terms:, terms:] = _best_rotation(problem, prior, factors, steps, tolerance)
    if terms and (turned := given.after(transform)) is not None:
        again = turned.shifted((transform.T @ effects @ transform)[terms:])[0]
        transform[terms:, :terms] += transform[terms:, terms:] @ again
    return factors.rate * transform + (1 - factors.rate) * np.eye(len(transform))


def _best_rotation(
    problem: Problem,
    prior: PriorTerm,
    factors: FactorTerm,
    steps: int,
    tolerance: float,
) -> np.ndarray:
    """R that raises the factors' term + D log|det R| + the prior's term in r_k' E[W'W] r_k."""
    n_features, loading_seconds = float(problem.prior.sizes.sum()), prior.seconds
    n_views, size, _ = loading_seconds.shape
    stacked, unswapped = loading_seconds.reshape(-1, size), np.arange(size)

    def objective(rotation: np.ndarray) -> tuple[float, np.ndarray]:
        triangles, swaps, _ = lapack.dgetrf(rotation)
        pivots = triangles.diagonal()
        if not pivots.all() or np.count_nonzero((pivots < 0) ^ (swaps != unswapped)) % 2:
            return -math.inf, rotation
        inverse, log_det = lapack.dgetri(triangles, swaps)[0], np.log(np.abs(pivots)).sum()
        products = (stacked @ rotation).reshape(n_views, size, size)
        prior_term, precisions = prior.function(np.einsum("mjk,jk->mk", products, rotation))
        value, gradient = factors.at(rotation, inverse, log_det)
        gradient += n_features * inverse.T - np.einsum("mjk,mk->jk", products, precisions)
        return prior_term + n_features * log_det + value, gradient

    # Near the identity, entries (j, k) and (k, j) are coupled to each other and little else. Their 2 x 2
    # curvature is nearly singular for factors with the same views, which a diagonal would not see.
    squares = np.einsum("mkk->mk", loading_seconds)
    own, coupling = pair_curvatures(problem, factors, squares, prior.function(squares)[1])
    coupling *= 1 - _LEAST_CURVATURE
    np.fill_diagonal(own, factors.curvatures()[2])
    np.fill_diagonal(coupling, 0)
    determinant = own * own.T - coupling**2
    direct, crossed = own.T / determinant, coupling / determinant
    return maximise(objective, np.eye(size), lambda g: direct * g - crossed * g.T, steps, tolerance)


def pair_curvatures(
    problem: Problem, factors: FactorTerm, squares: np.ndarray, precisions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Minus the ELBO's second derivatives at R = I, each (K, K): in R_jk twice, and in R_jk and R_kj.

    The loadings add sum_m alpha_mk E|w_mj|^2 and D, and the two are kept semidefinite. `squares` is
    (views, K) E|w_mk|^2.
    """
    own, crossed, _ = factors.curvatures()
    own = own + squares.T @ precisions
    most = np.sqrt(own * own.T)
    return own, np.minimum(np.maximum(crossed + problem.prior.sizes.sum(), -most), most)
