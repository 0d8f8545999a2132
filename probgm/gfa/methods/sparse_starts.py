"""Where sparse factors start: those tied to sets of features, and those that ARD cannot afford."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.data.study import Study
from probgm.gfa.posterior.predict import factor_moments
from probgm.priors.base import TwoNormals

_SHARES = expit(np.arange(-8.0, 6.0))
_MOST_ROWS = 2000  # enough to find a set's leading direction
_MOST_PRODUCTS = 2e9  # beyond so many multiplications, only some features seed a group
_TILE_CELLS = 1 << 20
_REFINEMENTS = 3
_LEAST_GROUP = 4  # features; pairs and triples correlate by chance too often to be worth a trial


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
    residuals = _residuals(study, estimate)
    for k in np.flatnonzero(~named.any(axis=0) & members.any(axis=0)):
        means[members[:, k], k] = (
            _leading_loadings(residuals[:, members[:, k]]) * _sds(study, estimate)[members[:, k]]
        )
    parts = zip(estimate.views.values(), _by_view(estimate, means), strict=True)
    return [np.hstack([view.mean[:, : estimate.n_terms], part]) for view, part in parts], whole


def sparse_candidates(study: Study, estimate: Estimate, most: int) -> list[np.ndarray]:
    """Each view's loadings on up to `most` new factors: groups of features whose residuals correlate.

    A pair counts if its log likelihood ratio, -N log(1 - r^2) / 2, is above log D.
    """
    residuals = _residuals(study, estimate).astype(np.float32)
    (n, size), loadings = residuals.shape, list[np.ndarray]()
    freedom = max(n - study.samples.design.shape[1] - int(estimate.active.any(axis=0).sum()), 1)
    least = -math.expm1(-2 * math.log(size) / freedom)  # of r^2
    seeds = np.arange(0, size, math.ceil(n * size**2 / _MOST_PRODUCTS))
    tiles = np.array_split(seeds, math.ceil(len(seeds) * size / _TILE_CELLS))
    counts = np.concatenate([((residuals[:, tile].T @ residuals) ** 2 > least).sum(axis=1) for tile in tiles])
    for seed in seeds[np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= _LEAST_GROUP)]]:
        if len(loadings) == most:
            break
        factor = residuals[:, seed]
        for _ in range(_REFINEMENTS):  # the group's own factor finds more members than one of them does
            if (group := (factor @ residuals) ** 2 > least).sum() < _LEAST_GROUP:
                break
            factor = residuals[:, group] @ (own := _leading_loadings(residuals[:, group]))
            factor /= max(float(np.linalg.norm(factor)), 1e-12)
        else:
            loadings.append(np.zeros(size))
            loadings[-1][group] = own
            residuals[:, group] -= np.outer(factor, factor @ residuals[:, group])
    return _by_view(estimate, np.reshape(loadings, (-1, size)).T * _sds(study, estimate)[:, None])


def _leading_loadings(residuals: np.ndarray) -> np.ndarray:
    """Those of one factor under unit noise, for columns of norm 1."""
    strengths, axes = np.linalg.eigh(residuals.T @ residuals)
    return axes[:, -1] * np.sqrt(max(strengths[-1] - 1, 0))


def _sds(study: Study, estimate: Estimate) -> np.ndarray:
    """Of the residuals. Under a link it is at most 1, as a rare feature's would start far beyond the data."""
    most = (np.inf if coding.family.conjugate else 1.0 for coding in study.codings.values())
    pairs = zip(estimate.views.values(), most, strict=True)
    return np.concatenate([np.minimum(np.sqrt(view.residual), limit) for view, limit in pairs])


def _by_view(estimate: Estimate, rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, np.cumsum([len(view.mean) for view in estimate.views.values()])[:-1])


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


def _residuals(study: Study, estimate: Estimate) -> np.ndarray:
    """Some rows, less their regression on the design and the factors, as columns of norm 1."""
    samples, rows = study.samples, slice(None, None, -(-study.n_samples // _MOST_ROWS))
    known = np.hstack([samples.design, factor_moments([estimate], samples)[0]])[rows]
    values = np.hstack([view.values[rows] for view in samples.views.values()])
    observed = np.hstack([view.mask(rows) for view in samples.views.values()])
    values = (values - values.sum(axis=0) / np.maximum(observed.sum(axis=0), 1)) * observed
    residuals = (values - known @ np.linalg.lstsq(known, values)[0]) * observed
    return residuals / np.maximum(np.linalg.norm(residuals, axis=0), 1e-12)
