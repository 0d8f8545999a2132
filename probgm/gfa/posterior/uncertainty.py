"""What mean field leaves out of the uncertainty, to first order.

It treats the factors as if they were observed. They are not: each is known only to its reliability, and the
sample's own mean and covariance of the factors are off from 0 and I by about 1 / sqrt(N).
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from probgm.gfa.cavi.estimate import Estimate, ViewEstimate
from probgm.gfa.data.study import Study
from probgm.gfa.posterior.draws import held_correlation

CORRECTED = "widened to first order for the uncertainty of the factors."


def mixing_variances(estimate: Estimate, n_samples: int) -> np.ndarray:
    """(K, L): Var(A_jl) in W (I + A), where column l gains a multiple of factor j's loadings.

    A + A' is the error of the factors' sample covariance. A column can gain only what leaves its inactive
    views empty, and where both ways are open they share the error equally.
    """
    active = estimate.active
    within = ~(active[:, :, None] & ~active[:, None, :]).any(axis=0)
    variances = np.where(within & within.T, 0.25, within) + 0.25 * np.eye(estimate.n_factors)
    effects = np.full((estimate.n_factors, estimate.n_terms), 1 / n_samples)
    if estimate.dynamics is not None:
        effects, variances = (
            effects * estimate.dynamics.inflation[:, :1],
            variances * estimate.dynamics.inflation[:, 1:],
        )
    return np.hstack([effects, variances / (n_samples - estimate.n_terms)])


def leverages(estimate: Estimate) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each feature's h = tau w' Cov(z) w, its share in fixing the factors; and Cov(z), for a whole row."""
    whitened = {
        name: estimate.loadings(name) / np.sqrt(view.residual)[:, None]
        for name, view in estimate.views.items()
    }
    prior = (
        np.eye(estimate.n_factors) if estimate.correlation is None else np.linalg.inv(estimate.correlation)
    )
    covariance = np.linalg.inv(prior + sum(w.T @ w for w in whitened.values()))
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
    return Estimate(views, estimate.activity, correlation=estimate.correlation)


def loading_variances(
    estimate: Estimate, n_samples: int, added: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    mixing, wider = mixing_variances(estimate, n_samples)[:, estimate.n_terms :], corrected(estimate)
    return {
        view: wider.loading_variances(view) + estimate.loadings(view) ** 2 @ mixing + added.get(view, 0)
        for view in wider.views
    }


def factor_variances(
    estimate: Estimate, mean: np.ndarray, variance: np.ndarray, n_samples: int
) -> np.ndarray:
    """What mixing the loadings does to the factors, which move the other way."""
    mixing, terms = mixing_variances(estimate, n_samples), estimate.n_terms
    widened = mean**2 @ mixing[:, terms:].T
    widened += variance
    widened += mixing[:, :terms].sum(axis=1)
    return widened


def draw(
    estimate: Estimate,
    n_samples: int,
    added: Mapping[str, np.ndarray],
    pooled: bool,
    count: int,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """One chain of the declaration's sites for the loadings, effects, noise and correlations."""
    mixed, sites = _draw_mixing(estimate, n_samples, count, rng), held_correlation(estimate, (1, count))
    for name, view in corrected(estimate).views.items():
        view.variance[:, estimate.n_terms :] += added.get(name, 0)
        errors = np.sqrt(view.variance) * rng.standard_normal((1, count, *view.mean.shape))
        sites[f"{name}.b"], sites[f"{name}.w"] = _columns(view, errors, mixed)
        shape = view.noise_shape.mean(keepdims=True) if pooled else view.noise_shape
        sites[f"{name}.tau"] = rng.gamma(shape, view.noise[: len(shape)] / shape, (1, count, len(shape)))
    return sites


def widened(
    sites: Mapping[str, np.ndarray], estimate: Estimate, study: Study, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """One chain of a mean-field guide's draws, whose moments are `estimate`, with the same correction."""
    values, wider = dict(sites), corrected(estimate)
    mixed = _draw_mixing(estimate, study.n_samples, next(iter(sites.values())).shape[1], rng)
    for (name, view), wide in zip(estimate.views.items(), wider.views.values(), strict=True):
        names = [site for site in (f"{name}.b", f"{name}.w") if site in sites]
        errors = np.concatenate([sites[site] for site in names], axis=-1) - view.mean
        errors *= np.sqrt(wide.variance / view.variance)
        values |= zip(names, _columns(view, errors, mixed)[-len(names) :], strict=True)
        if (tau := sites.get(f"{name}.tau")) is not None:
            kept, mean = wide.noise_shape / view.noise_shape, view.noise[: tau.shape[-1]]
            spread = (tau / mean) ** (kept if len(mean) > 1 else kept.mean()) ** -0.5
            values[f"{name}.tau"] = mean * spread / spread.mean(axis=1)
    if (factors := sites.get("z")) is not None:  # they move the other way, which leaves the signal as it is
        design, (effects, columns) = (
            study.samples.design[:, : estimate.n_terms],
            np.split(mixed.mT, [estimate.n_terms], 1),
        )
        values["z"] = factors - design @ effects - factors @ columns
    return values


def _draw_mixing(estimate: Estimate, n_samples: int, count: int, rng: np.random.Generator) -> np.ndarray:
    sds = np.sqrt(mixing_variances(estimate, n_samples))
    return sds * rng.standard_normal((count, *sds.shape))


def _columns(view: ViewEstimate, errors: np.ndarray, mixed: np.ndarray) -> list[np.ndarray]:
    """The effects and the loadings of W (I + A) + errors. `errors` is used up."""
    terms = mixed.shape[2] - mixed.shape[1]
    errors += view.mean + view.mean[:, terms:] @ mixed
    return np.split(errors, [terms], axis=-1)
