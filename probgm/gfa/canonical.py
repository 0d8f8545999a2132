"""Canonical correlations between two views, as the fitted model implies them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from probgm.gfa.estimate import Estimate


@dataclass(frozen=True, eq=False)
class Canonical:
    """One pair for each factor that is active in both views, the most correlated first."""

    correlations: pd.Series
    weights: dict[str, pd.DataFrame]  # features by pairs, for the view's centred values
    variates: dict[str, pd.DataFrame]  # samples by pairs, each from its own view alone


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
