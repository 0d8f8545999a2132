"""The criterion for the number of factors: the ELBO, plus the posterior volume that mean field misses.

Where a normal posterior couples two variables, mean field's bound falls short of the evidence by
log(product of their precisions / determinant) / 2. The loadings and the factors are coupled along rotations,
shifts and the residual's directions, and each function here sums that over one kind. The posterior also has a
mode for each order and choice of signs. No term has a free constant.
"""

import math

import numpy as np

from probgm.gfa.cavi.problem import Problem
from probgm.gfa.cavi.rotation import FactorTerm, IndependentTerm, pair_curvatures
from probgm.gfa.cavi.sweep import State


def log_evidence(problem: Problem, state: State) -> float:
    """What the search maximises over the number of factors."""
    modes = sum(_modes(problem, count) for count in range(1, state.n_factors + 1))
    pairs, own = _volumes(problem, state)
    return state.elbo + modes + float(pairs.sum() / 2 + own.sum())


def credits(problem: Problem, state: State) -> np.ndarray:
    """(K,) what `log_evidence` loses, beyond the ELBO, without each factor."""
    pairs, own = _volumes(problem, state)
    return _modes(problem, state.n_factors) + pairs + own


def _volumes(problem: Problem, state: State) -> tuple[np.ndarray, np.ndarray]:
    """Each factor's terms with the other factors, and its own, each (K,).

    With one noise level a view, as published, there are none: the criterion stays a lower bound.
    """
    if all(block.pooled for block in problem.blocks):
        return np.zeros(state.n_factors), np.zeros(state.n_factors)
    # Its mean trades with each of the design's effects, as in `rotation_volumes` with H = N.
    shifts = problem.n_terms * np.log1p(_information(problem, state)) / 2
    return rotation_volumes(problem, state).sum(axis=0), residual_volumes(problem, state) + shifts


def _modes(problem: Problem, count: int) -> float:
    """The last of `count` factors multiplies the modes by 2 `count`.

    It could arise in any view. So that more views bring no more factors by chance, they share its prior.
    """
    return math.log(2 * count / len(problem.blocks))


def rotation_volumes(problem: Problem, state: State) -> np.ndarray:
    """(K, K) for each pair of factors, log det(H + X) / 2 - log det(H) / 2 over (A_jk, A_kj).

    W -> W (I + A), z -> (I + A)^-1 z leaves the likelihood as it is, so only the priors' curvature H bounds
    A. Moving w_k along w_j alone, or z_j along z_k, also meets the likelihood's N G_j, where G_j is
    1 / Var(z_j) - 1. So the two have the precision [[N G + H - N, N G], [N G, N G + N]], and mean field falls
    short by log(1 + X / H) / 2 with X = N G^2 / (1 + G - N / H). For factors of separate views H is vast.
    """
    statistics, n_factors = state.statistics, state.n_factors
    factors, squares = slice(problem.n_terms, None), problem.prior.squares(state.precisions)
    term: FactorTerm = IndependentTerm(statistics.second[factors, factors], problem.n_samples)
    if statistics.term is not None:
        term = statistics.term._replace(forms=statistics.term.forms[:, factors, factors])
    own, crossed = pair_curvatures(problem, term, squares, state.precisions)
    # The angle (A_jk - A_kj) / 2 is bounded: even in a uniform rotation, its variance is only 1 / K.
    own, crossed = own + n_factors / 4, crossed - n_factors / 4
    n, information = problem.n_samples, _information(problem, state)[:, None]
    held = own + n * information**2 / (information + np.maximum(1 - n / own, 1e-12))
    volumes = np.log((held * held.T - crossed**2) / (own * own.T - crossed**2)) / 2
    np.fill_diagonal(volumes, 0)
    return volumes


def residual_volumes(problem: Problem, state: State) -> np.ndarray:
    """(K,) for turning each factor towards the residual's directions, beyond what an unused one gets.

    The residual r_nd couples w_dk to z_nk, which q takes as independent. To second order that is worth
    sum_nd tau_d^2 r_nd^2 Var(w_dk) Var(z_nk) / 2, where tau_d r_nd^2 is 1 on average.
    """
    statistics, unused = state.statistics, state.unused_factor
    pairs = zip(statistics.views, state.noise, strict=True)
    weights = np.array([[view.weights @ tau] for view, tau in pairs])
    shares = weights / (state.precisions + weights / problem.prior.sizes)
    for m, (block, view) in enumerate(zip(problem.blocks, statistics.views, strict=True)):
        if block.noise is None:  # under a link, features' weights differ by orders of magnitude
            shares[m] = view.weights @ (1 / (state.precisions[m] + view.weights[:, None]))
    used = shares.sum(axis=0) * statistics.covariance.diagonal() / problem.n_samples
    return np.maximum(used - (weights * unused.loading_variances).sum() * unused.factor_variance, 0) / 2


def _information(problem: Problem, state: State) -> np.ndarray:
    """(K,) G: what a row's cells add to the precision of each factor."""
    return np.maximum(problem.n_samples * np.linalg.inv(state.statistics.covariance).diagonal() - 1, 0)
