"""Compiled functions of a likelihood's `distribution`, by autodiff and quadrature."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist
from numpyro import handlers

from probgm.errors import InputError
from probgm.inference.programs import at_centre, is_latent
from probgm.likelihoods.family import normal_quadrature

_NODES = 12
_LEAST_SD = 0.01  # Stein's identity divides by it
_INFORMATION_DRAWS = 200
_CATEGORICAL = (dist.CategoricalProbs, dist.CategoricalLogits)

Variables = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class _Identity:
    """A likelihood as a key for compiled code, whether or not it can be hashed."""

    likelihood: Any

    def __hash__(self) -> int:
        return id(self.likelihood)

    def __eq__(self, other: Any) -> bool:
        return self.likelihood is other.likelihood


def distribution_at(likelihood: Any, variables: Variables, signal: Any) -> dist.Distribution:
    """The cells' distribution, with its variables at these values or else at the middle of their range."""
    with (
        handlers.block(),
        handlers.substitute(substitute_fn=at_centre),
        handlers.condition(data=dict(variables)),
    ):
        return cellwise(likelihood, signal)


def cellwise(likelihood: Any, signal: Any) -> dist.Distribution:
    """`likelihood.distribution(signal)`, checked."""
    try:
        cells = likelihood.distribution(signal)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{type(likelihood).__name__}.distribution fails on a signal of shape {signal.shape}: {error}",
            "The signal lacks constant and empty columns, so drop those if settings are by feature.",
        ) from error
    if not isinstance(cells, dist.Distribution) or cells.event_shape or cells.batch_shape != signal.shape:
        raise InputError(
            f"{type(likelihood).__name__}.distribution must return a distribution of single cells, with the "
            "signal's shape.",
            "Leave out `to_event`.",
        )
    return cells


def as_observed(cells: dist.Distribution, values: Any) -> Any:
    """Categories index their probabilities, so they must be integers."""
    return values.astype(int) if isinstance(cells, _CATEGORICAL) else values


def _log_prob(cells: dist.Distribution, values: Any) -> Any:
    return cells.log_prob(as_observed(cells, values))


def _mean_and_variance(cells: dist.Distribution) -> tuple[Any, Any]:
    if not isinstance(cells, _CATEGORICAL):
        return cells.mean, cells.variance
    levels = jnp.arange(cells.probs.shape[-1])
    return cells.probs @ levels, cells.probs @ levels**2 - (cells.probs @ levels) ** 2


def outline(likelihood: Any) -> tuple[tuple[str, ...], tuple[float | None, float | None]]:
    """The names of its variables, and its lowest and highest value."""
    return _outline(_Identity(likelihood))


@lru_cache(64)
def _outline(key: _Identity) -> Any:
    with (
        jax.enable_x64(True),
        handlers.block(),
        handlers.trace() as trace,
        handlers.substitute(substitute_fn=at_centre),
    ):
        # Settings may have a value for each feature, so this signal is one that broadcasts with any.
        support = getattr(key.likelihood.distribution(jnp.zeros((1, 1))), "support", None)
    low, high = (getattr(support, end, None) for end in ("lower_bound", "upper_bound"))
    low, high = (0, 1) if support is dist.constraints.boolean else (low, high)
    ends = None if low is None else float(np.min(low)), None if high is None else float(np.max(high))
    return tuple(name for name, site in trace.items() if is_latent(site)), ends


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function(cells, *arrays)`, where `cells(signal)` is the distribution, for NumPy or JAX."""

    @partial(jax.jit, static_argnums=0)
    def compiled(key: _Identity, variables: Variables, *arrays: Any) -> Any:
        return function(partial(distribution_at, key.likelihood, variables), *arrays)

    @wraps(function)
    def call(likelihood: Any, variables: Variables, *arrays: Any) -> Any:
        if isinstance(arrays[0], jax.Array):
            return compiled(_Identity(likelihood), dict(variables), *arrays)
        with jax.enable_x64(True):
            return jax.tree.map(np.array, compiled(_Identity(likelihood), dict(variables), *arrays))

    return call


def _expectation(function: Callable[[Any], Any]) -> Any:
    """E function(e) for a standard normal e, one node in memory at a time."""
    nodes, weights = map(jnp.asarray, normal_quadrature(_NODES))

    def add(total: Any, each: Any) -> tuple[Any, None]:
        return jax.tree.map(lambda x, y: x + each[1] * y, total, function(each[0])), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, nodes[0]))
    return jax.lax.scan(add, zeros, (nodes, weights))[0]


def _with_gradient(cells: Any, values: Any, signal: Any) -> tuple[Any, Any]:
    return jax.jvp(lambda s: _log_prob(cells(s), values), (signal,), (jnp.ones_like(signal),))


@_kernel
def log_likelihood(cells: Any, values: Any, signal: Any) -> Any:
    return _log_prob(cells(signal), values)


@_kernel
def expected_derivatives(cells: Any, values: Any, mean: Any, variance: Any) -> Any:
    """-E f'' = -E[f' e] / sd by Stein's identity, which also holds where the density has a kink."""
    sd = jnp.maximum(jnp.sqrt(variance), _LEAST_SD)

    def at(node: Any) -> tuple[Any, Any, Any]:
        fit, gradient = _with_gradient(cells, values, mean + sd * node)
        return fit, gradient, -gradient * node / sd

    return _expectation(at)


@_kernel
def information(cells: Any, level: Any) -> Any:
    """(features,): Fisher's about the signal, E f'^2, from fixed draws; |f'| if those are all equal."""
    signal = jnp.broadcast_to(level, (_INFORMATION_DRAWS, len(level)))
    gradient = _with_gradient(cells, 1.0 * cells(signal).sample(jax.random.key(0)), signal)[1]
    return jnp.maximum(
        (gradient**2).mean(axis=0), jnp.abs(gradient.mean(axis=0)) * (jnp.ptp(gradient, 0) == 0)
    )


@_kernel
def moments(cells: Any, mean: Any, variance: Any, noisy: Any) -> Any:
    centre = _mean_and_variance(cells(mean))[0]

    def at(node: Any) -> tuple[Any, Any]:
        here, spread = _mean_and_variance(cells(mean + jnp.sqrt(variance) * node))
        return here - centre, (here - centre) ** 2 + jnp.where(noisy, spread, 0)

    shift, square = _expectation(at)
    return centre + shift, jnp.sqrt(jnp.maximum(square - shift**2, 0))


@_kernel
def draw(cells: Any, signal: Any, seed: Any) -> Any:
    return 1.0 * cells(signal).sample(jax.random.key(seed))
