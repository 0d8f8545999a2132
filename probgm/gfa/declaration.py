"""Group factor analysis as a NumPyro program. Every way of fitting it answers to this.

A view's sites have its name in front: `mrna.w`, `mrna.b`, `mrna.tau` and `mrna.y`. The factors are `z`.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from probgm.errors import InputError
from probgm.gfa.data.study import Study
from probgm.gfa.settings import INTERCEPT_SD, Settings
from probgm.priors.base import Prior, ScaleMixture, ViewInfo


class Parameters(NamedTuple):
    """One view's, on the modelled scale."""

    loadings: Any  # (features, K)
    effects: Any  # (features, C) of the intercept, groups and covariates
    precision: Any  # (features,) of the noise


def declare(
    model: Settings, study: Study, n_factors: int, summed_out: bool = False, batch_size: int | None = None
) -> dict[str, Any]:
    """The priors, then one of two likelihood blocks. It returns the latent variables."""
    design = study.samples.design if model.intercept else study.samples.design[:, :0]
    shared, views = model.prior.shared(n_factors), {}
    for info in view_infos(study, n_factors):
        with scope(info.name):
            shape = (info.n_features, n_factors)
            loadings = numpyro.sample(
                "w", loading_prior(model.prior, info._replace(shared=shared)).to_event(2)
            )
            effects, precision = jnp.zeros((shape[0], 0)), jnp.ones(1)
            if model.intercept:
                effect = dist.Normal(0.0, INTERCEPT_SD * math.sqrt(info.variance))
                effects = numpyro.sample("b", effect.expand((shape[0], design.shape[1])).to_event(2))
            if study.codings[info.name].likelihood != "bernoulli":
                precision = model.noise.precision(study.variances[info.name])
        views[info.name] = Parameters(loadings, effects, jnp.broadcast_to(precision, shape[:1]))

    latents: dict[str, Any] = {
        part: {name: getattr(view, field) for name, view in views.items()}
        for part, field in zip(("loadings", "effects", "noise_precision"), Parameters._fields, strict=True)
    }
    with numpyro.plate("sample", len(design), subsample_size=batch_size) as batch:
        rows = slice(None) if batch_size is None else batch
        if summed_out:
            _observe_jointly(model, study, views, design, rows)
            return latents
        factors = numpyro.sample("z", dist.Normal().expand((n_factors,)).to_event(1))
        for name, view in views.items():
            signal = factors @ view.loadings.T + _rows(design, rows) @ view.effects.T
            _observe(model, study, name, signal, view.precision, rows)
    return {"factors": factors, **latents}


def scope(view: str) -> Any:
    return numpyro.handlers.scope(prefix=view, divider=".")


def view_infos(study: Study, n_factors: int) -> list[ViewInfo]:
    return [
        ViewInfo(
            name, len(c.fitted), n_factors, float(study.variances[name].mean()), features=c.columns[c.fitted]
        )
        for name, c in study.codings.items()
    ]


def loading_prior(prior: Prior, view: ViewInfo) -> dist.Distribution:
    """The prior's answer, as a distribution of each entry of (features, factors)."""
    shape = view.n_features, view.n_factors
    # NumPyro's mixtures cannot be empty.
    entries = prior.loadings(view) if view.n_factors or isinstance(prior, ScaleMixture) else dist.Normal()
    while isinstance(entries, dist.Independent):
        entries = entries.base_dist
    try:
        fits = isinstance(entries, dist.Distribution) and not entries.event_shape
        fits = fits and np.broadcast_shapes(entries.batch_shape, shape) == shape
    except ValueError:
        fits = False
    if not fits:
        raise InputError(
            f"{type(prior).__name__} must give a distribution of single loadings that broadcasts to "
            f"(features, factors), which is {shape} in view {view.name!r}. Its rows are `view.features`, "
            "which leaves out constant, empty and repeated columns."
        )
    return entries.expand(shape)


def _observe(model: Settings, study: Study, name: str, signal: Any, precision: Any, rows: Any) -> None:
    """A Gaussian view is observed in its own units, less its baseline."""
    view, scale = study.samples.views[name], _scale(study, name)
    values, sd = _rows(view.values, rows), precision**-0.5
    if view.offset is None:
        cells, values = model.noise.distribution(scale * signal, scale * sd), scale * values
    elif view.likelihood == "bernoulli":
        cells = dist.Bernoulli(logits=signal + _rows(view.offset, rows))
    else:
        # A missing count's log rate is a standard normal that touches nothing. Masked, it would be improper.
        seen = _rows(view.mask(), rows)
        log_rate = numpyro.sample(f"{name}.h", dist.Normal(signal * seen, jnp.where(seen, sd, 1)).to_event(1))
        cells = dist.Poisson(jnp.exp(log_rate + _rows(view.offset, rows)))
    mask = view.mask()
    numpyro.sample(
        f"{name}.y", (cells if mask.all() else cells.mask(_rows(mask, rows))).to_event(1), obs=values
    )


def _observe_jointly(
    model: Settings, study: Study, views: Mapping[str, Parameters], design: np.ndarray, rows: Any
) -> None:
    model._check_summable()
    scale = np.concatenate([_scale(study, name) for name in views])
    loadings, effects, precision = (jnp.concatenate(parts) for parts in zip(*views.values(), strict=True))
    values = np.hstack([view.values for view in study.samples.views.values()]) * scale
    mask = np.hstack([view.mask() for view in study.samples.views.values()])
    mean = _rows(design, rows) @ effects.T * scale
    observed = None if mask.all() else _rows(mask, rows)
    joint = FactorNormal(mean, loadings * scale[:, None], precision / scale**2, observed)
    numpyro.sample("y", joint, obs=_rows(values, rows))


def _rows(values: np.ndarray, rows: Any) -> Any:
    return jnp.asarray(np.array(values))[rows]  # a copy, as JAX remembers the precision it gave an array


def _scale(study: Study, view: str) -> np.ndarray:
    return study.codings[view].scale[study.codings[view].fitted]


class FactorNormal(dist.Distribution):
    """N(mean, W W' + diag(1 / precision)) for each row, over its observed cells, by Woodbury's identity."""

    support = constraints.real_vector
    pytree_data_fields = ("loc", "loadings", "precision", "observed")

    def __init__(self, loc: Any, loadings: Any, precision: Any, observed: Any = None) -> None:
        self.loc, self.loadings, self.precision, self.observed = loc, loadings, precision, observed
        super().__init__(batch_shape=loc.shape[:-1], event_shape=loc.shape[-1:])

    def log_prob(self, value: Any) -> Any:
        loadings, seen = self.loadings, 1.0 if self.observed is None else self.observed
        residuals, weights = value - self.loc, self.precision * seen
        pull = (residuals * weights) @ loadings
        if self.observed is None:
            root = jnp.linalg.cholesky(jnp.eye(loadings.shape[1]) + (loadings.T * weights) @ loadings)
            whitened = jax.scipy.linalg.solve_triangular(root, pull.T, lower=True).T
        else:
            information = jnp.tensordot(weights, loadings[:, :, None] * loadings[:, None, :], 1)
            root = jnp.linalg.cholesky(jnp.eye(loadings.shape[1]) + information)
            whitened = jax.scipy.linalg.solve_triangular(root, pull[..., None], lower=True)[..., 0]
        normaliser = (jnp.log(self.precision / (2 * math.pi)) * seen).sum(axis=-1) / 2
        normaliser -= jnp.log(jnp.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)
        return normaliser - ((weights * residuals**2).sum(axis=-1) - (whitened**2).sum(axis=-1)) / 2

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        factor_key, noise_key = jax.random.split(key)
        factors = jax.random.normal(factor_key, (*sample_shape, *self.batch_shape, self.loadings.shape[1]))
        noise = jax.random.normal(noise_key, self.shape(sample_shape)) * self.precision**-0.5
        return self.loc + factors @ self.loadings.T + noise
