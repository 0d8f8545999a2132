"""Latent values that are known only to lie in intervals: the mean-field step, in NumPy or JAX."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from probgm.data.arrays import namespace, set_at
from probgm.ggm.components import LOG_2PI
from probgm.ggm.data.levels import Cells
from probgm.ggm.em.state import diagonal, outer, symmetric

_PASSES = 2
_REACH = 5.0  # standard deviations: a normal is never farther from its interval, whose mass would underflow


class Latent(NamedTuple):
    """q of a chunk's latent values, for each component."""

    residuals: np.ndarray  # (K, p, rows), with latent values at their means
    variances: np.ndarray  # (K, d, rows)
    entropy: np.ndarray  # (K, rows): with the second-order term


def condition(precisions: Any, residuals: Any, weights: Any, cells: Cells) -> Latent:
    """q(e_j) is N(e_j - (Theta e)_j / theta_jj, 1 / (w theta_jj)) within its interval, at the others' means.

    For any q, log g(E[d]) plus the entropy is a lower bound on the log probability of the intervals, since a
    scale mixture's log g is convex. Its gap grows with the correlations, which spare subgroups would lower.
    So the next term of Plefka's expansion is added: sum_{i != j} (w theta_ij)^2 v_i v_j / 4, for the
    variances v of q.
    `residuals` (K, p, rows) are at the coded values, and `weights` are w = E[u | x], (K, rows) or a number.
    """
    xp, at = namespace(residuals), (slice(None), cells.columns)
    coded, rows = residuals[at], precisions[at]
    thetas = precisions[:, cells.columns, cells.columns][:, :, None]
    latent = cells.above > cells.below
    sd = (thetas * xp.reshape(weights * xp.ones_like(coded[:, 0]), (len(coded), 1, -1))) ** -0.5
    middle = coded + (cells.above + cells.below) / 2
    half = xp.where(latent, (cells.above - cells.below) / 2 / sd, 1.0)
    means = coded
    for _ in range(_PASSES):
        offset = (means - rows @ residuals / thetas - middle) / sd
        # Mirrored so that the interval lies in the lower tail, where its mass is accurate.
        near = xp.maximum(half - xp.abs(offset), -_REACH)
        far = xp.maximum(near - 2 * half, -2 * _REACH)
        mass = _normal_cdf(near) - _normal_cdf(far)
        at_near, at_far = (xp.exp(-0.5 * (end * end + LOG_2PI)) / mass for end in (near, far))
        shift = at_far - at_near
        means = xp.where(latent, middle + xp.where(offset < 0, -sd, sd) * (half - near + shift), coded)
        residuals = set_at(residuals, at, means)
    square = 1 + far * at_far - near * at_near
    entropy = xp.log(mass * sd) + 0.5 * (LOG_2PI + square)
    variances = latent * sd * sd * (square - shift * shift)
    weighted = variances / (sd * sd * thetas)
    coupling = (weighted * (between(precisions, cells) ** 2 @ weighted)).sum(axis=1) / 4
    return Latent(residuals, variances, (latent * entropy).sum(axis=1) + coupling)


def between(precisions: Any, cells: Cells) -> Any:
    """(K, d, d): the precisions among the latent columns, without the diagonal."""
    return precisions[:, cells.columns[:, None], cells.columns] * (1 - np.eye(len(cells.columns)))


def definite(covariances: np.ndarray) -> np.ndarray:
    """(K, p, p) moments without the negative variances that the expansion can give."""
    variances = diagonal(covariances)  # rounding can take a constant column's below zero
    spreads = outer(np.sqrt(np.maximum(variances, 1e-12 * np.abs(variances).max(axis=0)))) + 1e-300
    sizes, axes = np.linalg.eigh(covariances / spreads)
    if sizes.min() > -1e-8:
        return covariances
    return symmetric(axes * np.abs(sizes)[:, None] @ axes.mT) * spreads


def truncated_draws(
    centres: np.ndarray, sd: np.ndarray, lower: np.ndarray, upper: np.ndarray, uniforms: np.ndarray
) -> np.ndarray:
    """Draws from N(centre, sd^2) within (lower, upper)."""
    centres = np.clip(centres, lower - _REACH * sd, upper + _REACH * sd)
    low, high = special.ndtr((lower - centres) / sd), special.ndtr((upper - centres) / sd)
    return centres + sd * special.ndtri(low + uniforms * (high - low))


def _normal_cdf(values: Any) -> Any:
    if isinstance(values, np.ndarray):
        return special.ndtr(values)
    from jax.scipy.special import ndtr

    return ndtr(values)
