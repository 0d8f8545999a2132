"""A variational posterior on the variables that a part declares for itself, by steps on those alone."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer.util import constrain_fn, potential_energy

from probgm.errors import InputError
from probgm.inference.compiling import compiled
from probgm.inference.natural import fixed_draws, natural_steps
from probgm.inference.programs import at_centre, is_latent, to_support, unravel
from probgm.inference.sites import Site

_FEW_VARIABLES = 2000

# A part's declaration alone, given what it is a distribution of.
Declaration = Callable[[Any], None]


class Normals(NamedTuple):
    """q of all the variables: independent normals on their unconstrained scale."""

    loc: np.ndarray
    log_sd: np.ndarray
    bound: float  # E log p(observed, variables) - E log q(variables)
    means: Mapping[str, np.ndarray]  # of the deterministic sites


class VariableUpdates:
    """Natural-gradient steps for one part. Use it inside `numpyro_scope`."""

    def __init__(self, part: Any, declaration: Declaration, example: Any, rng: np.random.Generator) -> None:
        self.name, self.declaration = type(part).__name__, declaration
        self.variables = _variables(declaration, example)
        self.shapes = {name: to.inverse_shape(shape) for name, (to, shape) in self.variables.items()}
        size = sum(map(math.prod, self.shapes.values()))
        # Off zero, as a product of two variables has a saddle there.
        self.start = Normals(0.1 * rng.standard_normal(size), np.full(size, -2.0), -np.inf, {})
        self.draws = fixed_draws(size, rng)
        self._steps = compiled(self._ascend, optimise=size >= _FEW_VARIABLES)

    def update(self, q: Normals, observed: Any, steps: int) -> Normals:
        loc, log_sd, bound, means = jax.tree.map(np.asarray, self._steps(q.loc, q.log_sd, observed, steps))
        if not np.isfinite(bound):
            raise InputError(f"The density of {self.name} is not finite.", "Check its parameters.")
        return Normals(loc, log_sd, float(bound), means)

    def sites(
        self, q: Normals, n_factors: int = 0, fewer: tuple[Declaration, Any] | None = None
    ) -> dict[str, Site]:
        """A variable's axes follow the factors if they are shorter in `fewer`, which has one fewer."""
        locs, sds, axes = unravel(q.loc, self.shapes), unravel(np.exp(q.log_sd), self.shapes), {}
        try:
            others = {} if fewer is None else _variables(*fewer)
        except InputError, TypeError, ValueError:  # it is written for one number of factors
            others = {n: (to, (*s[:-1], s[-1] - 1)) for n, (to, s) in self.variables.items() if s}
        for name, (_, shape) in self.variables.items():
            other = others[name][1] if name in others else shape
            axes[name] = tuple(
                i for i in range(-len(shape), 0) if (shape[i], other[i]) == (n_factors, n_factors - 1)
            )
        return {
            name: Site(np.array(locs[name]), np.array(sds[name]), np.array(to(locs[name])), to, axes[name])
            for name, (to, _) in self.variables.items()
        }

    def _ascend(self, loc: Any, log_sd: Any, observed: Any, steps: Any) -> tuple[Any, ...]:
        program, by_name = partial(self.declaration, observed), partial(unravel, shapes=self.shapes)
        loc, log_sd, bound = natural_steps(
            lambda point: potential_energy(program, (), {}, by_name(point)), loc, log_sd, self.draws, steps
        )
        points = loc + jnp.exp(log_sd) * self.draws
        values = jax.vmap(lambda point: constrain_fn(program, (), {}, by_name(point), True))(points)
        return (
            loc,
            log_sd,
            bound,
            {name: x.mean(axis=0) for name, x in values.items() if name not in self.shapes},
        )


def _variables(declaration: Declaration, example: Any) -> dict[str, tuple[Any, tuple[int, ...]]]:
    """Each variable's map from the real numbers, and its shape."""
    found = {}

    def noting(site: Mapping[str, Any]) -> Any:
        if is_latent(site):
            found[site["name"]] = to_support(site), site["fn"].shape()
        return at_centre(site)

    jax.eval_shape(handlers.substitute(partial(declaration, example), substitute_fn=noting))
    return found
