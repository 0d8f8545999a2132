"""What the methods need to know of a NumPyro program, and ways to restate one."""

import math
from collections.abc import Callable, Mapping
from itertools import accumulate, pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro import handlers, infer
from numpyro.distributions import biject_to
from numpyro.infer.util import constrain_fn, potential_energy
from numpyro.primitives import Messenger

from probgm.errors import InputError, Remedy

Program = Callable[[], Any]  # a NumPyro model or guide, bound to its data
Values = Mapping[str, np.ndarray]

OTHER_START = Remedy("Give {init} other values.", init=...)


def is_latent(site: Mapping[str, Any]) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def to_support(site: Mapping[str, Any]) -> Any:
    """The map from the real numbers to the values that a latent site can take."""
    if site["fn"].support.is_discrete:
        raise InputError(f"The variable {site['name']!r} is discrete.", "Sum it out, as a mixture.")
    return biject_to(site["fn"].support)


def at_centre(site: Mapping[str, Any]) -> Any:
    """For `handlers.substitute`: a latent site at 0 on its unconstrained scale."""
    if not is_latent(site):
        return None
    transform = to_support(site)
    return transform(jnp.zeros(transform.inverse_shape(site["fn"].shape())))


def start_position(model: Program, key: Any, start: Values) -> dict[str, Any]:
    """Each latent site on its unconstrained scale. Those that `start` lacks are drawn near zero."""
    trace = _trace_at(model, key, start)
    return {name: to_support(site).inv(site["value"]) for name, site in trace.items() if is_latent(site)}


def _trace_at(model: Program, key: Any, start: Values) -> Mapping[str, Any]:
    at_random = handlers.substitute(handlers.seed(model, key), substitute_fn=infer.init_to_uniform(radius=1))
    return handlers.trace(handlers.substitute(at_random, data=dict(start))).get_trace()


def unravel(flat: Any, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    """By slices alone, which on NumPy arrays need no compiling."""
    edges = pairwise(accumulate(map(math.prod, shapes.values()), initial=0))
    return {
        name: flat[a:b].reshape(shape) for (name, shape), (a, b) in zip(shapes.items(), edges, strict=True)
    }


def ravel(values: Mapping[str, Any]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(np.asarray(x).ravel() for x in values.values())])


class WholeData(Messenger):
    """The program with every row of each plate, and no minibatches."""

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "plate":
            size = msg["args"][0]
            msg["args"], msg["value"] = (size, None), jnp.arange(size)


class ParamsAt(Messenger):
    """The program with other first values for some of its `numpyro.param` sites."""

    def __init__(self, program: Program, values: Values) -> None:
        self.values = values
        super().__init__(program)

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "param" and msg["name"] in self.values:
            msg["args"] = (1.0 * self.values[msg["name"]], *msg["args"][1:])


def sites_of(model: Program, start: Values, describe: Callable[[Mapping[str, Any]], Any]) -> dict[str, Any]:
    """What `describe` says of each site, where it says anything. No arithmetic is done."""
    found = {}

    def visit(key: Any) -> None:
        for name, site in _trace_at(model, key, start).items():
            if (description := describe(site)) is not None:
                found[name] = description

    with jax.enable_x64(True):
        jax.eval_shape(visit, jax.random.key(0))
    return found


def on_one_vector(model: Program, size: int, place: Callable[[Any], tuple[Values, Any]]) -> Program:
    """The model with one latent site, and its own as deterministic ones.

    `place` gives their unconstrained values at a point, and the log determinant of that map.
    """

    def restated() -> None:
        point = numpyro.sample("_point", dist.Normal().expand([size]).to_event(1).mask(False))
        position, log_jacobian = place(jnp.asarray(point))
        with handlers.block(expose_types=["plate", "subsample", "prng_key"]):  # minibatches need the seed
            energy = potential_energy(model, (), {}, dict(position))
        with handlers.block():
            values = constrain_fn(WholeData(model), (), {}, dict(position), return_deterministic=True)
        numpyro.factor("_density", log_jacobian - energy)
        for name, value in values.items():
            numpyro.deterministic(name, value)

    return restated
