"""What views have in common under the fitted model, through shared factors or correlated ones."""

import math

import numpy as np
from scipy.special import ndtri

from probgm.gfa.cavi.correlation import CHANCE
from probgm.gfa.cavi.estimate import Estimate


def sharing(estimate: Estimate) -> np.ndarray:
    """(views, views): the share of the row's variance that the column predicts, and 1 for itself.

    In the basis where z ~ N(0, I), E[z | y_b] has the covariance B_b = I - (I + W_b' diag(tau) W_b)^-1, and
    so it predicts tr(W_a B_b W_a') of view a.
    """
    white, identity = estimate.for_new_samples, np.eye(estimate.n_factors)
    known, signals = [], []
    for name, view in white.views.items():
        loadings = white.loadings(name)
        noise = view.residual + white.loading_variances(name).sum(axis=1)
        known.append((identity - np.linalg.inv(identity + loadings.T / noise @ loadings)).ravel())
        signals.append((loadings.T * white.shares(name) @ loadings).ravel())
    shares = np.maximum(np.array(signals) @ np.array(known).T, 0)
    np.fill_diagonal(shares, 1)
    return shares


def linked_factors(estimate: Estimate, n_samples: int) -> list[tuple[int, int, float]]:
    """The pairs of factors that correlate beyond chance, by Fisher's z and Bonferroni, strongest first."""
    correlations = estimate.factor_correlations
    first, second = np.triu_indices(len(correlations), 1)
    values = correlations[first, second]
    least = math.tanh(-ndtri(CHANCE / 2 / max(len(values), 1)) / math.sqrt(max(n_samples - 3, 1)))
    order = np.argsort(-np.abs(values), kind="stable")
    return [(int(first[i]), int(second[i]), float(values[i])) for i in order if abs(values[i]) > least]
