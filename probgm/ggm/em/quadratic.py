"""The Gaussian part of the M-step, its quadratic model, and Newton's method on a subspace."""

import numpy as np
from scipy.linalg import lapack

from probgm.ggm.em.state import Mixture, Moments, diagonal, outer
from probgm.ggm.em.support import Operator, Support

_MAX_STEPS = 30
_ROUNDING = 1e-10


def gaussian_loss(mixture: Mixture, moments: Moments) -> float:
    """Minus the expected complete-data log likelihood of a sample, up to terms without mu or Theta.

    sum_k pi_k / 2 (tr(Theta_k S_k) + u_k d_k' Theta_k d_k - log det Theta_k), where d_k = mu_k - m_k and the
    moments have the means m (K, p), the covariances S (K, p, p) and the scales u (K,). Any hidden factors are
    integrated out of Theta, except in the base prior's part of S.
    """
    gaps, k = moments.gaps(mixture.locations), len(mixture)
    traces = np.vecdot(mixture.precisions.reshape(k, -1), moments.covariances.reshape(k, -1))
    if mixture.loadings is not None:
        roots = mixture.low_rank.roots
        traces -= np.einsum("kpr,kpr->k", roots, moments.times(roots))
    offsets = (gaps.mT @ mixture.pulled(gaps))[:, 0, 0]
    return 0.5 * float(moments.weights @ (traces + offsets - mixture.marginal_log_dets))


class Quadratic:
    """The gradient of `gaussian_loss` and its Fisher information, on packed parameters.

    For a mean they are pi u Theta d and pi u Theta. For a precision matrix they are
    pi / 2 (S + u d d' - Sigma) and the map D -> pi / 2 Sigma D Sigma. With hidden factors the gradient is
    exact, and a precision matrix's information is that of known factors, which is no smaller.
    """

    def __init__(self, mixture: Mixture, moments: Moments) -> None:
        self.weights, self.mixture = moments.weights[:, None], mixture
        self._scales = np.asarray(moments.scales)[..., None]
        self._pull = self._scales * mixture.pulled((mixture.locations - moments.means)[:, :, None])[:, :, 0]
        self.misfit = mixture.network_scatter(moments)  # (K, p, p): the gradient of Theta, over pi / 2
        self.misfit -= mixture.covariances

    def gradient(self, support: Support) -> np.ndarray:
        """(K, p + m)."""
        return self.weights * np.concatenate([self._pull, support.cells_of(self.misfit) / 2], axis=1)

    def curvature(self, support: Support) -> np.ndarray:
        """(K, p + m): the information's diagonal."""
        mixture, thetas = self.mixture, diagonal(self.mixture.precisions)
        if mixture.loadings is not None:
            thetas = thetas - np.vecdot(mixture.low_rank.roots, mixture.low_rank.roots)
        spreads = np.sqrt(0.5) * diagonal(mixture.covariances)
        return self.weights * support.products(self._scales * thetas, spreads)

    def information(self, support: Support, moving: np.ndarray) -> Operator:
        """Among the parameters of `support`, less the means that (K, p + m) `moving` marks nowhere."""
        means = np.flatnonzero(moving[:, : support.p].any(axis=0))
        for_cells = support.sandwich(self.mixture.covariances)
        return _by_parts(support.p, means, self._among_means(means), for_cells, self._factors(support))

    def rough_inverse(self, support: Support, moving: np.ndarray) -> Operator:
        """That part of the whole information's inverse. The support must have the mixture's edges."""
        mixture, means = self.mixture, np.flatnonzero(moving[:, : support.p].any(axis=0))
        sigma = mixture.covariances[:, means[:, None], means]
        if mixture.loadings is not None:
            sigma = sigma + mixture.loadings[means] @ mixture.loadings[means].T
        return _by_parts(
            support.p, means, sigma, support.sandwich(mixture.precisions, True), 1 / self._factors(support)
        )

    def exact_inverse(self, support: Support, unknowns: np.ndarray) -> Operator:
        """The inverse of the information among some unknowns, by a Cholesky factor.

        (K, p + m) `unknowns` numbers them from 1. Parameters with one number are equal, and 0 is held.
        """
        p, size = support.p, unknowns.max() + 1
        matrix, factors = np.zeros((size, size)), self._factors(support)
        among_means = self._among_means(np.flatnonzero(any_mean := unknowns[:, :p].any(axis=0)))
        upper = ~support.is_mean & (support.rows <= support.columns)
        for k, (own, sigma) in enumerate(zip(unknowns, self.mixture.covariances, strict=True)):
            at = own[:p][any_mean]
            matrix[at[:, None], at] += factors[k, 0] * among_means[k]
            cells = np.flatnonzero(upper & (own > 0))
            i, j, at = support.rows[cells], support.columns[cells], own[cells]
            # An edge is two cells, so each pair has sigma_ik sigma_jl + sigma_il sigma_jk twice.
            first, second = sigma[i] * (2 * factors[k, -1]) ** 0.5, sigma[j] * (2 * factors[k, -1]) ** 0.5
            cross, counts = first.take(j, axis=1), np.where(i == j, 0.5, 1)
            block = first.take(i, axis=1) * second.take(j, axis=1) + cross * cross.T
            matrix.ravel()[(size * at[:, None] + at).ravel()] += (block * outer(counts)).ravel()
        matrix.ravel()[:: size + 1] *= 1 + _ROUNDING
        root, flat = lapack.dpotrf(matrix[1:, 1:].T, clean=False)[0], unknowns.ravel()
        return lambda x: np.append(0, lapack.dpotrs(root, np.bincount(flat, x.ravel())[1:])[0])[unknowns]

    def _among_means(self, means: np.ndarray) -> np.ndarray:
        """The marginal precisions' block."""
        mixture = self.mixture
        block = mixture.precisions[:, means[:, None], means]
        if mixture.loadings is None:
            return block
        roots = mixture.low_rank.roots[:, means]
        return block - roots @ roots.mT

    def _factors(self, support: Support) -> np.ndarray:
        return self.weights * np.where(support.is_mean, self._scales, 0.5)


def _by_parts(
    p: int, means: np.ndarray, for_means: np.ndarray, for_cells: Operator, factors: np.ndarray
) -> Operator:
    """A block-diagonal map: matrices for some of the p means, and an operator for the cells."""

    def times(short: np.ndarray) -> np.ndarray:
        result = np.zeros(short.shape)
        result[:, p:] = for_cells(short[:, p:])
        result[:, means] = (short.take(means, axis=1)[:, None] @ for_means)[:, 0]
        return result * factors

    return times


def conjugate_gradients(
    times: Operator,
    precondition: Operator,
    gradient: np.ndarray,
    start: np.ndarray,
    gap: float,
    enough: float,
) -> np.ndarray:
    """From `start` towards the minimum of q(e) = g'e + e'He / 2, within the range of `precondition`.

    It stops when what remains to be gained, judged by the residual or by the last step, is below `enough`
    or below `gap` times -q. A rule relative to the first residual would stop too soon: among correlated
    variables one stiff direction is nearly all of it.
    """
    step, residual, gained = start.copy(), -gradient, 0.0
    if start.any():
        residual = residual - times(start)
        gained = np.vdot(start, residual - gradient) / 2
    direction = precondition(residual)
    size = np.vdot(residual, direction)
    for steps in range(1, _MAX_STEPS):
        if size / 2 <= max(gap * gained, enough):
            break
        product = times(direction)
        length = size / np.vdot(direction, product)
        gained += length * size / 2
        step += length * direction
        if (steps + 2) * length * size / 2 < gap * gained:
            break
        residual -= length * product
        steepest = precondition(residual)
        size, previous = np.vdot(residual, steepest), size
        direction = steepest + size / previous * direction
    return step


def if_definite(like: Mixture, weights: np.ndarray, values: np.ndarray) -> Mixture | None:
    """The mixture with these parameters, unless a precision matrix is not positive definite."""
    try:
        return like.moved(weights, values)
    except np.linalg.LinAlgError:
        return None
