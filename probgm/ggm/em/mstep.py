"""One step of the penalised M-step: a proximal step finds the zeros, and Newton's method moves the rest."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from probgm.ggm.em.factors import improve_loadings
from probgm.ggm.em.majorant import Majorant, group_norms, majorise
from probgm.ggm.em.objective import Objective
from probgm.ggm.em.quadratic import Operator, Quadratic, conjugate_gradients, gaussian_loss, if_definite
from probgm.ggm.em.state import Mixture, Moments, pack
from probgm.ggm.em.support import Support

_NEWTON_GAP = 0.3  # the bound changes after every step, so solving it closely is wasted
_NEWTON_HALVINGS = 8
_GRADIENT_HALVINGS = 30
_ROUNDING = 1e-14
_PIVOTS = 2


def improve(
    mixture: Mixture, moments: Moments, objective: Objective, tie: Operator = lambda values: values
) -> tuple[Mixture, float]:
    """Parameters at which the expected objective is no lower, and a lower bound on how much it rose.

    pi_k = n_k / n. The (K, p + 1, p) means and precisions take one step that lowers `gaussian_loss` plus the
    majorant of P: x - H^-1 g on the non-zero parameters, for that sum's gradient g and expected Hessian H,
    shortened until it gains and is positive definite. `tie` averages over fused components, which then move
    as one. Any loadings take their own step first.
    """
    moments, gained = objective.floored(moments), 0.0
    if mixture.loadings is not None:
        gained = gaussian_loss(mixture, moments)
        mixture = improve_loadings(mixture, moments)
        gained -= gaussian_loss(mixture, moments)
    bound = majorise(objective, mixture.values, moments.counts.sum())
    cost = bound if objective.anchors is None else partial(objective.cost, n=moments.counts.sum())
    before = gaussian_loss(mixture, moments) + cost(mixture.values)
    for values in _trials(Quadratic(mixture, moments), bound, tie):
        trial = if_definite(mixture, moments.weights, values)
        if trial is not None:
            gain = before - gaussian_loss(trial, moments) - cost(values)
            if gain >= -_ROUNDING:
                return trial, gained + gain
    return replace(mixture, weights=moments.weights), gained


def _trials(model: Quadratic, bound: Majorant, tie: Operator) -> Iterator[np.ndarray]:
    """Points to try, the farthest first. The last are short proximal steps, which cannot fail to gain."""
    start = bound.origin
    gradient, slopes = tie(model.gradient + bound.ridge_gradient), tie(bound.slopes)
    curvature = tie(model.curvature + bound.ridge)
    shrunk = bound.shrink(gradient, curvature, slopes)
    admitted = _admitted(shrunk, start, curvature)
    yield from _Orthant(model, bound, gradient, shrunk * admitted, tie).trials()
    for halvings in range(_GRADIENT_HALVINGS):
        yield bound.shrink(gradient * admitted, curvature * 2.0**halvings, slopes)


def _admitted(shrunk: np.ndarray, start: np.ndarray, curvature: np.ndarray) -> np.ndarray | bool:
    """Of the edges that would leave zero, only each variable's strongest few.

    Among correlated variables thousands seem needed until the first ones are in. Letting them all in
    ruins the Newton step, and a concave penalty would never remove those that grew large meanwhile.
    """
    absent, p = start[:, 1:] == 0, start.shape[2]
    entering = shrunk[:, 1:] * absent
    if np.count_nonzero(entering) <= len(start) * p:
        return True
    gains = entering**2 * curvature[:, 1:]
    quota = min(1 + int(p * (1 - absent.mean())) // 4, p)
    strongest = (gains >= np.partition(gains, -quota)[:, :, [-quota]]) & (gains > 0)
    chosen = strongest.any(axis=0)
    return pack(np.ones(start[:, 0].shape, bool), ~absent | chosen | chosen.T)


class _Orthant:
    """The quadratic model plus the bound, where no parameter changes sign and the sum is therefore smooth.

    A parameter at zero may move only if `entering` is not zero there, and only to that side.
    """

    def __init__(
        self, model: Quadratic, bound: Majorant, gradient: np.ndarray, entering: np.ndarray, tie: Operator
    ) -> None:
        self.support = support = Support((entering != 0) | (bound.origin != 0))
        self.information, self.inverse = model.on(support)
        self.tie, self.origin = tie, support.take(bound.origin)
        entering, slopes = support.take(entering), tie(support.take(bound.slopes))
        heading = np.where(self.origin != 0, self.origin, entering)
        self.free, self.signs = heading != 0, np.sign(heading) * (slopes > 0)
        self.gradient = support.take(gradient) + slopes * self.signs
        self.ridge, self.radial = support.take(bound.ridge), np.zeros_like(heading)
        if bound.group_slopes is not None:
            # s |u x| has gradient s u^2 x / |u x|, and is curved across the direction of x but not along it.
            units, group_slopes = support.take(bound.units), support.take(bound.group_slopes)
            anchor = np.where(self.origin.any(axis=0), self.origin, entering)
            norms = group_norms(anchor * units)
            norms += norms == 0
            across = group_slopes / norms * units**2
            self.gradient += across * anchor
            self.ridge += across
            self.radial = np.sqrt(group_slopes / norms**3) * units**2 * anchor
        curvature = support.take(model.curvature)
        self.damping = tie(np.sqrt(curvature / (curvature + np.maximum(self.ridge - self.radial**2, 0))))

    def trials(self) -> Iterator[np.ndarray]:
        """Newton's step with what it carries past zero held there and the rest solved again; then shorter."""
        free = self.free
        step = plain = self._solve(np.zeros_like(self.origin), free)
        for _ in range(_PIVOTS):
            crossed = self._crossed(self.origin + step)
            if not crossed.any():
                break
            free = free & ~crossed
            step = self._solve(np.where(free, step, -self.origin), free)
        # A shortened step would leave every edge that is leaving a little above zero, and they would pile up.
        for halvings in range(3):
            values = self.origin + step * 0.5**halvings
            dropped = ~free & self._crossed(self.origin + plain * 0.5**halvings)
            yield self.support.packed(values * ~(self._crossed(values) | dropped))
        for direction in (step, plain) if np.vdot(step, self.gradient) < 0 else (plain,):
            for halvings in range(1, _NEWTON_HALVINGS):
                values = self.origin + direction * 0.5**halvings
                yield self.support.packed(values * ~self._crossed(values))

    def _crossed(self, values: np.ndarray) -> np.ndarray:
        return (values * self.signs < 0) | ((values * self.radial).sum(axis=0) < 0)

    def _times(self, direction: np.ndarray) -> np.ndarray:
        along = self.radial * (self.radial * direction).sum(axis=0)
        return self.information(direction) + self.ridge * direction - along

    def _solve(self, step: np.ndarray, free: np.ndarray) -> np.ndarray:
        """From `step`, towards the minimum over the `free` parameters."""
        damping, tie = self.damping * free, self.tie

        def precondition(residual: np.ndarray) -> np.ndarray:
            return tie(damping * self.inverse(damping * tie(residual)))

        return conjugate_gradients(self._times, precondition, self.gradient, step, _NEWTON_GAP, 1e-28)
