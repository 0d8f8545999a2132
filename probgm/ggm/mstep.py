"""One step of the penalised M-step: a proximal step finds the zeros, and Newton's method moves the rest."""

from collections.abc import Iterator

import numpy as np

from probgm.ggm.majorant import Majorant, group_norms, majorise
from probgm.ggm.objective import Objective
from probgm.ggm.quadratic import Operator, Quadratic, conjugate_gradients, gaussian_loss, if_definite
from probgm.ggm.state import Mixture, Moments
from probgm.ggm.support import Support

_NEWTON_ACCURACY = 0.2  # the bound changes after every step, so solving it closely is wasted
_NEWTON_HALVINGS = 8
_GRADIENT_HALVINGS = 30
_ROUNDING = 1e-14


def improve(
    mixture: Mixture, moments: Moments, objective: Objective, tie: Operator = lambda values: values
) -> tuple[Mixture, float]:
    """Parameters at which the expected objective is no lower, and a lower bound on how much it rose.

    `tie` averages over fused components, which then move as one.
    """
    moments = objective.floored(moments)
    bound = majorise(objective, mixture.values, moments.counts.sum())
    before = gaussian_loss(mixture, moments) + bound(mixture.values)
    for values in _trials(Quadratic(mixture, moments), bound, tie):
        trial = if_definite(moments.weights, values)
        if trial is not None:
            gain = before - gaussian_loss(trial, moments) - bound(values)
            if gain >= -_ROUNDING:
                return trial, gain
    return Mixture(moments.weights, mixture.values, mixture.roots), 0.0


def _trials(model: Quadratic, bound: Majorant, tie: Operator) -> Iterator[np.ndarray]:
    """Points to try, the boldest first. The last ones are short proximal steps, which cannot fail to gain."""
    start = bound.origin
    gradient, slopes = tie(model.gradient + bound.force), tie(bound.slopes)
    curvature = tie(model.curvature + bound.stiffness)
    shrunk = bound.shrink(gradient, curvature, slopes)
    step = shrunk + _newton_step(model, bound, shrunk, gradient, tie) - start

    # The Newton step assumed the signs of `shrunk`; a penalised value that would change sides stops at zero.
    signs = np.sign(shrunk) * (slopes > 0)
    for halvings in range(_NEWTON_HALVINGS):
        values = start + step * 0.5**halvings
        values *= values * signs >= 0
        if bound.group_slopes is not None:
            values *= (bound.group_slopes == 0) | (
                np.einsum("kij,kij->ij", values * bound.units**2, shrunk) >= 0
            )
        yield values
    for halvings in range(_GRADIENT_HALVINGS):
        yield bound.shrink(gradient, curvature * 2.0**halvings, slopes)


def _newton_step(
    model: Quadratic, bound: Majorant, shrunk: np.ndarray, gradient: np.ndarray, tie: Operator
) -> np.ndarray:
    """From `shrunk` to the minimum of the quadratic model plus the bound, with zeros and signs held."""
    support = Support((shrunk != 0) | (bound.origin != 0))
    information, inverse = model.on(support)
    shrunk, origin, gradient, stiffness, slopes, curvature = map(
        support.take, (shrunk, bound.origin, gradient, bound.stiffness, bound.slopes, model.curvature)
    )
    moved = shrunk - origin
    gradient = gradient + information(moved) + stiffness * moved + slopes * np.sign(shrunk)
    radial = None
    if bound.group_slopes is not None:
        # s |u x| has gradient s u^2 x / |u x|, and is curved across the direction of x but not along it.
        units, group_slopes = support.take(bound.units), support.take(bound.group_slopes)
        norms = group_norms(shrunk * units)
        norms += norms == 0
        across = group_slopes / norms * units**2
        gradient += across * shrunk
        stiffness = stiffness + across
        radial = np.sqrt(group_slopes / norms**3) * units**2 * shrunk

    def times(direction: np.ndarray) -> np.ndarray:
        bent = information(direction) + stiffness * direction
        if radial is not None:
            bent -= radial * (radial * direction).sum(axis=0)
        return bent

    added = stiffness if radial is None else np.maximum(stiffness - radial**2, 0)
    damping = tie((shrunk != 0) * np.sqrt(curvature / (curvature + added)))

    def precondition(residual: np.ndarray) -> np.ndarray:
        return tie(damping * inverse(damping * tie(residual)))

    return support.packed(conjugate_gradients(times, precondition, gradient, _NEWTON_ACCURACY))
