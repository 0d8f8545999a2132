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
from numpyro.infer.util import potential_energy

from probgm.errors import InputError
from probgm.inference.natural import fixed_draws
from probgm.inference.programs import at_centre, is_latent, to_support, unravel
from probgm.inference.scope import numpyro_scope
from probgm.likelihoods.quadrature import expectations

_SMOOTHING = 0.05  # the sd over which a prior is averaged, so that a hierarchical one has a finite mode
_LEAST_CURVATURE = 0.1  # of a prior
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
        numpyro_scope(),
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


def layout(likelihood: Any, n_features: int) -> dict[str, tuple[Any, tuple[int, ...]]]:
    """Each variable's map from the real numbers, and the shape that it has there."""
    return _layout(_Identity(likelihood), n_features)


@lru_cache(64)
def _layout(key: _Identity, n_features: int) -> Any:
    with (
        jax.ensure_compile_time_eval(),
        numpyro_scope(),
        handlers.block(),
        handlers.trace() as trace,
        handlers.substitute(substitute_fn=at_centre),
    ):
        cellwise(key.likelihood, jnp.zeros((1, n_features)))
        maps = {name: to_support(site) for name, site in trace.items() if is_latent(site)}
    return {name: (to, to.inverse_shape(trace[name]["fn"].shape())) for name, to in maps.items()}


@dataclass(frozen=True)
class _Bound:
    """A likelihood at some values of its variables. Called with a signal, it gives the distribution."""

    likelihood: Any
    variables: Variables

    def __call__(self, signal: Any) -> dist.Distribution:
        return distribution_at(self.likelihood, self.variables, signal)

    def by_name(self, point: Any, n_features: int) -> dict[str, Any]:
        return unravel(point, {n: shape for n, (_, shape) in layout(self.likelihood, n_features).items()})

    def at(self, point: Any, n_features: int) -> _Bound:
        """At the variables' unconstrained point."""
        maps = layout(self.likelihood, n_features)
        return _Bound(self.likelihood, {n: maps[n][0](x) for n, x in self.by_name(point, n_features).items()})


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function(cells, *arrays)`, where `cells` is `_Bound`, for NumPy or JAX."""

    @partial(jax.jit, static_argnums=0)
    def compiled(key: _Identity, variables: Variables, *arrays: Any) -> Any:
        return function(_Bound(key.likelihood, variables), *arrays)

    @wraps(function)
    def call(likelihood: Any, variables: Variables, *arrays: Any) -> Any:
        if isinstance(arrays[0], jax.Array):
            return compiled(_Identity(likelihood), dict(variables), *arrays)
        with numpyro_scope():
            return jax.tree.map(np.array, compiled(_Identity(likelihood), dict(variables), *arrays))

    return call


def _with_gradient(cells: Any, values: Any, signal: Any) -> tuple[Any, Any]:
    return jax.jvp(lambda s: _log_prob(cells(s), values), (signal,), (jnp.ones_like(signal),))


@_kernel
def log_likelihood(cells: Any, values: Any, signal: Any) -> Any:
    return _log_prob(cells(signal), values)


@_kernel
def expected_at(cells: Any, mean: Any, variance: Any, values: Any, point: Any) -> Any:
    """E f, E f' and -E f''."""
    cells = cells.at(point, mean.shape[1]) if len(point) else cells
    curvature, gradient, fit = expectations(
        jax.vmap(lambda s: _with_gradient(cells, values, s)[::-1]), mean, variance
    )
    return fit, gradient, curvature


@_kernel
def variable_scores(cells: Any, mean: Any, variance: Any, values: Any, observed: Any, point: Any) -> Any:
    """The gradient of E f in the variables' point, and the sum of each row's square of that."""
    # A missing cell takes a possible value, since a NaN there would reach the gradient through any mask.
    values = jnp.where(observed, values, cells(mean).support.feasible_like(mean))

    def fit(point: Any, mean: Any, variance: Any, values: Any, observed: Any) -> Any:
        given = cells.at(point, len(mean))
        at_nodes = jax.vmap(lambda s: [_log_prob(given(s[None]), values[None])[0]])
        return (expectations(at_nodes, mean, variance)[1] * observed).sum()

    scores = jax.vmap(jax.grad(fit), (None, 0, 0, 0, 0))(point, mean, variance, values, observed)
    return scores.sum(axis=0), (scores**2).sum(axis=0)


@_kernel
def log_prior(cells: Any, point: Any, signal: Any) -> Any:
    """The smoothed log density of the point, its gradient, and its curvature by Stein's identity."""
    draws = fixed_draws(len(point), np.random.default_rng(0))

    def density(point: Any) -> Any:
        with handlers.block():
            program = partial(cells.likelihood.distribution, signal)
            return -potential_energy(program, (), {}, cells.by_name(point, signal.shape[1]))

    densities, gradients = jax.vmap(jax.value_and_grad(density))(point + _SMOOTHING * draws)
    curvature = -(gradients * draws).mean(axis=0) / _SMOOTHING
    return densities.mean(), gradients.mean(axis=0), jnp.maximum(curvature, _LEAST_CURVATURE)


@_kernel
def information(cells: Any, signal: Any) -> Any:
    """(features,): Fisher's about the signal, E f'^2, from fixed draws; |f'| if those are all equal."""
    values = 1.0 * cells(signal).sample(jax.random.key(0))
    gradient = _with_gradient(cells, values, signal)[1]
    alike = jnp.ptp(values, axis=0) == 0
    return jnp.maximum((gradient**2).mean(axis=0), jnp.abs(gradient.mean(axis=0)) * alike)


@_kernel
def mean_and_variance(cells: Any, signal: Any) -> Any:
    return tuple(jnp.broadcast_to(x, signal.shape) for x in _mean_and_variance(cells(signal)))


@_kernel
def draw(cells: Any, signal: Any, seed: Any) -> Any:
    return 1.0 * cells(signal).sample(jax.random.key(seed))
