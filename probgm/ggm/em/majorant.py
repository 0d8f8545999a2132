"""A convex upper bound on the penalty that touches it at the current parameters.

Each concave pen is replaced by its tangent (the local linear approximation), which leaves a weighted
sparse group lasso. Each fusion distance d is then bounded by a quadratic about the two components'
midpoint, which separates the components.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from probgm.ggm.em.objective import Cost

_TINY = 1e-150


@dataclass(frozen=True, eq=False)
class Majorant:
    """sum slopes |x| + sum_ij group_slopes |units x|_2 + sum (ridge_gradient e + ridge e^2 / 2) + constant.

    The parameters x are (K, p + m), and e = x - origin.
    """

    slopes: np.ndarray  # (K, p + m)
    group_slopes: np.ndarray | None  # (p + m,)
    units: np.ndarray  # (K or 1, p + m)
    ridge: np.ndarray  # (K, p + m)
    ridge_gradient: np.ndarray  # (K, p + m)
    origin: np.ndarray

    def __call__(self, values: np.ndarray) -> float:
        step = values - self.origin
        total = np.vdot(self.slopes, np.abs(values)) + np.vdot(
            step, self.ridge_gradient + 0.5 * self.ridge * step
        )
        if self.group_slopes is not None:
            total += np.vdot(self.group_slopes, group_norms(values * self.units))
        return float(total)

    def take(self, kept: np.ndarray) -> Majorant:
        """Among some of the parameters."""
        parts: list[Any] = [x if x is None else x.take(kept, axis=-1) for x in vars(self).values()]
        return Majorant(*parts)

    def shrink(self, gradient: np.ndarray, curvature: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """The proximal gradient step from `origin`, which sets parameters and whole edges to exactly zero.

        x = soft(origin - gradient / curvature, slopes / curvature), and then each edge across the subgroups
        is multiplied by max(1 - group_slope / (curvature |x|), 0). All are (K, p + m).
        """
        if self.group_slopes is None:
            return _soft_threshold(self.origin - gradient / curvature, slopes / curvature)
        # Shrinking a group has a closed form only if its members share a curvature, in the penalty's units.
        squares = self.units**2 + _TINY
        common = (curvature / squares).max(axis=0)
        curvature = np.where(self.group_slopes > 0, common * squares, curvature)
        values = _soft_threshold(self.origin - gradient / curvature, slopes / curvature)
        norms = group_norms(values * self.units) + _TINY
        return values * np.maximum(1 - self.group_slopes / (common * norms), 0)


def group_norms(sizes: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("k...,k...->...", sizes, sizes))


def _soft_threshold(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return values - np.minimum(np.maximum(values, -thresholds), thresholds)


def majorise(cost: Cost, values: np.ndarray, n: float) -> Majorant:
    """The bound on P, and on the means' base prior over n, at (K, p + m) `values`.

    pen(t) <= pen(t0) + pen'(t0) (t - t0) for each size t, and d <= (d^2 + d0^2) / (2 d0) for each distance.
    """
    objective, support = cost.objective, cost.support
    slope, lambdas, p = objective.penalty.slope, objective.lambdas, support.p
    units = cost.units(values)
    sizes = np.abs(values) * units

    slopes = np.zeros_like(values)
    if lambdas.means:
        slopes[:, :p] = slope(sizes[:, :p], lambdas.means)
    if lambdas.edges:
        slopes[:, p:] = slope(sizes[:, p:], lambdas.edges)
    slopes *= units

    group_slopes = None
    if lambdas.sharing:
        group_slopes = slope(group_norms(sizes), lambdas.sharing) * (units[0] > 0)
        group_slopes[:p] = 0

    ridge, ridge_gradient = np.zeros_like(values), np.zeros_like(values)
    if objective.prior is not None:
        ridge[:, :p] = 1 / (n * objective.prior.spread**2)
        ridge_gradient[:, :p] = ridge[:, :p] * (values[:, :p] - objective.prior.centre)
    if cost.anchors is not None:  # a larger scale makes every edge smaller: this is to first order
        ridge_gradient[:, p:] -= cost.pull(values) * cost.anchors
    if lambdas.fusion and len(values) > 1:
        fused, distances = cost.fused, cost.distances(values)
        fusion_weights = slope(distances, lambdas.fusion) * (distances > 0) / (distances + _TINY)
        laplacian = np.diag(fusion_weights.sum(axis=1)) - fusion_weights
        ridge[:, fused] += 2 * fusion_weights.sum(axis=1)[:, None]
        ridge_gradient[:, fused] += laplacian @ values[:, fused]
    return Majorant(slopes, group_slopes, units, ridge, ridge_gradient, values)
