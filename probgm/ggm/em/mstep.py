"""One step of the penalised M-step: a proximal step finds the zeros, and Newton's method moves the rest."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from probgm.ggm.em.factors import improve_loadings
from probgm.ggm.em.majorant import Majorant, group_norms, majorise
from probgm.ggm.em.objective import Objective
from probgm.ggm.em.quadratic import Quadratic, conjugate_gradients, gaussian_loss, if_definite
from probgm.ggm.em.state import Mixture, Moments
from probgm.ggm.em.support import Operator, Support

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
    as one. Any loadings take their own step first. The moments have the base prior's floor.
    """
    loss, gained, n = gaussian_loss(mixture, moments), 0.0, moments.counts.sum()
    if mixture.loadings is not None:
        mixture = improve_loadings(mixture, moments)
        gained = loss - (loss := gaussian_loss(mixture, moments))
    model = Quadratic(mixture, moments)
    support = _in_play(model, objective)
    start, exact = support.take(mixture.values), objective.on(support)
    bound = majorise(exact, start, n)
    cost = bound if objective.anchors is None else partial(exact, n=n)
    before = loss + cost(start)
    for values in _trials(model, support, bound, tie):
        trial = if_definite(mixture, moments.weights, support.packed(values))
        if trial is not None:
            gain = before - gaussian_loss(trial, moments) - cost(values)
            if gain >= -_ROUNDING:
                return trial, gained + gain
    return replace(mixture, weights=moments.weights), gained


def _in_play(model: Quadratic, objective: Objective) -> Support:
    """The parameters that are not zero, and all that could leave it.

    An absent edge stays so unless the norm over subgroups of its gradient, in the penalty's units, passes the
    sum of its two slopes at zero. So this is the step's only look at every pair.
    """
    lambdas, support, scales = objective.lambdas, model.mixture.support, model.weights[:, 0] / 2
    slopes = (objective.penalty.slope(np.zeros(1), x)[0] for x in (lambdas.edges, lambdas.sharing) if x)
    if objective.anchors is None:
        squares = model.misfit**2
    else:
        cost, values = objective.on(support), support.take(model.mixture.values)
        squares = (cost.pull(values)[:, 0] / scales)[:, None, None] * objective.anchors
        squares -= model.misfit
        squares *= squares
        scales = scales * cost.growth(values)[:, 0]
    squares *= objective.inverse_squares
    norms = scales**2 @ squares.reshape(len(scales), -1)
    return support.joined(norms.reshape(support.p, -1) >= sum(slopes) ** 2)


def _trials(model: Quadratic, support: Support, bound: Majorant, tie: Operator) -> Iterator[np.ndarray]:
    """Points to try, the farthest first. The last are short proximal steps, which cannot fail to gain."""
    gradient, slopes = tie(model.gradient(support) + bound.ridge_gradient), tie(bound.slopes)
    own = model.curvature(support)
    curvature = tie(own + bound.ridge)
    shrunk = bound.shrink(gradient, curvature, slopes)
    admitted = _admitted(support, shrunk, bound.origin, curvature)
    entering = shrunk * admitted
    moving = (entering != 0) | (bound.origin != 0)
    narrow, kept = support.narrowed(moving)
    orthant = _Orthant(
        (model.information(narrow, moving), model.rough_inverse(narrow, moving)),
        bound.take(kept),
        gradient.take(kept, 1),
        entering.take(kept, 1),
        own.take(kept, 1),
        tie,
    )
    for short in orthant.trials():
        values = np.zeros_like(gradient)
        values[:, kept] = short
        yield values
    for halvings in range(_GRADIENT_HALVINGS):
        yield bound.shrink(gradient * admitted, curvature * 2.0**halvings, slopes)


def _admitted(
    support: Support, shrunk: np.ndarray, start: np.ndarray, curvature: np.ndarray
) -> np.ndarray | bool:
    """Of the edges that would leave zero, only each variable's strongest few.

    Among correlated variables thousands seem needed until the first ones are in. Letting them all in
    ruins the Newton step, and a concave penalty would never remove those that grew large meanwhile.
    """
    absent, k, p = (start == 0) & support.is_edge, len(start), support.p
    if np.count_nonzero(shrunk * absent) <= k * p:
        return True
    gains = support.packed(shrunk**2 * curvature * absent)
    quota = min(1 + int(np.count_nonzero(start[:, p:])) // (4 * k * p), p)
    chosen = np.logical_or.reduce((gains >= np.partition(gains, -quota)[:, :, [-quota]]) & (gains > 0))
    return ~absent | support.take(chosen) | chosen[support.columns + 1, support.rows]


class _Orthant:
    """The quadratic model plus the bound, where no parameter changes sign and the sum is therefore smooth.

    A parameter at zero may move only if `entering` is not zero there, and only to that side.
    """

    def __init__(
        self,
        operators: tuple[Operator, Operator],
        bound: Majorant,
        gradient: np.ndarray,
        entering: np.ndarray,
        curvature: np.ndarray,
        tie: Operator,
    ) -> None:
        self.information, self.inverse = operators
        self.tie, self.origin, slopes = tie, bound.origin, tie(bound.slopes)
        heading = np.where(self.origin != 0, self.origin, entering)
        self.free, self.signs = heading != 0, np.sign(heading) * (slopes > 0)
        self.gradient = gradient + slopes * self.signs
        self.ridge, self.radial = bound.ridge.copy(), np.zeros_like(heading)
        if bound.group_slopes is not None:
            # s |u x| has gradient s u^2 x / |u x|, and is curved across the direction of x but not along it.
            units, group_slopes = bound.units, bound.group_slopes
            anchor = np.where(self.origin.any(axis=0), self.origin, entering)
            norms = group_norms(anchor * units)
            norms += norms == 0
            across = group_slopes / norms * units**2
            self.gradient += across * anchor
            self.ridge += across
            self.radial = np.sqrt(group_slopes / norms**3) * units**2 * anchor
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
            yield values * ~(self._crossed(values) | dropped)
        for direction in (step, plain) if np.vdot(step, self.gradient) < 0 else (plain,):
            for halvings in range(1, _NEWTON_HALVINGS):
                values = self.origin + direction * 0.5**halvings
                yield values * ~self._crossed(values)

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
