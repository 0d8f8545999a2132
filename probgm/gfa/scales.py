"""A variational posterior on the variables of any loading prior, by gradient steps on those alone.

Each variable is normal on its unconstrained scale. Expectations use a few fixed draws, so the bound is a
plain function that a step either raises or does not.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.infer.util import constrain_fn, potential_energy
from scipy.special import ndtri

from probgm.errors import InputError
from probgm.gfa.declaration import loading_prior, scope
from probgm.inference.compiling import compiled
from probgm.priors.base import Prior, ScaleMixture, ViewInfo

_PAIRS = 4  # of opposite draws
_FEW_VARIABLES = 2000
_STEP = 0.5  # of Newton's, as the variables move together
_NORMAL_ENTROPY = float(np.log(2 * np.pi * np.e) / 2)


class Site(NamedTuple):
    """q of one variable: `transform` of a normal."""

    loc: np.ndarray
    sd: np.ndarray
    median: np.ndarray
    transform: Any


class Scales(NamedTuple):
    loc: np.ndarray
    log_sd: np.ndarray
    bound: float  # E log p(W, variables) - E log q(variables)
    precisions: Sequence[np.ndarray]  # each view's (features, factors) expected precision

    def beyond(self, last: "Scales", momentum: float) -> "Scales":
        """Further along the way from `last`. Its bound is not known until it is updated."""
        precisions = [
            now * (now / was) ** momentum for now, was in zip(self.precisions, last.precisions, strict=True)
        ]
        return Scales(self.loc + momentum * (self.loc - last.loc), self.log_sd, -np.inf, precisions)


class ScaleUpdates:
    """A prior's side of the closed-form loop. Use it inside `jax.enable_x64`."""

    def __init__(self, prior: Prior, views: Sequence[ViewInfo], rng: np.random.Generator) -> None:
        self.prior, self.views = prior, views
        self.transforms: dict[str, Any] = {}
        zeros: dict[str, np.ndarray] = {}
        jax.eval_shape(lambda: self._find_sites(zeros))
        self.shapes = {name: zero.shape for name, zero in zeros.items()}
        size = sum(zero.size for zero in zeros.values())
        # Off zero, as a product of two variables has a saddle there.
        self.start = Scales(0.1 * rng.standard_normal(size), np.full(size, -2.0), -np.inf, [])
        nodes = ndtri(0.5 + (np.arange(_PAIRS) + 0.5) / (2 * _PAIRS))
        half = rng.permuted(np.tile(nodes[:, None] / np.sqrt(np.mean(nodes**2)), size), axis=0)
        half *= rng.choice([-1, 1], half.shape)
        self.noise = np.vstack([half, -half])
        self._steps = compiled(self._ascend, optimise=size >= _FEW_VARIABLES)

    def update(self, scales: Scales, squares: Sequence[np.ndarray], steps: int) -> Scales:
        """Raise the bound, given each view's E[w^2]."""
        sizes = [np.sqrt(square) for square in squares]
        loc, log_sd, bound, precisions = self._steps(scales.loc, scales.log_sd, sizes, self.noise, steps)
        if not np.isfinite(bound):
            raise InputError(
                f"The density of {type(self.prior).__name__} is not finite. Check its parameters."
            )
        return Scales(np.asarray(loc), np.asarray(log_sd), float(bound), [np.asarray(p) for p in precisions])

    def sites(self, scales: Scales) -> dict[str, Site]:
        locs, sds = self.unravel(scales.loc), self.unravel(np.exp(scales.log_sd))
        return {
            name: Site(np.array(locs[name]), np.array(sds[name]), np.array(t(locs[name])), t)
            for name, t in self.transforms.items()
        }

    def unravel(self, flat: Any) -> dict[str, Any]:
        """By slices alone, which on NumPy arrays need no compiling."""
        edges = pairwise(accumulate(map(math.prod, self.shapes.values()), initial=0))
        return {
            name: flat[a:b].reshape(shape)
            for (name, shape), (a, b) in zip(self.shapes.items(), edges, strict=True)
        }

    def _program(self, sizes: Sequence[Any]) -> None:
        """For a scale mixture, the density of w = sqrt(E[w^2]) is the expected density of w."""
        shared = self.prior.shared(self.views[0].n_factors)
        for view, size in zip(self.views, sizes, strict=True):
            with scope(view.name):
                entries = loading_prior(self.prior, view._replace(shared=shared))
                numpyro.sample("w", entries.to_event(2), obs=size)
                if isinstance(self.prior, ScaleMixture):
                    numpyro.deterministic("_precision", 1 / entries.variance)

    def _find_sites(self, zeros: dict[str, np.ndarray]) -> None:
        sizes = [np.ones((view.n_features, view.n_factors)) for view in self.views]
        feasible = handlers.substitute(self._program, substitute_fn=self._feasible)
        for name, site in handlers.trace(feasible).get_trace(sizes).items():
            if site["type"] == "sample" and not site["is_observed"]:
                zeros[name] = np.zeros(self.transforms[name].inverse_shape(site["value"].shape))

    def _feasible(self, site: Mapping[str, Any]) -> Any:
        if site["type"] != "sample" or site["is_observed"]:
            return None
        if site["fn"].support.is_discrete:
            raise InputError(f"The prior's variable {site['name']!r} is discrete. Sum it out, as a mixture.")
        transform = self.transforms[site["name"]] = dist.biject_to(site["fn"].support)
        return transform(jnp.zeros(transform.inverse_shape(site["fn"].shape())))

    def _ascend(self, loc: Any, log_sd: Any, sizes: Sequence[Any], noise: Any, steps: Any) -> tuple[Any, ...]:
        """Natural-gradient steps, which for a normal are Newton's with the expected curvature."""

        def bound(loc: Any, log_sd: Any) -> Any:
            energy = jax.vmap(lambda u: potential_energy(self._program, (sizes,), {}, self.unravel(u)))
            return (log_sd + _NORMAL_ENTROPY).sum() - energy(loc + jnp.exp(log_sd) * noise).mean()

        def step(index: Any, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            (loc, log_sd, _, slope, spread), rate = carry
            log_sd = log_sd - jnp.log(jnp.clip(1 - rate * spread, 0.5, 8)) / 2
            loc = loc + jnp.clip(rate * slope * jnp.exp(2 * log_sd), -2 * rate, 2 * rate)
            value, slopes = jax.value_and_grad(bound, (0, 1))(loc, log_sd)
            rose = value >= carry[0][2]
            kept = jax.tree.map(
                lambda new, old: jnp.where(rose, new, old), (loc, log_sd, value, *slopes), carry[0]
            )
            return kept, jnp.where(rose, jnp.minimum(1.5 * rate, _STEP), rate / 3)

        # With no slope, the first step stays where it is and measures the bound there.
        first = (loc, log_sd, -jnp.inf, jnp.zeros_like(loc), jnp.zeros_like(loc))
        (loc, log_sd, value, *_), _ = jax.lax.fori_loop(0, steps + 1, step, (first, _STEP))
        values = jax.vmap(lambda u: constrain_fn(self._program, (sizes,), {}, self.unravel(u), True))(
            loc + jnp.exp(log_sd) * noise
        )
        names = [f"{view.name}._precision" for view in self.views]
        return loc, log_sd, value, [values[name].mean(axis=0) for name in names if name in values]
