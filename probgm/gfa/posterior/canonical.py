"""Canonical correlations between two views, as the fitted model implies them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import chdtri

from probgm.gfa.cavi.correlation import CHANCE
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.data.study import Study
from probgm.gfa.posterior.labelled import training_samples
from probgm.gfa.posterior.local import infer


@dataclass(frozen=True, eq=False, repr=False)
class Canonical:
    """Pairs of variates, the most correlated first.

    There is one for each factor that is active in both views, and more where the views' other factors
    correlate beyond chance.

    Attributes
    ----------
    correlations : Series
        By pair, from 0 to 1.
    study, estimate, directions
        Internal: what the weights and variates are computed from.
    """

    correlations: pd.Series
    study: Study
    estimate: Estimate
    directions: dict[str, np.ndarray]

    @classmethod
    def _of(cls, study: Study, estimate: Estimate, first: str, second: str) -> Canonical:
        active = estimate.active[np.isin(list(estimate.views), [first, second])]
        estimate = _active_only(estimate).for_new_samples
        correlations, directions = canonical_pairs(estimate, first, second, int(active.sum(axis=1).min()))
        count = _beyond_chance(correlations, active, study.n_samples)
        correlations, directions = correlations[:count], {v: x[:, :count] for v, x in directions.items()}
        pairs = pd.Index([f"pair{k + 1}" for k in range(count)], dtype=str, name="pair")
        return cls(pd.Series(correlations, pairs, name="correlation"), study, estimate, directions)

    @property
    def weights(self) -> dict[str, pd.DataFrame]:
        """dict of DataFrame: by view, features by pairs. They multiply the view's centred values."""
        weights = {}
        for view, direction in self.directions.items():
            coding = self.study.codings[view]
            values = score_weights(self.estimate, view) @ direction / coding.scale[coding.fitted, None]
            weights[view] = pd.DataFrame(values, coding.columns[coding.fitted], self.correlations.index)
        return weights

    @cached_property
    def variates(self) -> dict[str, pd.DataFrame]:
        """dict of DataFrame: by view, samples by pairs, from that view alone, with a variance near 1."""
        samples, estimate = training_samples(self.study, "canonical variates"), self.estimate
        variates = {}
        for view, direction in self.directions.items():
            values = np.empty((len(samples.names), len(self.correlations)))
            for local in infer(estimate, {view: samples.views[view]}, samples.design, new=True):
                values[local.chunk.rows] = local.factors.mean[:, estimate.n_terms :] @ direction
            variates[view] = pd.DataFrame(values, samples.names, self.correlations.index)[
                samples.views[view].present
            ]
        return variates

    def __repr__(self) -> str:
        views = " and ".join(self.directions)
        return f"Canonical correlations of {views}: {self.correlations.round(3).tolist()}"


def _active_only(estimate: Estimate) -> Estimate:
    """With zeros in the columns that are off. Their means are noise, which a variate would seek out."""
    pairs, terms = zip(estimate.views.items(), estimate.active, strict=True), np.ones(estimate.n_terms)
    views = {name: replace(view, mean=view.mean * np.append(terms, active)) for (name, view), active in pairs}
    return replace(estimate, views=views)


def _beyond_chance(correlations: np.ndarray, active: np.ndarray, n_samples: int) -> int:
    """How many pairs there are: the shared factors', and then as many as pass Bartlett's test in turn."""
    count, (p, q) = int(active.all(axis=0).sum()), active.sum(axis=1)
    logs = np.log1p(-np.minimum(correlations**2, 1 - 1e-12))
    while count < len(correlations):
        statistic = -(n_samples - 1 - (p + q + 1) / 2) * logs[count:].sum()
        if statistic <= chdtri((p - count) * (q - count), CHANCE):
            break
        count += 1
    return count


def canonical_pairs(
    estimate: Estimate, first: str, second: str, count: int
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The correlations, and for each view the (K, pairs) directions that turn E[z | view] into variates.

    E[z | y] holds all that a view says about the other. Its covariance is B = (I + G)^-1 G with
    G = W' diag(tau) W, and that between two views' is B_a B_b.
    """
    roots, whiteners = [], []
    for view in (first, second):
        loadings = estimate.loadings(view)
        strengths, axes = np.linalg.eigh(loadings.T / estimate.views[view].residual @ loadings)
        share = np.maximum(strengths / (1 + strengths), 1e-12)
        roots.append(axes * np.sqrt(share))
        whiteners.append(axes / np.sqrt(share))
    left, correlations, right = np.linalg.svd(roots[0].T @ roots[1])
    directions = whiteners[0] @ left[:, :count], whiteners[1] @ right.T[:, :count]
    # Each pair points the way of the factor that it follows most closely.
    along = roots[0] @ left[:, :count]
    signs = np.sign(along[np.abs(along).argmax(axis=0), np.arange(count)]) if count else np.ones(0)
    return correlations[:count], {first: directions[0] * signs, second: directions[1] * signs}


def score_weights(estimate: Estimate, view: str) -> np.ndarray:
    """(features, K): E[z | y] = y @ this, for a whole row on the modelled scale."""
    loadings = estimate.loadings(view)
    weighted = loadings / estimate.views[view].residual[:, None]
    return weighted @ np.linalg.inv(np.eye(estimate.n_factors) + loadings.T @ weighted)
