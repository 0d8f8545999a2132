"""The loadings' variances of a fit that was saved in format 1 or 2 with binary or count views.

Those fits used looser bounds, whose variances are too small, and their files hold only those. This is frozen:
it gives the `loading_sd` that the release which wrote them gave.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.data.study import Study
from probgm.gfa.posterior.uncertainty import corrected, leverages, loading_variances
from probgm.likelihoods.family import normal_quadrature

_NODES, _WEIGHTS = normal_quadrature(21)


def as_released(
    estimate: Estimate, study: Study, noise: Mapping[str, np.ndarray | None]
) -> dict[str, np.ndarray]:
    """`noise` has a count view's precisions of the log rate, and None for a binary view."""
    variances, covariance = loading_variances(estimate, study.n_samples, {}), leverages(estimate)[1]
    views = dict(estimate.views)
    for name, activity in zip(estimate.views, estimate.activity, strict=True):
        if name not in noise:
            continue
        coding, loadings, variance = (
            study.codings[name],
            estimate.loadings(name),
            estimate.loading_variances(name),
        )
        mean, sd = coding.mean[coding.fitted, None], np.linalg.norm(loadings, axis=1, keepdims=True)
        if (tau := noise[name]) is None:
            signal = _logit_level(mean, sd) + sd * _NODES
            assumed, actual = _bound_curvature(signal**2), expit(signal) * expit(-signal)
            unknown = np.einsum("dk,dk->d", loadings @ covariance, loadings)[:, None]
            variances[name] += (loadings * _shortfall(mean, sd, unknown)) ** 2
        else:
            assumed = tau[:, None]
            actual = assumed * expit(np.log(mean / assumed) - sd**2 / 2 + sd * _NODES)
        shares = loadings**2 / np.maximum(sd**2, 1e-300)
        kept = np.clip(_spread(assumed, shares) / _spread(np.maximum(actual, 1e-4 * assumed), shares), 0, 1)
        lost = np.maximum(1 / variance - activity**-2, 0) * (1 - kept)
        wider = np.hstack([views[name].variance[:, : estimate.n_terms], 1 / (1 / variance - lost)])
        views[name] = replace(views[name], variance=wider)
    before, after = corrected(estimate), corrected(replace(estimate, views=views))
    return {
        name: x + after.loading_variances(name) - before.loading_variances(name)
        for name, x in variances.items()
    }


def _spread(information: np.ndarray, shares: np.ndarray) -> np.ndarray:
    total, first, second = ((information * _NODES**power) @ _WEIGHTS for power in range(3))
    return shares * (total / (total * second - first**2))[:, None] + (1 - shares) / total[:, None]


def _logit_level(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    return logit(mean) * np.sqrt(1 + math.pi / 8 * sd**2)


def _bound_curvature(square: np.ndarray) -> np.ndarray:
    xi = np.sqrt(np.maximum(square, 1e-10))
    return np.tanh(xi / 2) / (2 * xi)


def _shortfall(mean: np.ndarray, sd: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    known = np.sqrt(np.maximum(sd**2 - unknown, 0)) * _NODES
    centre = _logit_level(mean, sd) + known
    bounded = _bound_curvature(centre**2 + unknown)
    chances = expit(centre[..., None] + np.sqrt(unknown)[..., None] * _NODES)
    chance, curvature = chances @ _WEIGHTS, (chances * (1 - chances)) @ _WEIGHTS
    slope = ((0.5 + bounded * centre - chance) * known + (bounded - curvature) * unknown) @ _WEIGHTS
    total, first, second = ((curvature * known**power) @ _WEIGHTS for power in range(3))
    return np.clip(3 * slope / np.maximum(second - first**2 / total, 1e-300), 0, 1)[:, None]
