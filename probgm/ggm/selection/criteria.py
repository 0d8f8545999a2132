"""Criteria that compare fits with different subgroups and zeros, on the deviance scale. Lower is better."""

from typing import NamedTuple

import numpy as np

from probgm.ggm.em.objective import Objective
from probgm.ggm.em.quadratic import Quadratic, conjugate_gradients, gaussian_loss, if_definite
from probgm.ggm.em.rows import Rows
from probgm.ggm.em.state import Mixture, Moments, diagonal
from probgm.ggm.em.support import Support
from probgm.ggm.selection.structure import Complexity, Structure, as_fitted, revised, with_ties

GAMMA = 0.5  # the usual share of the penalty for the pattern of edges, in the extended BIC and in MDL
_CORRELATED = 1.5  # the mean variance inflation
_NEAR = 0.1  # after a step that changes the diagonal this little, the next one gains next to nothing
_REFIT_STEPS = 10
_REFIT_HALVINGS = 5
_REFIT_GAP = 0.05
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

    def plus(self, cost: float) -> "Score":
        return self._replace(fitted=self.fitted + cost, partition=self.partition + cost)


class _Option(NamedTuple):
    bound: float  # the criterion with the responsibilities held, up to a constant
    complexity: Complexity
    fit: Mixture
    common: np.ndarray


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
    mixture: Mixture, moments: Moments, rows: Rows, objective: Objective, revise: bool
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
        fit = _refit(model, floored, structure, _REFIT_NATS / n, _NEAR)
        complexity = structure.complexity(counts)
        if fit is None:
            return _Option(np.inf, complexity, mixture, structure.common)
        return _Option(
            2 * n * gaussian_loss(fit, floored) + complexity.total, complexity, fit, structure.common
        )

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
        other = option(model, revised(Structure(best.fit.values, best.common), model, counts))
        if other.bound < best.bound:
            partition = min(exact(other), partition)
    return Score(fitted, partition, *best.complexity)


def refit_on_support(mixture: Mixture, moments: Moments) -> Mixture:
    """The unpenalised fit to `moments` that has the zeros of `mixture`."""
    mixture = mixture.moved(moments.weights, mixture.values)
    return _refit(Quadratic(mixture, moments), moments, as_fitted(mixture), 1e-14, 1e-6) or mixture


def _refit(
    model: Quadratic, moments: Moments, structure: Structure, enough: float, near: float
) -> Mixture | None:
    """Damped Newton steps to the unpenalised fit with a structure, until one moves the diagonal by `near`.

    The model's mixture need not have the structure. It has once a full step is taken, and if no full step
    is positive definite there is no answer.
    """
    reached = np.array_equal(structure.values, model.mixture.values)
    for _ in range(_REFIT_STEPS):
        mixture, step = model.mixture, _refit_step(model, structure, enough)
        bar = gaussian_loss(mixture, moments) if reached else np.inf
        for halvings in range(_REFIT_HALVINGS):
            trial = if_definite(mixture, mixture.weights, mixture.values + step * 0.5**halvings)
            if trial is not None and gaussian_loss(trial, moments) <= bar:
                break
        else:
            break
        reached = reached or halvings == 0
        moved = np.log(diagonal(trial.precisions) / diagonal(mixture.precisions))
        if halvings == 0 and np.sqrt((moved**2).mean()) < near:
            return trial
        model = Quadratic(trial, moments)
        if reached:
            structure = structure._replace(values=trial.values)
    return model.mixture if reached else None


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
