"""Two allowances that make predictions for new samples better on real data, and no worse on the model's.

Real factors of different views are correlated, which the fit shows though its prior denies it. And when the
factors are many for the samples, the residuals understate how much a new sample departs from them.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probgm.gfa.cavi.estimate import Estimate

_MOST_TRUST = 0.8  # in the training factors' correlations


class Hedged(NamedTuple):
    reading: Estimate  # to infer a new sample's factors with
    predicting: Estimate  # to predict from those factors


def hedge(estimate: Estimate, products: np.ndarray, n: int) -> Hedged:
    """Given E[Z]' E[Z] of n training samples. Both estimates are in a basis where the prior is N(0, I)."""
    k, correlations = len(products), products / n
    np.fill_diagonal(correlations, 0)
    doubt = _beyond_chance(correlations, n)
    strengths, axes = np.linalg.eigh(np.eye(k) + _MOST_TRUST * doubt * correlations)
    predicting = estimate.in_basis(axes * np.sqrt(np.maximum(strengths, 1 - _MOST_TRUST)) @ axes.T)
    # With no doubt, this is the factor of generalised cross-validation.
    inflation = (1 - min(k / n, 0.5)) ** -(2 + 1.5 * doubt) - 1
    reading = {}
    for name, view in estimate.views.items():
        totals = estimate.totals(name)
        extra = inflation * totals * np.mean(view.residual / totals)
        reading[name] = replace(predicting.views[name], noise=1 / (1 / view.noise + extra))
    return Hedged(replace(predicting, views=reading), predicting)


def _beyond_chance(correlations: np.ndarray, n: int) -> float:
    """From 0, where independent factors could give the largest of these correlations, to 1."""
    reach = 2 * math.log(max(correlations.size, 1)) + 4
    return -math.expm1(-np.maximum(n * correlations**2 / reach - 1, 0).sum())
