"""Criteria that compare fits with different subgroups and zeros, on the deviance scale. Lower is better."""

from typing import NamedTuple

import numpy as np

from probgm.ggm.em.objective import Objective
from probgm.ggm.em.quadratic import Quadratic, conjugate_gradients, gaussian_loss, if_definite
from probgm.ggm.em.rows import Rows
from probgm.ggm.em.state import Mixture, Moments, diagonal
from probgm.ggm.em.support import Operator
from probgm.ggm.selection.structure import Complexity, Structure, as_fitted, revised, with_ties

GAMMA = 0.5  # the usual share of the penalty for the pattern of edges, in the extended BIC and in MDL
_CORRELATED = 1.5  # the mean variance inflation
_NEAR = 0.1  # after a step this long for each variable, by the information's diagonal, the next gains little
_FEW_VALUES = 700
_REFIT_STEPS = 10
_REFIT_SHARES = (1, 0.6, 0.3, 0.12, 0.05)  # of a step
_CLEARANCE = 1.3  # a step must stay positive definite at this length: Newton is slow to leave the boundary
_REFIT_GAP = 0.05
_STALLED = 0.12  # a step cut to this share is not worth solving closely
_STALLED_GAP = 0.3
_MOST_STALLS = 2
_REFIT_NATS = 0.05


class Score(NamedTuple):
    fitted: float  # of the fit, with the edges that it has and their whole penalty
    partition: float  # of its subgroups, with the best edges that were found for them
    complexity: float = 0.0  # these three are those of `Complexity`
    edge_pattern: float = 0.0
    edge_values: float = 0.0

    def criterion(self, gamma: float) -> float:
        """For networks, with a share gamma of the penalty for the pattern of edges.

        At the whole penalty far more true edges are lost than false ones kept out. Yet m edges among N pairs
        never cost less than 2 log (N choose m), or with few samples chance alone would pay for them.
        """
        return self.fitted - min((1 - gamma) * self.edge_pattern, self.edge_values)

    def plus(self, cost: float) -> Score:
        return self._replace(fitted=self.fitted + cost, partition=self.partition + cost)


class _Option(NamedTuple):
    bound: float  # the criterion with the responsibilities held, up to a constant
    complexity: Complexity
    fit: Mixture
    structure: Structure


def bic(mixture: Mixture, moments: Moments, rows: Rows, gamma: float = 0.0) -> float:
    """-2 log likelihood + log(n) for every weight, non-zero mean, variance and edge.

    The extended BIC of Foygel and Drton (2010) adds 4 gamma log(p) for every edge.
    The likelihood is that of the unpenalised refit. The penalty shrinks small subgroups most, so the
    fit's own likelihood would favour merging them.
    """
    refit = _refit(Quadratic(mixture, moments), moments, as_fitted(mixture), _REFIT_NATS / len(rows), _NEAR)
    k, p = mixture.means.shape
    edges = (np.count_nonzero(mixture.precisions) - k * p) / 2
    free = k - 1 + np.count_nonzero(mixture.means) + k * p + edges
    return float(
        -2 * rows.log_likelihood(refit or mixture) + free * np.log(len(rows)) + 4 * gamma * edges * np.log(p)
    )


def description_length(
    mixture: Mixture, moments: Moments, rows: Rows, objective: Objective, revise: bool, tolerance: float
) -> Score:
    """The BIC of a fit's structure, plus twice the nats needed to say what that structure is.

    The structure is which parameters are zero, and which are the same in the subgroups that have them.
    Those are counted once, and the likelihood is that of a refit in which they really are equal and
    nothing is shrunk. So a subgroup is penalised for how it differs, and gains nothing by overfitting the
    rest.

    With `revise`, subgroups are judged with better edges than the fit's if there are any.
    """
    n, counts, floored = len(rows), moments.counts, objective.floored(moments)

    def option(model: Quadratic, structure: Structure) -> _Option:
        fit = _refit(model, floored, structure, tolerance / 10, _NEAR)
        complexity = structure.complexity(counts)
        if fit is None:
            return _Option(np.inf, complexity, mixture, structure)
        return _Option(2 * n * gaussian_loss(fit, floored) + complexity.total, complexity, fit, structure)

    def exact(chosen: _Option) -> float:
        prior = 0.0 if objective.prior is None else objective.prior.log_kernel(chosen.fit)
        return float(chosen.complexity.total - 2 * (rows.log_likelihood(chosen.fit) + prior))

    model, plain, tied = Quadratic(mixture, floored), as_fitted(mixture), with_ties(mixture, counts)
    best = option(model, tied)
    if tied.common.any() and (best.bound == np.inf or mixture.inflation.mean() > _CORRELATED):
        # Ties among the edges of strongly correlated variables can cost more than their separate tests say.
        best = min(best, option(model, plain), key=lambda each: each.bound)
    partition = fitted = exact(best)
    if revise:
        model = Quadratic(best.fit, floored)
        other = option(model, revised(best.structure, model, counts))
        if other.bound < best.bound:
            partition = min(exact(other), partition)
    score = Score(fitted, partition, *best.complexity)
    if rows.design is None:
        return score
    return score.plus(_effects_volume(best.fit, rows.in_memory.responsibilities(best.fit), rows))


def _effects_volume(mixture: Mixture, shares: np.ndarray, rows: Rows) -> float:
    """The log determinant of the information about the covariates' effects, less its log n for each.

    This is the term of restricted maximum likelihood. Without it, many covariates would fit a few samples
    closely, and those would pass for a subgroup of small variance. Subgroups are pooled variable by
    variable, along the Cholesky factor.
    """
    assert rows.design is not None
    grams = (rows.design.T * shares[:, None]) @ rows.design / shares.shape[1]
    precisions = diagonal(np.linalg.cholesky(mixture.marginal_precisions)) ** 2 * rows.usual[1]
    ridge = 1e-9 * np.eye(grams.shape[1])  # a sample of the rows can lack a category
    return sum(np.linalg.slogdet(np.tensordot(own, grams, 1) + ridge)[1] for own in precisions.T)


def refit_on_support(mixture: Mixture, moments: Moments) -> Mixture:
    """The unpenalised fit to `moments` that has the zeros of `mixture`."""
    mixture = mixture.moved(moments.weights, mixture.values)
    return _refit(Quadratic(mixture, moments), moments, as_fitted(mixture), 1e-14, 1e-6) or mixture


def _refit(
    model: Quadratic, moments: Moments, structure: Structure, enough: float, near: float
) -> Mixture | None:
    """Damped Newton steps to the unpenalised fit with a structure, until one is shorter than `near`.

    The model's mixture need not have the structure. It has once a full step is taken, and if no full step
    is positive definite there is no answer.
    """
    support = structure.support
    reached = np.array_equal(structure.values, support.take(model.mixture.values))
    exact, share, stalled = None, 1.0, 0
    if model.mixture.inflation.mean() > _CORRELATED and (unknowns := structure.unknowns).max() <= _FEW_VALUES:
        exact = model.exact_inverse(support, unknowns)  # or conjugate gradients would need many steps
    for _ in range(_REFIT_STEPS):
        mixture, inverse = model.mixture, exact or _projected_inverse(model, structure)
        now = support.take(mixture.values)
        information, gradient = model.information(support, now != 0), model.gradient(support)
        gap = _REFIT_GAP if share > _STALLED else _STALLED_GAP
        step = conjugate_gradients(information, inverse, gradient, structure.values - now, gap, enough)
        bar = gaussian_loss(mixture, moments) if reached else np.inf
        for share in _REFIT_SHARES:
            values, beyond = (now + step * x for x in (share, share * _CLEARANCE))
            if if_definite(mixture, mixture.weights, support.packed(beyond)) is not None:
                trial = mixture.moved(mixture.weights, support.packed(values))
                if (gain := bar - gaussian_loss(trial, moments)) >= 0:
                    break
        else:
            break
        reached, stalled = reached or share == 1, stalled + (share <= _STALLED)
        if not reached and stalled > _MOST_STALLS:
            break
        short = np.vdot(step * model.curvature(support), step) < support.p * near**2
        if share == 1 and (short or gain < 10 * enough):
            return trial
        model = Quadratic(trial, moments)
        if reached:
            structure = structure._replace(values=values)
    return model.mixture if reached else None


def _projected_inverse(model: Quadratic, structure: Structure) -> Operator:
    """Roughly the inverse of the information among a structure's free values."""
    support, present, common = structure.support, structure.values != 0, structure.common
    own, shared = present & ~common, (present & common) / np.sqrt(np.maximum(present.sum(axis=0), 1))
    inverse = model.rough_inverse(support, present)

    def project(values: np.ndarray) -> np.ndarray:
        return own * values + shared * (shared * values).sum(axis=0)

    return lambda residual: project(inverse(project(residual)))
