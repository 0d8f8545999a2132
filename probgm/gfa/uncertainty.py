"""What mean field leaves out of the uncertainty, to first order.

It treats the factors as if they were observed. They are not: each is known only to its reliability, and the
sample's own mean and covariance of the factors are off from 0 and I by about 1 / sqrt(N).
"""

import math
from dataclasses import replace

import numpy as np

from probgm.gfa.estimate import Estimate


def mixing_variances(estimate: Estimate, n_samples: int) -> np.ndarray:
    """(K, L): Var(A_jl) in W (I + A), where column l gains a multiple of factor j's loadings.

    A + A' is the error of the factors' sample covariance. A column can gain only what leaves its inactive
    views empty, and where both ways are open they share the error equally.
    """
    active = estimate.active
    within = ~(active[:, :, None] & ~active[:, None, :]).any(axis=0)
    variances = np.where(within & within.T, 0.25, within) + 0.25 * np.eye(estimate.n_factors)
    effects = np.full((estimate.n_factors, estimate.n_terms), 1 / n_samples)
    return np.hstack([effects, variances / (n_samples - estimate.n_terms)])


def design_stretch(n_samples: int, n_terms: int) -> float:
    """What the loadings must be multiplied by, given groups and covariates.

    Those take their share of the factors' variance too. Mean field restores it by stretching the factors,
    which shrinks the loadings: by 30% where samples come in pairs.
    """
    return math.sqrt((n_samples - 1) / (n_samples - max(n_terms, 1)))


def stretched(estimate: Estimate, stretch: float, noise_too: bool = False) -> Estimate:
    by_column = np.repeat([1.0, stretch], [estimate.n_terms, estimate.n_factors])
    wider, views = stretch**2 if noise_too else 1.0, {}
    for name, view in estimate.views.items():
        moments = {"mean": view.mean * by_column, "variance": view.variance * by_column**2}
        views[name] = replace(view, **moments, noise=view.noise / wider, residual=view.residual * wider)
    return replace(estimate, views=views, activity=estimate.activity * stretch)


def leverages(estimate: Estimate) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each feature's h = tau w' Cov(z) w, its share in fixing the factors; and Cov(z), for a whole row."""
    whitened = {
        name: estimate.loadings(name) / np.sqrt(view.residual)[:, None]
        for name, view in estimate.views.items()
    }
    covariance = np.linalg.inv(np.eye(estimate.n_factors) + sum(w.T @ w for w in whitened.values()))
    return {name: np.einsum("dk,dk->d", w @ covariance, w) for name, w in whitened.items()}, covariance


def corrected(estimate: Estimate) -> Estimate:
    """Each feature's variances, from the information that the other features give about the factors.

    Its loadings keep the factors' reliability of their information, and its noise keeps (1 - h)^2.
    """
    terms, (leverage, covariance) = estimate.n_terms, leverages(estimate)
    reliability = np.maximum(1 - covariance.diagonal(), 0.1)
    views = {}
    for (name, view), active in zip(estimate.views.items(), estimate.active, strict=True):
        kept = np.maximum(1 - leverage[name], 0.1)
        variance = view.variance.copy()
        variance[:, terms:] /= np.where(active, reliability, 1)
        views[name] = replace(
            view, variance=variance, noise_shape=np.maximum(view.noise_shape * kept**2, 1.5)
        )
    return Estimate(views, estimate.activity)


def loading_variances(estimate: Estimate, n_samples: int) -> dict[str, np.ndarray]:
    mixing, wider = mixing_variances(estimate, n_samples)[:, estimate.n_terms :], corrected(estimate)
    return {
        view: wider.loading_variances(view) + estimate.loadings(view) ** 2 @ mixing for view in estimate.views
    }


def factor_variances(
    estimate: Estimate, mean: np.ndarray, variance: np.ndarray, n_samples: int
) -> np.ndarray:
    """What mixing the loadings does to the factors, which move the other way."""
    mixing, terms = mixing_variances(estimate, n_samples), estimate.n_terms
    return variance + mixing[:, :terms].sum(axis=1) + mean**2 @ mixing[:, terms:].T


def draw(
    estimate: Estimate, n_samples: int, pooled: bool, count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """One chain of the declaration's sites for the loadings, effects and noise."""
    terms, mixing = estimate.n_terms, np.sqrt(mixing_variances(estimate, n_samples))
    mixed = mixing * rng.standard_normal((count, *mixing.shape))
    sites = {}
    for name, view in corrected(estimate).views.items():
        columns = np.sqrt(view.variance) * rng.standard_normal((count, *view.mean.shape))
        columns += view.mean + view.mean[:, terms:] @ mixed
        shape, mean = (
            (view.noise_shape.mean(keepdims=True), view.noise[:1])
            if pooled
            else (view.noise_shape, view.noise)
        )
        sites[f"{name}.w"], sites[f"{name}.b"] = columns[None, ..., terms:], columns[None, ..., :terms]
        sites[f"{name}.tau"] = rng.gamma(shape, mean / shape, (1, count, len(shape)))
    return sites
