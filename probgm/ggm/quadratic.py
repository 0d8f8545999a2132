"""The Gaussian part of the M-step, its quadratic model, and Newton's method on a subspace."""

from collections.abc import Callable

import numpy as np

from probgm.ggm.state import Mixture, Moments, diagonal, outer, pack, symmetric

Operator = Callable[[np.ndarray], np.ndarray]


def gaussian_loss(mixture: Mixture, moments: Moments) -> float:
    """sum_k pi_k / 2 (tr(Theta_k S_k) + d_k' Theta_k d_k - log det Theta_k), with d_k = mu_k - mean_k."""
    gaps = mixture.means - moments.means
    traces = np.einsum("kij,kij->k", mixture.precisions, moments.covariances)
    offsets = (gaps[:, None] @ mixture.precisions @ gaps[:, :, None])[:, 0, 0]
    return 0.5 * float(moments.weights @ (traces + offsets - mixture.log_dets))


class Quadratic:
    """The gradient of `gaussian_loss` and its Fisher information, on packed parameters.

    The information is pi Theta for a mean and D -> pi / 2 Sigma D Sigma for a precision matrix. It is
    only ever applied, at two matrix products a component, and so is its inverse.
    """

    def __init__(self, mixture: Mixture, moments: Moments) -> None:
        weights = moments.weights[:, None, None]
        theta, sigma = mixture.precisions, mixture.covariances
        gaps = mixture.means - moments.means
        self._information = (weights * theta, sigma, weights / 2 * sigma)
        self._inverse = (sigma / weights, theta, 2 / weights * theta)
        self.gradient = weights * pack(
            (gaps[:, None] @ theta)[:, 0], 0.5 * (moments.covariances + outer(gaps) - sigma)
        )
        self.curvature = weights * pack(diagonal(theta), 0.5 * outer(diagonal(sigma)))

    def times(self, direction: np.ndarray) -> np.ndarray:
        return _sandwich(direction, *self._information)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return _sandwich(gradient, *self._inverse)


def _sandwich(packed: np.ndarray, for_means: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    result = np.empty_like(packed)
    np.matmul(packed[:, :1], for_means, out=result[:, :1])
    np.matmul(left @ packed[:, 1:], right, out=result[:, 1:])
    return result


def conjugate_gradients(
    times: Operator, precondition: Operator, gradient: np.ndarray, accuracy: float, max_steps: int = 30
) -> np.ndarray:
    """The step e that minimises g'e + e'He / 2, until the residual has shrunk by the factor `accuracy`.

    `precondition` maps into the subspace that the step must stay in, and ignores what lies outside it.
    """
    step = np.zeros_like(gradient)
    residual = -gradient
    direction = precondition(residual)
    size = first_size = np.vdot(residual, direction)
    for _ in range(max_steps):
        if size <= max(accuracy**2 * first_size, 1e-28):
            break
        bent = times(direction)
        length = size / np.vdot(direction, bent)
        step += length * direction
        residual -= length * bent
        steepest = precondition(residual)
        size, previous = np.vdot(residual, steepest), size
        direction = steepest + size / previous * direction
    step[:, 1:] = symmetric(step[:, 1:])
    return step


def if_definite(weights: np.ndarray, values: np.ndarray) -> Mixture | None:
    """The mixture with these parameters, unless a precision matrix is not positive definite."""
    try:
        return Mixture.of(weights, values)
    except np.linalg.LinAlgError:
        return None
