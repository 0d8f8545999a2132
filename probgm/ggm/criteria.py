"""Criteria that compare fits with different subgroups and zeros. Lower is better; the unit is -2 nats."""

import numpy as np
from scipy.special import gammaln

from probgm.ggm.objective import Objective
from probgm.ggm.quadratic import Quadratic, conjugate_gradients, gaussian_loss, if_definite
from probgm.ggm.rows import Rows
from probgm.ggm.state import Mixture, Moments, diagonal, outer, pack
from probgm.ggm.support import Support

_EDGE_VARIANCE = 0.1  # of a partial correlation that is not zero, a priori
_REFIT_ACCURACY = 0.1
_TIE_MARGIN = 2.0  # marking a value as different costs something too


def bic(mixture: Mixture, rows: Rows) -> float:
    """-2 log likelihood + log(n) for every weight, non-zero mean, variance and edge."""
    k, p = mixture.means.shape
    free = k - 1 + np.count_nonzero(mixture.means) + (np.count_nonzero(mixture.precisions) + k * p) / 2
    return float(-2 * rows.log_density(mixture).sum() + free * np.log(len(rows)))


def extended_bic(mixture: Mixture, moments: Moments, rows: Rows, objective: Objective) -> float:
    """The BIC of a fit's structure, plus twice the nats needed to say what that structure is.

    The structure is which parameters are zero, and which are the same in the subgroups that have them.
    Those are counted once, and the likelihood is that of a refit in which they really are equal and
    nothing is shrunk. So a subgroup pays for how it differs, and gains nothing by overfitting the rest.
    """
    n, floored = len(rows), objective.floored(moments)
    present = mixture.values != 0
    model = Quadratic(mixture, floored)
    nothing = np.zeros(present.shape[1:], bool)

    options = [(mixture, _price(present, nothing, moments.counts))]
    structures = [(nothing, mixture.values)]
    if len(mixture) > 1:
        structures.append(_common_values(mixture, moments.counts))
    for common, values in structures:
        refit = if_definite(mixture.weights, values + _refit_step(model, mixture, values, common))
        if refit is not None:
            options.append((refit, _price(present, common, moments.counts)))
    best, price = min(options, key=lambda option: 2 * n * gaussian_loss(option[0], floored) + option[1])
    prior = 0.0 if objective.prior is None else objective.prior.log_kernel(best)
    return float(price - 2 * (rows.log_density(best).sum() + prior))


def _value_prices(counts: np.ndarray, n: float, p: int) -> np.ndarray:
    """What a value estimated from `counts` samples costs: log n, or an edge's own Occam factor."""
    edge = (1 - np.eye(p + 1, p, -1)).astype(bool)
    edge[0] = False
    return np.where(edge, 1 + np.log1p(_EDGE_VARIANCE * counts), np.log(n))


def _common_values(mixture: Mixture, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where one value serves every subgroup that has the parameter, by a Wald test; and the pooled values."""
    values, present = mixture.values, mixture.values != 0
    sizes = counts[:, None, None] * present
    theta = np.tensordot(mixture.weights, mixture.precisions, 1)[None]
    variances = pack(
        (mixture.weights @ diagonal(mixture.covariances))[None], outer(diagonal(theta)) + theta**2
    )
    total = sizes.sum(axis=0)
    pooled = (sizes * values).sum(axis=0) / (total + (total == 0))
    wald = (sizes * (values - pooled) ** 2).sum(axis=0) / variances[0]
    n, p = counts.sum(), values.shape[2]
    saved = (_value_prices(counts[:, None, None], n, p) * present).sum(axis=0) - _value_prices(total, n, p)
    common = (present.sum(axis=0) > 1) & (wald < saved + _TIE_MARGIN)
    return common, np.where(common & present, pooled, values)


def _refit_step(model: Quadratic, mixture: Mixture, start: np.ndarray, common: np.ndarray) -> np.ndarray:
    """One Newton step of the unpenalised fit that keeps the zeros of `start` and its `common` values."""
    support = Support(mixture.values != 0)
    information, inverse = model.on(support)
    present, common = support.take(mixture.values) != 0, support.take(common)
    own, shared = present & ~common, (present & common) / np.sqrt(np.maximum(present.sum(axis=0), 1))

    def project(values: np.ndarray) -> np.ndarray:
        return own * values + shared * (shared * values).sum(axis=0)

    def precondition(residual: np.ndarray) -> np.ndarray:
        return project(inverse(project(residual)))

    gradient = support.take(model.gradient)
    if common.any():
        gradient += information(support.take(start - mixture.values))
    return support.packed(conjugate_gradients(information, precondition, gradient, _REFIT_ACCURACY))


def refit_on_support(mixture: Mixture, moments: Moments) -> Mixture:
    """The unpenalised fit to `moments` that has the zeros of `mixture`, by damped Newton steps."""
    mixture, nothing = Mixture.of(moments.weights, mixture.values), np.zeros(mixture.values.shape[1:], bool)
    for _ in range(50):
        loss = gaussian_loss(mixture, moments)
        step = _refit_step(Quadratic(mixture, moments), mixture, mixture.values, nothing)
        trials = (
            if_definite(mixture.weights, mixture.values + step * 0.5**halvings) for halvings in range(20)
        )
        better = next((t for t in trials if t is not None and gaussian_loss(t, moments) < loss - 1e-12), None)
        if better is None:
            break
        mixture = better
    return mixture


def _price(present: np.ndarray, common: np.ndarray, counts: np.ndarray) -> float:
    """The charge for the weights, for the values, and for the pattern of zeros and common values."""
    k, _, p = present.shape
    n, holders = counts.sum(), present.sum(axis=0)
    own = (_value_prices(counts[:, None, None], n, p) * present).sum(axis=0)
    values = np.where(common, _value_prices(np.tensordot(counts, present, 1), n, p), own)
    which = gammaln(k + 1) - gammaln(np.arange(k + 1) + 1) - gammaln(k - np.arange(k + 1) + 1)
    values += 2 * which[holders]

    kinds = 2 * holders + common
    upper = np.arange(p)[:, None] < np.arange(p)
    patterns = _log_arrangements(kinds[0]) + _log_arrangements(diagonal(kinds[1:]))
    patterns += _log_arrangements(kinds[1:][upper])
    return float(
        (k - 1) * np.log(n) + values[0].sum() + (values[1:].sum() + values[1:].trace()) / 2 + 2 * patterns
    )


def _log_arrangements(kinds: np.ndarray) -> float:
    """The log of the number of sequences with as many of each kind."""
    return float(gammaln(len(kinds) + 1) - gammaln(np.bincount(kinds) + 1).sum())
