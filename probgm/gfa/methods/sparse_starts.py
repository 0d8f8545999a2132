"""Where the factors that a prior ties to sets of features start. Nothing here binds the fit that follows."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.data.study import Study
from probgm.gfa.posterior.predict import factor_moments
from probgm.priors.base import TwoNormals

_SHARES = expit(np.arange(-8.0, 6.0))
_MOST_ROWS = 2000  # enough to find a set's leading direction


def start_with_sets(
    study: Study, estimate: Estimate, priors: Sequence[TwoNormals], turn: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each view's (features, terms + sets + free) means, and the matrix that takes ARD's factors to those.

    A set takes the factor of `estimate @ turn` that suits it best, if any is likelier under it than free.
    Otherwise it starts at the leading direction of its members' residuals. `priors` have a column a set.
    """
    from scipy.optimize import linear_sum_assignment

    loadings = [estimate.loadings(view) @ turn for view in estimate.views]
    gains = sum(
        _gains(estimate, *part, study.n_samples)
        for part in zip(estimate.views, loadings, priors, strict=True)
    )
    sets, factors = linear_sum_assignment(np.maximum(gains, 0), maximize=True)
    matched = np.asarray(gains)[sets, factors] > 0
    named = np.zeros((len(turn), priors[0].learned.shape[1]))
    named[:, sets[matched]] = turn[:, factors[matched]]
    whole = np.hstack([named, np.delete(turn, factors[matched], axis=1)])

    means = np.vstack([estimate.loadings(view) for view in estimate.views]) @ whole
    members = np.vstack([prior.learned & ~prior.learned.all() for prior in priors])
    if not members.any():  # the sets hold every feature
        members = ~members
    used = np.flatnonzero(members.any(axis=1))
    residuals = _residuals(study, estimate, used)
    sds = np.sqrt(np.concatenate([view.residual for view in estimate.views.values()]))
    for k in np.flatnonzero(~named.any(axis=0) & members.any(axis=0)):
        _, strengths, axes = np.linalg.svd(residuals[:, members[used, k]], full_matrices=False)
        means[members[:, k], k] = axes[0] * np.sqrt(max(strengths[0] ** 2 - 1, 0)) * sds[members[:, k]]
    parts = zip(estimate.views.values(), np.split(means, np.cumsum([*map(len, loadings)])[:-1]), strict=True)
    return [np.hstack([view.mean[:, : estimate.n_terms], part]) for view, part in parts], whole


def _gains(estimate: Estimate, view: str, loadings: np.ndarray, prior: TwoNormals, n: int) -> np.ndarray:
    """(sets, factors): the log evidence of a factor's loadings under a set's prior, less that when free."""
    error = estimate.views[view].residual[:, None] / n
    spike, slab = error + 1 / prior.spike, error + 1 / prior.slab.mean
    log_ratio = (loadings**2 * (1 / spike - 1 / slab) + np.log(spike / slab)) / 2

    def evidence(share: float) -> np.ndarray:
        return np.logaddexp(np.log1p(-share), np.log(share) + log_ratio)

    each, inside = np.array([evidence(share) for share in _SHARES]), prior.learned.T.astype(float)
    return (
        (inside @ each).max(axis=0) + (1 - inside) @ evidence(prior.otherwise) - each.sum(axis=1).max(axis=0)
    )


def _residuals(study: Study, estimate: Estimate, features: np.ndarray) -> np.ndarray:
    """Some features' values, less their regression on the design and the factors, as columns of norm 1."""
    samples, rows = study.samples, slice(None, None, -(-study.n_samples // _MOST_ROWS))
    known = np.hstack([samples.design, factor_moments([estimate], samples)[0]])[rows]
    values = np.hstack([view.values[rows] for view in samples.views.values()])[:, features]
    observed = np.hstack([view.mask(rows) for view in samples.views.values()])[:, features]
    values = (values - values.sum(axis=0) / np.maximum(observed.sum(axis=0), 1)) * observed
    residuals = (values - known @ np.linalg.lstsq(known, values)[0]) * observed
    return residuals / np.maximum(np.linalg.norm(residuals, axis=0), 1e-12)
