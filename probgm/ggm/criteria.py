"""Criteria that compare fits with different subgroups and zeros. Lower is better; the unit is -2 nats."""

from typing import NamedTuple

import numpy as np

from probgm.ggm.objective import Objective
from probgm.ggm.quadratic import Quadratic, conjugate_gradients, gaussian_loss, if_definite
from probgm.ggm.rows import Rows
from probgm.ggm.state import Mixture, Moments
from probgm.ggm.structure import Structure, as_fitted, revised, with_ties
from probgm.ggm.support import Support

_REFIT_GAP = 0.02
_REFIT_NATS = 0.05


class Score(NamedTuple):
    criterion: float  # of the fit, with the edges that it has
    partition: float  # of its subgroups, with the best edges that were found for them


class _Option(NamedTuple):
    bound: float  # the criterion with the responsibilities held, up to a constant
    price: float
    fit: Mixture
    common: np.ndarray


def bic(mixture: Mixture, rows: Rows) -> float:
    """-2 log likelihood + log(n) for every weight, non-zero mean, variance and edge."""
    k, p = mixture.means.shape
    free = k - 1 + np.count_nonzero(mixture.means) + (np.count_nonzero(mixture.precisions) + k * p) / 2
    return float(-2 * rows.log_density(mixture).sum() + free * np.log(len(rows)))


def extended_bic(mixture: Mixture, moments: Moments, rows: Rows, objective: Objective, revise: bool) -> Score:
    """The BIC of a fit's structure, plus twice the nats needed to say what that structure is.

    The structure is which parameters are zero, and which are the same in the subgroups that have them.
    Those are counted once, and the likelihood is that of a refit in which they really are equal and
    nothing is shrunk. So a subgroup pays for how it differs, and gains nothing by overfitting the rest.
    With `revise`, the partition is scored with better edges than the fit's, if there are any.
    """
    n, counts, floored = len(rows), moments.counts, objective.floored(moments)

    def refit(model: Quadratic, structure: Structure) -> _Option:
        step = _refit_step(model, structure, _REFIT_NATS / n)
        refitted = if_definite(mixture.weights, model.mixture.values + step)
        return option(mixture, plain) if refitted is None else option(refitted, structure)

    def option(fit: Mixture, structure: Structure) -> _Option:
        price = structure.price(counts)
        return _Option(2 * n * gaussian_loss(fit, floored) + price, price, fit, structure.common)

    def exact(chosen: _Option) -> float:
        prior = 0.0 if objective.prior is None else objective.prior.log_kernel(chosen.fit)
        return float(chosen.price - 2 * (rows.log_density(chosen.fit).sum() + prior))

    model, plain, tied = Quadratic(mixture, floored), as_fitted(mixture), with_ties(mixture, counts)
    best = refit(model, tied)
    # Ties among the edges of strongly correlated variables can cost more than their separate tests say.
    unrefitted = option(mixture, plain)
    if best.bound > unrefitted.bound - (unrefitted.price - best.price) / 4:
        best = min(best, unrefitted, refit(model, plain), key=lambda each: each.bound)
    criterion = partition = exact(best)
    if revise:
        model = Quadratic(best.fit, floored)
        other = refit(model, revised(Structure(best.fit.values, best.common), model, counts))
        if other.bound < best.bound:
            partition = min(exact(other), criterion)
    return Score(criterion, partition)


def _refit_step(model: Quadratic, structure: Structure, enough: float) -> np.ndarray:
    """One Newton step from the model's mixture to the unpenalised fit with a structure."""
    mixture = model.mixture
    support = Support((mixture.values != 0) | (structure.values != 0))
    information, inverse = model.on(support)
    start, common = support.take(structure.values), support.take(structure.common)
    present = start != 0
    own, shared = present & ~common, (present & common) / np.sqrt(np.maximum(present.sum(axis=0), 1))

    def project(values: np.ndarray) -> np.ndarray:
        return own * values + shared * (shared * values).sum(axis=0)

    def precondition(residual: np.ndarray) -> np.ndarray:
        return project(inverse(project(residual)))

    gradient, step = support.take(model.gradient), start - support.take(mixture.values)
    return support.packed(conjugate_gradients(information, precondition, gradient, step, _REFIT_GAP, enough))


def refit_on_support(mixture: Mixture, moments: Moments) -> Mixture:
    """The unpenalised fit to `moments` that has the zeros of `mixture`, by damped Newton steps."""
    mixture = Mixture.of(moments.weights, mixture.values)
    for _ in range(50):
        loss = gaussian_loss(mixture, moments)
        step = _refit_step(Quadratic(mixture, moments), as_fitted(mixture), 1e-14)
        trials = (
            if_definite(mixture.weights, mixture.values + step * 0.5**halvings) for halvings in range(20)
        )
        better = next((t for t in trials if t is not None and gaussian_loss(t, moments) < loss - 1e-12), None)
        if better is None:
            break
        mixture = better
    return mixture
