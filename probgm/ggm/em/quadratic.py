"""The Gaussian part of the M-step, its quadratic model, and Newton's method on a subspace."""

from collections.abc import Callable

import numpy as np

from probgm.ggm.em.state import Mixture, Moments, diagonal, outer, pack
from probgm.ggm.em.support import Support

Operator = Callable[[np.ndarray], np.ndarray]

_MAX_STEPS = 30


def gaussian_loss(mixture: Mixture, moments: Moments) -> float:
    """Minus the expected complete-data log likelihood of a sample, up to terms without mu or Theta.

    sum_k pi_k / 2 (tr(Theta_k S_k) + u_k d_k' Theta_k d_k - log det Theta_k), where d_k = mu_k - m_k and the
    moments have the means m (K, p), the covariances S (K, p, p) and the scales u (K,). Any hidden factors are
    integrated out of Theta, except in the base prior's part of S.
    """
    gaps = mixture.locations - moments.means
    traces = np.einsum("kij,kij->k", mixture.precisions, moments.covariances)
    if mixture.loadings is None:
        offsets = (gaps[:, None] @ mixture.precisions @ gaps[:, :, None])[:, 0, 0]
    else:
        roots = mixture.low_rank.roots
        spread = moments.covariances @ roots - (
            0 if moments.floor is None else moments.floor[:, :, None] * roots
        )
        traces -= np.einsum("kpr,kpr->k", roots, spread)
        offsets = np.vecdot(gaps, (gaps[:, None] @ mixture.precisions)[:, 0])
        offsets -= ((gaps[:, None] @ roots) ** 2).sum(axis=(1, 2))
    return 0.5 * float(moments.weights @ (traces + moments.scales * offsets - mixture.marginal_log_dets))


class Quadratic:
    """The gradient of `gaussian_loss` and its Fisher information, on packed parameters.

    For a mean they are pi u Theta d and pi u Theta. For a precision matrix they are
    pi / 2 (S + u d d' - Sigma) and the map D -> pi / 2 Sigma D Sigma. The information is only ever applied,
    at two matrix products a component, and so is its inverse. `gradient` and `curvature`, the information's
    diagonal, are (K, p + 1, p). With hidden factors the gradient is exact, and a precision matrix's
    information is that of known factors, which is no smaller.
    """

    def __init__(self, mixture: Mixture, moments: Moments) -> None:
        self._weights, self.mixture = moments.weights[:, None], mixture
        theta, sigma = mixture.marginal_precisions, mixture.covariances
        self._scales = scales = np.asarray(moments.scales)[..., None]
        gaps = mixture.locations - moments.means
        weights, spreads = self._weights[:, None], np.sqrt(0.5) * diagonal(sigma)
        scatter = mixture.network_scatter(moments)
        self.gradient = pack(2 * scales * (gaps[:, None] @ theta)[:, 0], scatter - sigma)
        self.gradient *= weights / 2
        self.curvature = pack(scales * diagonal(theta), outer(spreads))
        self.curvature *= weights

    def on(self, support: Support) -> tuple[Operator, Operator]:
        """The information among the parameters of `support`, and that part of the whole one's inverse."""
        theta, sigma = self.mixture.precisions, self.mixture.covariances
        for_means, spread = self.mixture.marginal_precisions, self.mixture.marginal_covariances
        scale = self._weights * np.where(support.is_mean, self._scales, 0.5)
        forward, backward = support.sandwich(for_means, sigma), support.sandwich(spread, theta)
        return lambda direction: scale * forward(direction), lambda gradient: backward(gradient) / scale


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
