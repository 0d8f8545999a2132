"""Fisher's information in place of what a loose bound assumes, for the intervals of views that have one."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from probgm.gfa.cavi.estimate import Estimate, ViewEstimate
from probgm.gfa.data.coding import Coding
from probgm.likelihoods.family import normal_quadrature


def loosely_bounded(codings: Mapping[str, Coding], latent_only: bool = False) -> list[str]:
    """The views that need it. If `latent_only`, those whose bound comes of a latent noisy signal."""
    return [n for n, c in codings.items() if c.family.bound and (c.family.has_noise or not latent_only)]


def with_fisher_information(
    estimate: Estimate, codings: Mapping[str, Coding], latent_only: bool = False
) -> Estimate:
    """The estimate with wider variances in those views."""
    views, chosen = dict(estimate.views), loosely_bounded(codings, latent_only)
    for (name, view), activity in zip(estimate.views.items(), estimate.activity, strict=True):
        if name in chosen:
            from_prior = np.append(np.zeros(estimate.n_terms), activity**-2)
            from_data = np.maximum(1 / view.variance - from_prior, 0)
            lost = from_data * (1 - _kept(view, codings[name], estimate.n_terms))
            views[name] = replace(view, variance=1 / (1 / view.variance - lost))
    return replace(estimate, views=views)


def shrinkage(estimate: Estimate, coding: Coding, covariance: np.ndarray) -> np.ndarray | float:
    """(features, K): how far a view's bound leaves its loadings short, given Cov(z)."""
    if coding.family.bound is None:
        return 0.0
    loadings = estimate.loadings(coding.name)
    sd, unknown = np.linalg.norm(loadings, axis=1), np.einsum("dk,dk->d", loadings @ covariance, loadings)
    return loadings * coding.family.bound.shrinkage(
        coding.mean[coding.fitted, None], sd[:, None], unknown[:, None]
    )


def _kept(view: ViewEstimate, coding: Coding, terms: int) -> np.ndarray:
    """(features, L): Fisher's information over the bound's, for samples whose factors are N(0, I).

    A cell's information depends on z only along w, and there it is shared with the intercept.
    """
    (nodes, weights), loadings, bound = normal_quadrature(), view.mean[:, terms:], coding.family.bound
    assert bound is not None
    size = np.linalg.norm(loadings, axis=1, keepdims=True)
    signal = bound.intercept(coding.mean[coding.fitted, None], size) + size * nodes
    shares = np.hstack([np.zeros((len(size), terms)), loadings**2 / np.maximum(size**2, 1e-300)])

    def variances(information: np.ndarray) -> np.ndarray:
        total, first, second = ((information * nodes**power) @ weights for power in range(3))
        determinant = total * second - first**2
        each = shares * (total / determinant)[:, None] + (1 - shares) / total[:, None]
        each[:, 0] = second / determinant
        return each

    assumed, actual = (
        bound.curvature(signal, view.noise[:, None]),
        bound.information(signal, view.noise[:, None]),
    )
    return np.clip(variances(assumed) / variances(np.maximum(actual, 1e-4 * assumed)), 0, 1)
