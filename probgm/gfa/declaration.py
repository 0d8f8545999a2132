"""Group factor analysis as a NumPyro program. Every way of fitting it answers to this.

A view's sites have its name in front: `mrna.w`, `mrna.b`, `mrna.tau` and `mrna.y`. The factors are `z`,
and their correlations `factors.correlation`.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from probgm.errors import InputError, Remedy, counted
from probgm.gfa.data.reweigh import contamination
from probgm.gfa.data.study import Study
from probgm.gfa.data.view_info import sample_info, view_infos
from probgm.gfa.distributions import ByFactor, FactorNormal
from probgm.gfa.serial import serial_noise
from probgm.gfa.settings import INTERCEPT_SD, Settings
from probgm.inference.compiling import compiled
from probgm.inference.scope import numpyro_scope
from probgm.likelihoods.kernels import as_observed, cellwise
from probgm.priors.base import Prior, ViewInfo
from probgm.priors.factors import FactorPrior, SampleInfo


class Parameters(NamedTuple):
    """One view's, on the modelled scale."""

    loadings: Any  # (features, K)
    effects: Any  # (features, C) of the intercept, groups and covariates
    precision: Any  # (features,) of the noise


def declare(
    model: Settings,
    study: Study,
    n_factors: int,
    summed_out: bool = False,
    batch_size: int | None = None,
    orders: Sequence[int] | None = None,
) -> dict[str, Any]:
    """The priors, then one of two likelihood blocks. It returns the latent variables.

    `orders` are those of each view's serial noise, if they have been chosen.
    """
    design = study.samples.design if model.intercept else study.samples.design[:, :0]
    shared, views = model.prior.shared(n_factors), {}
    for info in view_infos(study, n_factors):
        with scope(info.name):
            shape = (info.n_features, n_factors)
            loadings = numpyro.sample("w", loading_prior(model.prior, info._replace(shared=shared)))
            effects, precision = jnp.zeros((shape[0], 0)), jnp.ones(1)
            if model.intercept:
                effect = dist.Normal(0.0, INTERCEPT_SD * math.sqrt(info.variance))
                effects = numpyro.sample("b", effect.expand((shape[0], design.shape[1])).to_event(2))
            if study.codings[info.name].family.has_noise:
                precision = model.noise.precision(study.variances[info.name])
        views[info.name] = Parameters(loadings, effects, jnp.broadcast_to(precision, shape[:1]))

    if study.wild:  # which rows and cells are wild is held at its mode, as the number of factors is
        cells = [wild.cauchy(study.codings[name], study.variances[name]) for name, wild in study.wild.items()]
        weights = [np.ones(len(design)) if w.weights is None else w.weights for w in study.wild.values()]
        contamination(study).declare(np.concatenate(weights), *map(np.concatenate, zip(*cells, strict=True)))
    latents: dict[str, Any] = {
        part: {name: getattr(view, field) for name, view in views.items()}
        for part, field in zip(("loadings", "effects", "noise_precision"), Parameters._fields, strict=True)
    }
    plate = numpyro.plate("sample", len(design), subsample_size=batch_size)
    prior = factor_prior(model.factor_prior, sample_info(study, n_factors))
    with plate as batch:
        rows = slice(None) if batch_size is None else batch
        if summed_out:
            _observe_jointly(model, study, views, design, rows, prior)
            return latents
    with plate if model.factor_prior.is_normal else nullcontext():
        factors = numpyro.sample("z", prior)
    serial = serial_noise(study, orders) if model.factor_prior.gaussian_process else {}
    for name, view in views.items():
        signal = factors @ view.loadings.T + _rows(design, rows) @ view.effects.T
        if name in serial:
            with scope(name):
                serial[name](signal, view.precision, _scale(study, name))
        else:
            _observe(model, study, name, signal, view.precision, plate, rows)
    return {"factors": factors, **latents}


def prior_draw(
    prior: Prior | None, views: Sequence[ViewInfo], factors: FactorPrior, samples: SampleInfo, seed: int
) -> dict[str, np.ndarray]:
    """The loadings, if there is a `prior`, and factors that are not normal."""

    def draw(key: Any) -> dict[str, Any]:
        drawn = {}
        with numpyro.handlers.seed(rng_seed=key):
            if prior is not None:
                shared = prior.shared(samples.n_factors)
                for view in views:
                    with scope(view.name):
                        each = loading_prior(prior, view._replace(shared=shared))
                        drawn[f"{view.name}.w"] = numpyro.sample("w", each)
            if not factors.is_normal:
                drawn["z"] = numpyro.sample("z", factor_prior(factors, samples))
        return drawn

    with numpyro_scope():
        return jax.tree.map(np.array, compiled(draw)(jax.random.key(seed)))


def scope(view: str) -> Any:
    return numpyro.handlers.scope(prefix=view, divider=".")


def loading_prior(prior: Prior, view: ViewInfo) -> dist.Distribution:
    """The prior's answer, as one distribution of (features, factors)."""
    shape = view.n_features, view.n_factors
    # NumPyro's mixtures cannot be empty.
    entries = prior.loadings(view) if view.n_factors or prior.scale_mixture else dist.Normal()
    if (whole := _as_matrix(entries, shape)) is None:
        raise InputError(
            f"{type(prior).__name__} must give a distribution that broadcasts to (features, factors), "
            f"which is {shape} in view {view.name!r}, or one over the features for each factor.",
            "Its rows are `view.features`, which leaves out constant, empty and repeated columns.",
            Remedy(
                "If it is written for one number of factors, give that as {max_factors}.", max_factors=...
            ),
        )
    return whole


def _as_matrix(given: Any, shape: tuple[int, int]) -> dist.Distribution | None:
    """From a distribution of the entries, of each column, of each row or of the whole."""
    while isinstance(given, dist.Independent):
        given = given.base_dist
    if not isinstance(given, dist.Distribution):
        return None
    batch, event, (rows, columns) = given.batch_shape, given.event_shape, shape
    if not event and _broadcasts(batch, shape):
        return given.expand(shape).to_event(2)
    if event == (rows,) and _broadcasts(batch, (columns,)):
        return ByFactor(given.expand((columns,)))
    if event == (columns,) and _broadcasts(batch, (rows,)):
        return given.expand((rows,)).to_event(1)
    return given if event == shape and not batch else None


def factor_prior(prior: FactorPrior, samples: SampleInfo) -> dist.Distribution:
    """The prior's answer, as a distribution of all the factors or, if they are normal, of one sample's."""
    shape = n, k = samples.n_samples, samples.n_factors
    with scope("factors"):
        try:
            given = prior.factors(samples) if k else dist.Normal()
        except InputError:
            raise
        except ValueError as error:
            problem = f"{type(prior).__name__} fails with {counted(k, 'factor')}: {error}"
            raise InputError(problem, "Write it for any number, as the search chooses that.") from error
    if isinstance(given, dist.Distribution):
        batch, event = given.batch_shape, given.event_shape
        if prior.correlated_normal and event == (k,):
            return given
        if prior.is_normal and not event and _broadcasts(batch, shape):
            return given.expand((k,)).to_event()
        if not (n == k and len(event) == 1) and (whole := _as_matrix(given, shape)) is not None:
            return whole
    raise InputError(
        f"{type(prior).__name__} must give a distribution that broadcasts to (samples, factors), which is "
        f"{shape}, or one over the samples for each factor."
    )


def _broadcasts(given: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(given[::-1], shape[::-1], strict=False)
    return len(given) <= len(shape) and all(size in (1, wanted) for size, wanted in pairs)


def _observe(
    model: Settings, study: Study, name: str, signal: Any, precision: Any, plate: Any, rows: Any
) -> None:
    """A Gaussian view is observed in its own units, less its baseline."""
    view, scale = study.samples.views[name], _scale(study, name)
    values, sd, mask = _rows(view.values, rows), precision**-0.5, view.mask()
    if view.weights is not None:
        sd = sd * _rows(view.weights, rows)[:, None] ** -0.5
    if view.family.conjugate:
        cells, values = model.noise.distribution(scale * signal, scale * sd), scale * values
    else:
        with scope(name):
            cells = cellwise(view.family.declared, signal + view.level + _rows(view.log_depth, rows))
        if (scale != 1).any():
            cells = dist.TransformedDistribution(cells, dist.transforms.AffineTransform(0.0, scale))
            values = scale * values
        values = as_observed(cells, values)
    with plate:
        numpyro.sample(
            f"{name}.y", (cells if mask.all() else cells.mask(_rows(mask, rows))).to_event(1), obs=values
        )


def _observe_jointly(
    model: Settings, study: Study, views: Mapping[str, Parameters], design: np.ndarray, rows: Any, prior: Any
) -> None:
    """`prior` is that of one sample's factors."""
    model._check_summable()
    scale = np.concatenate([_scale(study, name) for name in views])
    loadings, effects, precision = (jnp.concatenate(parts) for parts in zip(*views.values(), strict=True))
    if model.factor_prior.correlated_normal and loadings.shape[1] > 1:
        loadings = loadings @ prior.scale_tril
    values = np.hstack([view.values for view in study.samples.views.values()]) * scale
    mask = np.hstack([view.mask() for view in study.samples.views.values()])
    mean = _rows(design, rows) @ effects.T * scale
    observed = None if mask.all() else _rows(mask, rows)
    if any(view.weights is not None for view in study.samples.views.values()):
        weights = np.hstack([view.weigh(np.ones(view.values.shape)) for view in study.samples.views.values()])
        precision, observed = precision * _rows(weights, rows), _rows(mask, rows)
    joint = FactorNormal(mean, loadings * scale[:, None], precision / scale**2, observed)
    numpyro.sample("y", joint, obs=_rows(values, rows))


def _rows(values: np.ndarray, rows: Any) -> Any:
    return jnp.asarray(np.array(values))[rows]  # a copy, as JAX remembers the precision it gave an array


def _scale(study: Study, view: str) -> np.ndarray:
    return study.codings[view].scale[study.codings[view].fitted]
