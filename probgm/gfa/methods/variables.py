"""A variational posterior on the variables of any loading prior, by gradient steps on those alone."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.infer.util import constrain_fn, log_density, potential_energy

from probgm.errors import InputError
from probgm.gfa.declaration import loading_prior, scope
from probgm.inference.compiling import compiled
from probgm.inference.natural import fixed_draws, natural_steps
from probgm.inference.programs import Values, is_latent, to_support, unravel
from probgm.inference.sites import Site
from probgm.priors.base import Prior, ScaleMixture, ViewInfo

_FEW_VARIABLES = 2000
_NOT_SYMMETRIC = (
    "{} must treat positive and negative loadings alike, as a fit knows its factors only up to sign. For any "
    "other prior, give pg.infer a function that calls model.declare(data)."
)


class Scales(NamedTuple):
    loc: np.ndarray
    log_sd: np.ndarray
    bound: float  # E log p(W, variables) - E log q(variables)
    precisions: Sequence[np.ndarray]  # each view's (features, factors) expected precision

    def beyond(self, last: "Scales", momentum: float) -> "Scales":
        """Further along the way from `last`. Its bound is not known until it is updated."""
        pairs = zip(self.precisions, last.precisions, strict=True)
        precisions = [now * (now / was) ** momentum for now, was in pairs]
        return Scales(self.loc + momentum * (self.loc - last.loc), self.log_sd, -np.inf, precisions)


class ScaleUpdates:
    """A prior's side of the closed-form loop. Use it inside `jax.enable_x64`."""

    def __init__(self, prior: Prior, views: Sequence[ViewInfo], rng: np.random.Generator) -> None:
        self.prior, self.views = prior, views
        self.variables = _variables(prior, views)
        self.shapes = {name: to.inverse_shape(shape) for name, (to, shape) in self.variables.items()}
        size = sum(map(math.prod, self.shapes.values()))
        # Off zero, as a product of two variables has a saddle there.
        self.start = Scales(0.1 * rng.standard_normal(size), np.full(size, -2.0), -np.inf, [])
        self.draws = fixed_draws(size, rng)
        self._steps = compiled(self._ascend, optimise=size >= _FEW_VARIABLES)

    def update(self, scales: Scales, squares: Sequence[np.ndarray], steps: int) -> Scales:
        """Raise the bound, given E[w^2]. A scale mixture's density at its root is the expected one."""
        sizes = [np.sqrt(square) for square in squares]
        loc, log_sd, bound, precisions = self._steps(scales.loc, scales.log_sd, sizes, steps)
        if not np.isfinite(bound):
            raise InputError(
                f"The density of {type(self.prior).__name__} is not finite. Check its parameters."
            )
        return Scales(np.asarray(loc), np.asarray(log_sd), float(bound), [np.asarray(p) for p in precisions])

    def check_symmetry(self, scales: Scales, loadings: Sequence[np.ndarray]) -> None:
        bounds = [self._steps(*scales[:2], [sign * w for w in loadings], 0)[2] for sign in (1, -1)]
        if not math.isclose(*bounds, rel_tol=1e-9):
            raise InputError(_NOT_SYMMETRIC.format(type(self.prior).__name__))

    def sites(self, scales: Scales) -> dict[str, Site]:
        locs, sds = unravel(scales.loc, self.shapes), unravel(np.exp(scales.log_sd), self.shapes)
        axes = self._factor_axes()
        return {
            name: Site(np.array(locs[name]), np.array(sds[name]), np.array(to(locs[name])), to, axes[name])
            for name, (to, _) in self.variables.items()
        }

    def _factor_axes(self) -> dict[str, tuple[int, ...]]:
        """The axes that are shorter with one factor fewer."""
        size = self.views[0].n_factors
        try:
            fewer = _variables(self.prior, [view._replace(n_factors=max(size - 1, 1)) for view in self.views])
        except (InputError, TypeError, ValueError):  # it is written for one number of factors
            return {name: (-1,) * (shape[-1:] == (size,)) for name, (_, shape) in self.variables.items()}
        axes = {}
        for name, (_, shape) in self.variables.items():
            other = fewer[name][1] if name in fewer else shape
            axes[name] = tuple(i for i in range(-len(shape), 0) if (shape[i], other[i]) == (size, size - 1))
        return axes

    def _ascend(self, loc: Any, log_sd: Any, sizes: Sequence[Any], steps: Any) -> tuple[Any, ...]:
        program, by_name = (
            partial(_declare, self.prior, self.views, sizes),
            partial(unravel, shapes=self.shapes),
        )
        loc, log_sd, bound = natural_steps(
            lambda point: potential_energy(program, (), {}, by_name(point)), loc, log_sd, self.draws, steps
        )
        points = loc + jnp.exp(log_sd) * self.draws
        values = jax.vmap(lambda point: constrain_fn(program, (), {}, by_name(point), True))(points)
        names = [f"{view.name}._precision" for view in self.views]
        return loc, log_sd, bound, [values[name].mean(axis=0) for name in names if name in values]


def curvatures(
    prior: Prior, views: Sequence[ViewInfo], variables: Values, loadings: list[np.ndarray]
) -> list[np.ndarray]:
    """-d2 log p / dw2 at each loading, given the prior's own variables."""

    def slopes(loadings: list[Any]) -> Any:
        each = jax.grad(lambda w: log_density(_declare, (prior, views, w), {}, dict(variables))[0])(loadings)
        return -sum(slope.sum() for slope in each)

    with jax.enable_x64(True):
        return [np.asarray(x) for x in compiled(jax.grad(slopes))(loadings)]


def _declare(prior: Prior, views: Sequence[ViewInfo], loadings: Sequence[Any]) -> None:
    """The prior alone, with the loadings observed."""
    shared = prior.shared(views[0].n_factors)
    for view, values in zip(views, loadings, strict=True):
        with scope(view.name):
            entries = loading_prior(prior, view._replace(shared=shared))
            if not isinstance(dist.biject_to(entries.support), dist.transforms.IdentityTransform):
                raise InputError(_NOT_SYMMETRIC.format(type(prior).__name__))
            numpyro.sample("w", entries.to_event(2), obs=values)
            if isinstance(prior, ScaleMixture):
                numpyro.deterministic("_precision", 1 / entries.variance)


def _variables(prior: Prior, views: Sequence[ViewInfo]) -> dict[str, tuple[Any, tuple[int, ...]]]:
    """Each variable's map from the real numbers, and its shape."""
    found = {}

    def feasible(site: Mapping[str, Any]) -> Any:
        if not is_latent(site):
            return None
        transform, shape = found[site["name"]] = to_support(site), site["fn"].shape()
        return transform(jnp.zeros(transform.inverse_shape(shape)))

    ones = [np.ones((view.n_features, view.n_factors)) for view in views]
    jax.eval_shape(handlers.substitute(partial(_declare, prior, views, ones), substitute_fn=feasible))
    return found
