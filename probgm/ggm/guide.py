"""A variational guide for the mixture, and SVI from the closed-form fit."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from probgm.errors import InputError
from probgm.ggm.criteria import refit_on_support
from probgm.ggm.result import MixtureFit
from probgm.ggm.state import Mixture, Moments, diagonal, pack, symmetric
from probgm.inference.methods import SVI
from probgm.inference.svi import run_svi

_SUMMARY_DRAWS = 200
_REACH = 10.0  # standard errors per unit of a parameter, so that Adam's steps suit any data


def guide(start: Mixture, n: int) -> None:
    """Dirichlet weights, normal means, and precisions L L' with independent normal entries of L.

    The diagonal of L is on the log scale. Every parameter is an offset from `start`, in standard errors.
    """
    k, p = start.means.shape
    counts = n * start.weights
    growth = numpyro.param("weights_log_growth", jnp.zeros(k))
    numpyro.sample("weights", dist.Dirichlet((counts + 1) * jnp.exp(growth)))

    spread = np.sqrt(diagonal(start.precisions))
    row, column = np.tril_indices(p, -1)
    lower = np.hstack([start.roots[:, row, column], np.log(diagonal(start.roots))])
    lower_errors = np.hstack([spread[:, row], np.full((k, p), np.sqrt(0.5))]) / np.sqrt(counts)[:, None]
    to_precision = [transforms.biject_to(constraints.lower_cholesky), transforms.CholeskyTransform().inv]
    with numpyro.plate("group", k):
        numpyro.sample("means", _normal("means", start.means, 1 / (spread * np.sqrt(counts)[:, None])))
        entries = _normal("precisions", lower, lower_errors)
        numpyro.sample("precisions", dist.TransformedDistribution(entries, to_precision))


def _normal(name: str, centre: np.ndarray, errors: np.ndarray) -> dist.Distribution:
    shift = numpyro.param(f"{name}_shift", jnp.zeros(centre.shape))
    widening = numpyro.param(f"{name}_log_scale", jnp.full(centre.shape, -0.2))
    scale = np.array(errors) * jnp.exp(_REACH / 3 * widening)
    return dist.Normal(np.array(centre) + _REACH * np.array(errors) * shift, scale).to_event(1)


def refine(fit: MixtureFit, method: SVI, seed: int, progress: bool) -> MixtureFit:
    """Fit a guide at the selected subgroups and lambdas.

    Draws have no exact zeros, so the edges stay those that the search selected. The point estimate is
    the mixture with those zeros that is nearest to the guide's mean.
    """
    start, n = fit.solution.state.mixture, len(fit.data.fitted)
    if len(start) > fit.n_groups:
        raise InputError(
            "A gradient method cannot hold fused components equal. Use refit=True with method='svi'."
        )
    model = fit.numpyro_model()
    if method.guide is None:
        program: Any = partial(guide, start, n)
    else:
        program = _started_at(method, model, fit.parameters)
    approximation = run_svi(model, program, method, seed, progress)

    draws = approximation.sample(_SUMMARY_DRAWS, seed)
    weights, means, precisions = (draws[name].mean(axis=0) for name in ("weights", "means", "precisions"))
    mean = Mixture.of(weights, pack(means, symmetric(precisions)))
    sparse = refit_on_support(start, Moments(n * weights, means, mean.covariances))
    order = np.argsort(-weights, kind="stable")
    return replace(fit, mixture=sparse.take(order), order=order, approximation=approximation)


def _started_at(method: SVI, model: Any, values: dict[str, np.ndarray]) -> Any:
    """A user's guide. An autoguide starts at the fit, as its default precision matrix is near singular."""
    from numpyro.infer import autoguide, init_to_value

    assert method.guide is not None
    if isinstance(method.guide, type) and issubclass(method.guide, autoguide.AutoGuide):
        with jax.enable_x64(True):
            start = init_to_value(values={name: jnp.asarray(value) for name, value in values.items()})
            return method.guide(model, init_loc_fn=start)
    return method.guide(model)
