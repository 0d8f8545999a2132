"""The criterion for the number of factors: the ELBO, plus the posterior volume that mean field misses.

Mean field holds W to the width that it has for given Z, and Z likewise. The posterior is wider wherever the
two can move together, and it has a mode for each order and choice of signs. Each term is in nats, and none
has a free constant. docs/sharing.md has the derivation.
"""

import math

import numpy as np

from probgm.gfa.cavi.problem import Problem
from probgm.gfa.cavi.rotation import pair_curvatures
from probgm.gfa.cavi.sweep import State


def log_evidence(problem: Problem, state: State) -> float:
    """What the search maximises over the number of factors."""
    modes = sum(_modes(problem, count + 1) for count in range(state.n_factors))
    volumes = rotation_volumes(problem, state).sum() / 2 + _own_volumes(problem, state).sum()
    return state.elbo + modes + float(volumes)


def credits(problem: Problem, state: State) -> np.ndarray:
    """(K,) what `log_evidence` loses, beyond the ELBO, without each factor."""
    volumes = rotation_volumes(problem, state).sum(axis=0) + _own_volumes(problem, state)
    return _modes(problem, state.n_factors) + volumes


def rotation_volumes(problem: Problem, state: State) -> np.ndarray:
    """(K, K) for each pair of factors, (log det(F H^-1) + tr(F^-1 H) - 2) / 2 over (A_jk, A_kj).

    W -> W (I + A), z -> (I + A)^-1 z leaves the likelihood as it is. A mixture of such copies of q over
    A ~ N(0, S) has a bound that is higher by log det(I + S F) / 2 - tr(S H) / 2, to second order, and the
    best S is H^-1 - F^-1. H is the ELBO's curvature, and F = H + 2 N diag(G_j, G_k) is q's Fisher
    information, where G_j = 1 / Var(z_j) - 1. Factors of separate views get nothing, as H is then vast.
    """
    statistics, n_factors = state.statistics, state.n_factors
    strengths, squares = statistics.second.diagonal(), problem.prior.squares(state.precisions)
    own, crossed = pair_curvatures(problem, strengths[problem.n_terms :], squares, state.precisions)
    # The angle (A_jk - A_kj) / 2 is bounded: even in a uniform rotation, its variance is only 1 / K.
    own, crossed = own + n_factors / 4, crossed - n_factors / 4
    fisher = own + 2 * problem.n_samples * _information(problem, state)[:, None]
    of_fisher, of_curvature = fisher * fisher.T - crossed**2, own * own.T - crossed**2
    np.fill_diagonal(of_curvature, of_fisher.diagonal())
    trace = (own * fisher.T + own.T * fisher - 2 * crossed**2) / of_fisher
    np.fill_diagonal(trace, 2)
    return (np.log(of_fisher / of_curvature) + trace - 2) / 2


def residual_volumes(problem: Problem, state: State) -> np.ndarray:
    """(K,) for turning each factor towards the residual's directions, beyond what an unused one gets.

    The residual r_nd couples w_dk to z_nk, which q takes as independent. To second order that is worth
    sum_nd tau_d^2 r_nd^2 Var(w_dk) Var(z_nk) / 2, where tau_d r_nd^2 is 1 on average.
    """
    statistics, unused = state.statistics, state.unused_factor
    pairs = zip(statistics.views, state.noise, strict=True)
    weights = np.array([[view.weights @ tau] for view, tau in pairs])
    variances = 1 / (state.precisions + weights / problem.prior.sizes)
    used = (weights * variances).sum(axis=0) * statistics.covariance.diagonal() / problem.n_samples
    return np.maximum(used - (weights * unused.loading_variances).sum() * unused.factor_variance, 0) / 2


def _own_volumes(problem: Problem, state: State) -> np.ndarray:
    """(K,) what involves no other factor. Its mean trades with each of the design's effects, as in
    `rotation_volumes` with H = N, so that F / H = 1 + 2 G."""
    ratio = 1 + 2 * _information(problem, state)
    return residual_volumes(problem, state) + problem.n_terms * (np.log(ratio) + 1 / ratio - 1) / 2


def _information(problem: Problem, state: State) -> np.ndarray:
    """(K,) G: what a row's cells add to the precision of each factor."""
    return np.maximum(problem.n_samples * np.linalg.inv(state.statistics.covariance).diagonal() - 1, 0)


def _modes(problem: Problem, count: int) -> float:
    """The last of `count` factors multiplies the modes by 2 `count`. It could arise in any view, and so
    that more views do not bring more factors by chance, they share its prior weight."""
    return math.log(2 * count / len(problem.blocks))
