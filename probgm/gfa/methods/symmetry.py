"""Which changes of the factors leave a prior's density as it is, found by trying each."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist
from numpyro.infer.util import log_density, potential_energy
from scipy.optimize import minimize

from probgm.gfa.methods.variables import VariableUpdates
from probgm.gfa.posterior.draws import following
from probgm.inference.compiling import compiled
from probgm.inference.programs import unravel
from probgm.inference.sites import Site

_ROTATION_STARTS = (0.01, 0.3, 0.3)  # the spread of each, about the identity
_ROTATION_STEPS = 300


class Symmetry(NamedTuple):
    order: bool
    signs: bool
    rotation: bool  # where the factors' own scales are equal
    turning: frozenset[str]  # the variables that change with the loadings, as a mean of theirs does


def symmetry_of(
    updates: VariableUpdates, sites: Mapping[str, Site], loadings: list[np.ndarray], rng: np.random.Generator
) -> Symmetry:
    """`sites` and `loadings` are any that have no symmetry of their own. Use it inside `numpyro_scope`."""
    size = loadings[0].shape[1]
    density = compiled(lambda w, values: log_density(partial(updates.declaration, w), (), {}, values)[0])

    def keeps(change: np.ndarray, turning: frozenset[str], level: bool = False) -> bool:
        at = {name: site.median for name, site in sites.items()}
        for name in sites.keys() - turning if level else ():
            for axis in sites[name].factor_axes:
                at[name] = at[name].take([0] * size, axis)
        moved = {
            name: following(x, change, sites[name].factor_axes, name in turning) for name, x in at.items()
        }
        before, after = density(loadings, at), density([w @ change for w in loadings], moved)
        return bool(np.isclose(after, before, 1e-9, 1e-9))

    real = [
        name
        for name, site in sites.items()
        if len(site.factor_axes) == 1 and isinstance(site.transform, dist.transforms.IdentityTransform)
    ]
    kinds = sorted({name.rpartition(".")[2] for name in real})
    choices = [
        frozenset(name for name in real if name.rpartition(".")[2] in chosen)
        for count in range(len(kinds) + 1)
        for chosen in combinations(kinds, count)
    ]
    flips = [-np.eye(size), np.diag(rng.permutation(np.resize([-1.0, 1.0], size)))]
    turning = next((each for each in choices if all(keeps(flip, each) for flip in flips)), None)
    own, rotation = turning or frozenset(), np.linalg.qr(rng.standard_normal((size, size)))[0]
    order = keeps(np.roll(np.eye(size), 1, axis=0), own)
    return Symmetry(order, turning is not None, turning is not None and keeps(rotation, own, level=True), own)


def best_rotation(
    updates: VariableUpdates, at: Callable[[Any], Any], free: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The orthogonal R that maximises the density of `at(R)` and the variables, within the pairs `free`.

    ARD is blind to these rotations, and a gradient method is slow to find one. R = (I + A)^-1 (I - A) for a
    skew-symmetric A (Cayley), and L-BFGS finds A and the variables together from a few starts.
    """
    free, size, identity = np.triu(free, 1), len(updates.start.loc), np.eye(len(free))
    if not free.any():
        return identity

    def rotation(point: Any) -> Any:
        upper = jnp.zeros(free.shape).at[np.nonzero(free)].set(point[size:])
        return jnp.linalg.solve(identity + upper - upper.T, identity - upper + upper.T)

    def energy(point: Any) -> Any:
        program = partial(updates.declaration, at(rotation(point)))
        return potential_energy(program, (), {}, unravel(point[:size], updates.shapes))

    descend = partial(minimize, compiled(jax.value_and_grad(energy)), jac=True, method="L-BFGS-B")
    ends = [
        descend(spread * rng.standard_normal(size + free.sum()), options={"maxiter": _ROTATION_STEPS})
        for spread in _ROTATION_STARTS
    ]
    best = min(ends, key=lambda end: np.nan_to_num(end.fun, nan=np.inf))
    return np.asarray(compiled(rotation)(best.x)) if np.isfinite(best.fun) else identity
