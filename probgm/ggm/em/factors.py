"""Hidden factors: y = mu_k + L f + e, with f ~ N(a_k, I) and e ~ N(0, Theta_k^-1) in a Gaussian subgroup.

Their E-step and M-step need only each subgroup's moments, so they take no pass over the rows.
"""

from dataclasses import replace

import numpy as np

from probgm.ggm.em.quadratic import conjugate_gradients
from probgm.ggm.em.state import Mixture, Moments, diagonal, outer, pack

_GAP = 0.01
_AXIS_ROUNDS = 3
_LANCZOS = 400  # variables, beyond which a few eigenvalues are found sooner by iteration
_LEAST_UNIQUE = 0.02  # of a variable's variance, in a start


def improve_loadings(mixture: Mixture, moments: Moments) -> Mixture:
    """Steps for the factors' means a (K, r) and the loadings L (p, r). The likelihood does not fall.

    With Omega_k the precision of y, a_k solves L' Omega_k (m_k - mu_k - L a_k) = 0. Then L solves
    sum_k pi_k Theta_k (E[(y - mu_k) f'] - L E[f f']) = 0, and is multiplied by a root of the factors' pooled
    covariance, which is the M-step for a free one (parameter expansion).
    """
    if (before := mixture.loadings) is None:
        return mixture
    if mixture.shifts is not None:
        mixture = mixture.with_loadings(
            mixture.loadings, fitted_shifts(mixture, moments.means - mixture.means)
        )
    crosses, squares = mixture.factor_moments(moments, mixture.locations)
    shares, shifts = moments.weights[:, None, None], mixture.shifts
    root = np.linalg.cholesky((shares * squares).sum(axis=0))
    if shifts is not None:
        weighted = (shifts * np.reshape(moments.scales, (-1, 1)))[:, None]
        crosses = crosses + (moments.means - mixture.means)[:, :, None] * weighted
        squares, shifts = squares + shifts[:, :, None] * weighted, shifts @ np.linalg.inv(root).T
    loadings = common_coefficients(
        shares * squares, shares * crosses, mixture.precisions, mixture.covariances, before
    )
    return mixture.with_loadings(loadings @ root, shifts)


def fitted_shifts(mixture: Mixture, gaps: np.ndarray) -> np.ndarray:
    """(K, r): the generalised least squares of (K, p) gaps on the loadings."""
    pulled = mixture.precisions @ mixture.loadings
    grams = pulled.mT @ mixture.loadings + 1e-12 * np.eye(mixture.n_factors)
    return np.linalg.solve(grams, pulled.mT @ gaps[:, :, None])[:, :, 0]


def with_shifts(mixture: Mixture) -> Mixture:
    """The same distribution, with as much of the subgroups' means in the factors as they can hold."""
    mixture = mixture.absorbed
    if mixture.loadings is None or len(mixture) == 1:
        return mixture
    shifts = fitted_shifts(mixture, mixture.means)
    values = pack(mixture.means - shifts @ mixture.loadings.T, mixture.precisions)
    return replace(mixture, values=values, shifts=shifts)


def common_coefficients(
    grams: np.ndarray, crosses: np.ndarray, precisions: np.ndarray, covariances: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Generalised least squares for B (p, q) that all subgroups share: sum_k Theta_k (C_k - B G_k) = 0.

    `grams` G are (K, q, q) and `crosses` C are (K, p, q). What they leave undetermined stays at `start`.
    """
    sizes = grams.trace(axis1=1, axis2=2)
    covariance, inverse = (
        np.tensordot(sizes / sizes.sum(), covariances, 1),
        np.linalg.pinv(grams.sum(0), 1e-8),
    )
    return start + conjugate_gradients(
        lambda step: (precisions @ step @ grams).sum(axis=0),
        lambda gradient: covariance @ gradient @ inverse,
        (precisions @ (start @ grams - crosses)).sum(axis=0),
        np.zeros_like(start),
        _GAP,
        1e-28,
    )


def principal_axes(moments: Moments, count: int) -> np.ndarray | None:
    """(p, count): loadings for the pooled covariance as if the variables had no edges, to start from."""
    if not count:
        return None
    pooled = np.tensordot(moments.weights, moments.covariances, 1)
    variances = unique = pooled.diagonal()
    for _ in range(_AXIS_ROUNDS):
        sizes, axes = leading(pooled / outer(np.sqrt(unique)), count)
        loadings = np.sqrt(unique)[:, None] * axes * np.sqrt(np.maximum(sizes - 1, 0.1))
        unique = np.maximum(variances - (loadings**2).sum(axis=1), _LEAST_UNIQUE * variances)
    return loadings


def spectrum(moments: Moments, count: int) -> np.ndarray:
    """The largest eigenvalues of the correlation matrix within subgroups, in falling order."""
    pooled = np.tensordot(moments.weights, moments.covariances, 1)
    return leading(pooled / outer(np.sqrt(diagonal(pooled))), count)[0]


def leading(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest eigenvalues of a symmetric matrix, in falling order, and their eigenvectors."""
    from scipy.linalg import eigh
    from scipy.sparse.linalg import eigsh

    if (p := len(matrix)) > _LANCZOS:
        sizes, axes = eigsh(matrix, count, which="LA", v0=np.cos(np.arange(p)), tol=1e-4)
    else:
        sizes, axes = eigh(matrix, subset_by_index=(p - count, p - 1), check_finite=False)
    return sizes[::-1], axes[:, ::-1]


def by_strength(mixture: Mixture) -> tuple[np.ndarray, np.ndarray]:
    """A basis for the factors, and the diagonal to which it turns L' Theta L in the mean, in falling order.

    The factors are first given unit covariance over all subgroups, so their means count too.
    """
    assert mixture.loadings is not None
    basis: np.ndarray = np.eye(mixture.n_factors)
    if mixture.shifts is not None:
        basis = np.linalg.cholesky(basis + np.cov(mixture.shifts.T, aweights=mixture.weights, bias=True))
    loadings = mixture.loadings @ basis
    sizes, axes = np.linalg.eigh(np.tensordot(mixture.weights, loadings.T @ mixture.precisions @ loadings, 1))
    return basis @ axes[:, ::-1], sizes[::-1]
