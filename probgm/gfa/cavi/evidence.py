"""The criterion for the number of factors: the ELBO, plus the volume of the rotations that q misses.

W -> W (I + A), z -> (I + A)^-1 z leaves the likelihood as it is, so the posterior spreads along A as far as
the priors allow. Mean field cannot: it holds W to the width that it has for given Z, and Z likewise. A
mixture of copies of q over A ~ N(0, S) can, and to second order its bound is higher by

    log det(I + S F) / 2 - tr(S H) / 2,

where H is the ELBO's curvature in A and F is the Fisher information of q about A. The best S is H^-1 - F^-1.
The posterior also has 2^K K! modes, one for each order and choice of signs, and q covers one.
"""

import math

import numpy as np

from probgm.gfa.cavi.problem import Problem
from probgm.gfa.cavi.rotation import pair_curvatures
from probgm.gfa.cavi.sweep import State


def log_evidence(problem: Problem, state: State) -> float:
    """What the search maximises over the number of factors."""
    modes = state.n_factors * math.log(2) + math.lgamma(state.n_factors + 1)
    return state.elbo + modes + float(rotation_volumes(problem, state).sum()) / 2


def credits(problem: Problem, state: State) -> np.ndarray:
    """(K,) what `log_evidence` loses, beyond the ELBO, without each factor."""
    return math.log(2 * state.n_factors) + rotation_volumes(problem, state).sum(axis=0)


def rotation_volumes(problem: Problem, state: State) -> np.ndarray:
    """(K, K) nats for each pair of factors: (log det(F H^-1) + tr(F^-1 H) - 2) / 2 over (A_jk, A_kj).

    F = H + 2 N diag(G_j, G_k), where G_j = 1 / Var(z_j) - 1 is what a row says about factor j. Two factors
    in separate views get nothing, as H is then vast: mixing them would fill columns that are switched off.
    """
    statistics, n_factors = state.statistics, state.n_factors
    own, crossed = pair_curvatures(
        problem,
        statistics.second.diagonal()[problem.n_terms :],
        problem.prior.squares(state.precisions),
        state.precisions,
    )
    # The angle (A_jk - A_kj) / 2 is bounded: even in a uniform rotation, its variance is only 1 / K.
    own, crossed = own + n_factors / 4, crossed - n_factors / 4
    information = np.maximum(problem.n_samples * np.linalg.inv(statistics.covariance).diagonal() - 1, 0)
    fisher = own + 2 * problem.n_samples * information[:, None]
    of_fisher, of_curvature = fisher * fisher.T - crossed**2, own * own.T - crossed**2
    trace = (own * fisher.T + own.T * fisher - 2 * crossed**2) / of_fisher
    volumes = (np.log(of_fisher / of_curvature) + trace - 2) / 2
    np.fill_diagonal(volumes, 0)
    return volumes
