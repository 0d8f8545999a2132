"""How much a binary or count cell says about eta = w'z, which the links' bounds overstate.

Jaakkola and Jordan's bound is more curved than the likelihood, and mean field takes a count's log rate as
observed. Intervals use Fisher's information in their place.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from probgm.gfa.cavi.estimate import Estimate, ViewEstimate
from probgm.gfa.data.coding import Coding

LINKS = ("bernoulli", "poisson")

_GAIN = 3  # the factors adapt to the loadings, and so lengthen Newton's step; measured on simulations


def informed(
    estimate: Estimate, codings: Mapping[str, Coding], likelihoods: Collection[str] = LINKS
) -> Estimate:
    """The estimate with wider variances in the views that have these likelihoods."""
    views = dict(estimate.views)
    for (name, view), activity in zip(estimate.views.items(), estimate.activity, strict=True):
        if codings[name].likelihood in likelihoods:
            from_prior = np.append(np.zeros(estimate.n_terms), activity**-2)
            from_data = np.maximum(1 / view.variance - from_prior, 0)
            lost = from_data * (1 - _kept(view, codings[name], estimate.n_terms))
            views[name] = replace(view, variance=1 / (1 / view.variance - lost))
    return replace(estimate, views=views)


def cell_information(likelihood: str, eta: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """`eta` includes the offset. For a count it is the log of the mean."""
    if likelihood == "bernoulli":
        return expit(eta) * expit(-eta)
    return noise * expit(eta - np.log(noise))


def shrinkage(estimate: Estimate, coding: Coding, covariance: np.ndarray) -> np.ndarray:
    """(features, K): how far the bound leaves a binary view's loadings short, given Cov(z).

    It charges too much for the factors' uncertainty, however many samples there are. This is Newton's step
    from the bound's maximum towards that of the exact expectation, along each feature's loadings.
    """
    loadings = estimate.loadings(coding.name)
    if coding.likelihood != "bernoulli":
        return np.zeros_like(loadings)
    (nodes, weights), size = _quadrature(), np.linalg.norm(loadings, axis=1, keepdims=True)
    variance = np.einsum("dk,dk->d", loadings @ covariance, loadings)[:, None]
    known = np.sqrt(np.maximum(size**2 - variance, 0)) * nodes
    mean = _intercept(coding, size) + known
    bounded = _bound_curvature(mean**2 + variance)
    chances = expit(mean[..., None] + np.sqrt(variance)[..., None] * nodes)
    chance, curvature = chances @ weights, (chances * (1 - chances)) @ weights
    slope = ((0.5 + bounded * mean - chance) * known + (bounded - curvature) * variance) @ weights
    information = (curvature * known**2) @ weights - ((curvature * known) @ weights) ** 2 / (
        curvature @ weights
    )
    return loadings * np.clip(_GAIN * slope / np.maximum(information, 1e-300), 0, 1)[:, None]


def _kept(view: ViewEstimate, coding: Coding, terms: int) -> np.ndarray:
    """(features, L): Fisher's information over the bound's, for samples whose factors are N(0, I).

    A cell's information depends on z only along w, and there it is shared with the intercept.
    """
    (nodes, weights), loadings = _quadrature(), view.mean[:, terms:]
    size = np.linalg.norm(loadings, axis=1, keepdims=True)
    eta = _intercept(coding, size) + size * nodes
    assumed = _bound_curvature(eta**2) if coding.likelihood == "bernoulli" else view.noise[:, None]
    shares = np.hstack([np.zeros((len(size), terms)), loadings**2 / np.maximum(size**2, 1e-300)])

    def variances(information: np.ndarray) -> np.ndarray:
        total, first, second = ((information * nodes**power) @ weights for power in range(3))
        determinant = total * second - first**2
        each = shares * (total / determinant)[:, None] + (1 - shares) / total[:, None]
        each[:, 0] = second / determinant
        return each

    actual = cell_information(coding.likelihood, eta, view.noise[:, None])
    return np.clip(variances(assumed) / variances(np.maximum(actual, 1e-4 * assumed)), 0, 1)


def _intercept(coding: Coding, size: np.ndarray) -> np.ndarray:
    """(features, 1): the one that gives each column its mean, with loadings of this norm."""
    mean = coding.mean[coding.fitted, None]
    if coding.likelihood == "bernoulli":
        return logit(mean) * np.sqrt(1 + math.pi / 8 * size**2)
    return np.log(mean) - size**2 / 2


def _bound_curvature(square: np.ndarray) -> np.ndarray:
    xi = np.sqrt(np.maximum(square, 1e-10))
    return np.tanh(xi / 2) / (2 * xi)


def _quadrature() -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for the mean under a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(21)
    return nodes, weights / weights.sum()
