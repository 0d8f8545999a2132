"""What follows from draws of any NumPyro program's latent sites: replicates and predictive densities."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist
from numpyro import handlers

from probgm.errors import InputError
from probgm.inference.draws import check_memory
from probgm.inference.programs import Program, Values, WholeData
from probgm.inference.scope import numpyro_scope


def at_params(model: Program, params: Values) -> Program:
    """The model on all its data, with its `numpyro.param` sites at fitted values."""
    return handlers.substitute(WholeData(model), dict(params))


def observed(model: Program, latent: Values) -> dict[str, np.ndarray]:
    """The observed sites' values."""
    with numpyro_scope():
        return {name: np.asarray(site["value"]) for name, site in _observed(model, latent, 0).items()}


def log_factors(model: Program, latent: Values) -> dict[str, np.ndarray]:
    """The values of the `numpyro.factor` sites."""
    with numpyro_scope():
        trace = _trace(model, latent, 0).items()
        return {
            name: np.asarray(x["fn"].log_factor) for name, x in trace if isinstance(x.get("fn"), dist.Unit)
        }


def with_deterministic(model: Program, draws: Values) -> dict[str, np.ndarray]:
    """(chains, draws, ...) of the latent sites, and of the deterministic sites that follow from them."""

    def computed(draw: Values, key: Any) -> dict[str, Any]:
        trace = _trace(model, draw, key)
        return {name: site["value"] for name, site in trace.items() if site["type"] == "deterministic"}

    return {**draws, **_at_each(computed, draws, 0)}


def pointwise(model: Program, draws: Values, factors: Collection[str] = ()) -> dict[str, np.ndarray]:
    """(chains, draws, ...): each observed site's log likelihood, and that of these `factor` sites."""
    return _at_each(lambda draw, key: _log_likelihood(model, factors, draw, key), draws, 0)


def replicates(model: Program, draws: Values, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """(chains, draws, ...): each observed site, drawn anew."""
    return _at_each(lambda draw, key: _replicate(model, draw, key), draws, int(rng.integers(2**31)))


def predictive_moments(model: Program, draws: Values, seed: int) -> tuple[Values, Values]:
    """Each observed site's mean and sd over replicates from (draws, ...), made one at a time."""

    def step(carry: Any, each: Any) -> tuple[Any, None]:  # Welford's update
        (count, mean, squares), values = carry, _replicate(model, *each)
        moved = {name: mean[name] + (x - mean[name]) / (count + 1) for name, x in values.items()}
        squares = {name: squares[name] + (x - mean[name]) * (x - moved[name]) for name, x in values.items()}
        return (count + 1, moved, squares), None

    with numpyro_scope():
        each = _with_keys(draws, seed)
        first = jax.eval_shape(lambda one: _replicate(model, *one), jax.tree.map(lambda x: x[0], each))
        zeros = {name: jnp.zeros(x.shape) for name, x in first.items()}
        count, mean, squares = jax.tree.map(np.asarray, jax.lax.scan(step, (0.0, zeros, zeros), each)[0])
    return mean, {name: np.sqrt(x / count) for name, x in squares.items()}


def log_predictive_density(
    model: Program, draws: Values, factors: Collection[str], n_samples: int
) -> np.ndarray:
    """(samples,): log mean_s p(y_n | draw s) from (draws, ...). Observed sites have the samples first."""

    def step(total: Any, each: Any) -> tuple[Any, None]:
        parts = _log_likelihood(model, factors, *each)
        if not parts or any(x.shape[:1] != (n_samples,) for x in parts.values()):
            raise InputError(
                "A score needs the density of each sample.",
                "Observe the data inside a plate over the samples, with the samples on the first axis.",
            )
        return jnp.logaddexp(total, sum(x.reshape(n_samples, -1).sum(axis=1) for x in parts.values())), None

    with numpyro_scope():
        each = _with_keys(draws, 0)
        return np.asarray(jax.lax.scan(step, jnp.full(n_samples, -np.inf), each)[0]) - math.log(len(each[1]))


def _at_each(function: Any, draws: Values, seed: int) -> dict[str, np.ndarray]:
    lead = next(iter(draws.values())).shape[:2]
    with numpyro_scope():
        each = _with_keys({name: x.reshape(math.prod(lead), *x.shape[2:]) for name, x in draws.items()}, seed)
        one = jax.eval_shape(function, *jax.tree.map(lambda x: x[0], each))
        check_memory(math.prod(lead), sum(x.size for x in one.values()))
        results = jax.lax.map(lambda pair: function(*pair), each)
        return {name: np.asarray(x).reshape(*lead, *x.shape[1:]) for name, x in results.items()}


def _with_keys(draws: Values, seed: int) -> tuple[dict[str, np.ndarray], Any]:
    count = len(next(iter(draws.values())))
    return {name: np.array(x) for name, x in draws.items()}, jax.random.split(jax.random.key(seed), count)


def _trace(model: Program, latent: Values, key: Any) -> Mapping[str, Any]:
    return handlers.trace(handlers.seed(handlers.substitute(model, dict(latent)), key)).get_trace()


def _observed(model: Program, latent: Values, key: Any, factors: Collection[str] = ()) -> dict[str, Any]:
    sites = ((name, x) for name, x in _trace(model, latent, key).items() if x.get("is_observed"))
    return {name: x for name, x in sites if name in factors or not isinstance(x["fn"], dist.Unit)}


def _log_likelihood(model: Program, factors: Collection[str], latent: Values, key: Any) -> dict[str, Any]:
    return {name: x["fn"].log_prob(x["value"]) for name, x in _observed(model, latent, key, factors).items()}


def _replicate(model: Program, latent: Values, key: Any) -> dict[str, Any]:
    free = _trace(handlers.uncondition(model), latent, key)
    return {name: free[name]["value"] for name in _observed(model, latent, key)}
