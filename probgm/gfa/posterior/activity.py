"""How sure it is that a factor is active in a view, and what that doubt adds to its loadings' variances.

Mean field gives ARD's precision almost no spread, so a column is firmly on or firmly off. With the column
summed out, and the rest held, alpha has a posterior in one dimension:

    p(alpha | y) is proportional to Gamma(alpha) E_a[ prod_d N(m_d + w_d'a | 0, 1 / alpha + 1 / s_d) ],

where the data alone would estimate loading d as m_d, with the precision s_d. A column that is off could also
gain a times the other columns, with the factors moving to keep the signal. The likelihood is blind to that,
so a is normal, under the prior on the factors and that on the other views' loadings.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from probgm.gfa.cavi.estimate import Estimate, active_threshold
from probgm.inference.draws import Draws
from probgm.priors.gamma import Gamma

_RATIOS = np.exp(np.arange(-14, 12, 0.25) + 0.125)  # of s / alpha, over the threshold for being active
_NEGLIGIBLE = 1e-4


class Switching(NamedTuple):
    probability: np.ndarray  # (views, K)
    variances: dict[str, np.ndarray]  # (features, K), to add where a column is off


def switching(
    estimate: Estimate, hyperpriors: Mapping[str, Gamma], second: np.ndarray, n_samples: int
) -> Switching:
    """For the closed-form fit under ARD. `second` is the (K, K) mean of z z' over the training samples."""
    probability, variances = np.ones(estimate.active.shape), {}
    inverse, precisions = np.linalg.inv(estimate.factor_covariance), estimate.activity**-2
    grams = np.array([w.T @ w for w in map(estimate.loadings, estimate.views)])
    for m, (name, view) in enumerate(estimate.views.items()):
        # An intercept has a loading's information, with the missing values and any weights counted.
        information = 1 / view.variance[:, :1] if estimate.n_terms else n_samples / view.residual[:, None]
        mean, own, on = estimate.loadings(name), estimate.loading_variances(name), estimate.active[m]
        shrinkage = np.where(on, information / (information + precisions[m]), own * information)
        unshrunk, (shape, rate) = mean / np.minimum(shrinkage, 1), hyperpriors[name]
        alphas = information.mean() / (_RATIOS * active_threshold(len(mean)))
        kept = information.T / (information.T + alphas[:, None])  # (grid, features)
        inverses = alphas[:, None] * kept
        prior = shape * np.log(alphas) - rate * alphas + np.log(inverses).sum(axis=1) / 2
        logs, others = prior[:, None] - inverses @ unshrunk**2 / 2, mean[:, on]  # (grid, K)
        curvatures = np.array([others.T * row @ others for row in inverses[: len(alphas) * (not on.all())]])
        variances[name] = np.zeros_like(own)
        for k in np.flatnonzero(~on):
            elsewhere = np.tensordot(np.delete(precisions[:, k], m), np.delete(grams, m, axis=0), 1)
            precision = curvatures + (n_samples * second[k, k] * inverse + elsewhere)[np.ix_(on, on)]
            pull = (n_samples * inverse @ second[k] - elsewhere[k])[on] - inverses * unshrunk[:, k] @ others
            spread = np.linalg.inv(precision)
            gains = np.einsum("gij,gj->gi", spread, pull)
            logs[:, k] += (np.vecdot(gains, pull) - np.linalg.slogdet(precision)[1]) / 2
            weights = softmax(logs[:, k])
            for g in np.flatnonzero(weights > _NEGLIGIBLE):
                squares = (unshrunk[:, k] + others @ gains[g]) ** 2 + np.vecdot(others @ spread[g], others)
                variances[name][:, k] += weights[g] * kept[g] * (1 / information[:, 0] + kept[g] * squares)
        probability[m] = softmax(logs, axis=0)[_RATIOS > 1].sum(axis=0)
        variances[name] = np.maximum(variances[name] - own, 0)
    return Switching(probability, variances)


def share_active(draws: Draws, estimate: Estimate, n_samples: int) -> np.ndarray:
    """(views, K): the share of draws whose loadings pass the same threshold."""
    shares = []
    for name, view in estimate.views.items():
        loadings = draws.pooled(f"{name}.w")
        ratios = np.einsum("sdk,sdk,d->sk", loadings, loadings, n_samples / view.residual) / len(view.mean)
        shares.append((ratios > active_threshold(len(view.mean))).mean(axis=0))
    return np.array(shares)
