"""What the methods need to know of a NumPyro program, and two ways to restate one."""

import math
from collections.abc import Callable, Mapping
from itertools import accumulate, pairwise
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro import handlers, infer
from numpyro.distributions import biject_to, transforms
from numpyro.primitives import Messenger

from probgm.errors import InputError

Program = Callable[[], Any]  # a NumPyro model or guide, bound to its data
Values = Mapping[str, np.ndarray]


def is_latent(site: Mapping[str, Any]) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def to_support(site: Mapping[str, Any]) -> Any:
    """The map from the real numbers to the values that a latent site can take."""
    if site["fn"].support.is_discrete:
        raise InputError(f"The variable {site['name']!r} is discrete. Sum it out, as a mixture.")
    return biject_to(site["fn"].support)


def start_position(model: Program, key: Any, start: Values) -> dict[str, Any]:
    """Each latent site on its unconstrained scale. Those that `start` lacks are drawn near zero."""
    at_random = handlers.substitute(handlers.seed(model, key), substitute_fn=infer.init_to_uniform(radius=1))
    trace = handlers.trace(handlers.substitute(at_random, data=dict(start))).get_trace()
    return {name: to_support(site).inv(site["value"]) for name, site in trace.items() if is_latent(site)}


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


def in_units(model: Program, centres: Values, units: Values) -> Program:
    """Each of these sites is centre + unit * a new one, `<name>_in_units`, on its unconstrained scale."""

    def restate(name: str, distribution: Any, _: None) -> tuple[None, Any]:
        affine = transforms.AffineTransform(np.array(centres[name]), np.array(units[name]))
        to_value = transforms.ComposeTransform([affine, biject_to(distribution.support)])
        shape, size = centres[name].shape, centres[name].ndim - len(distribution.batch_shape)
        flat = dist.Normal().expand(shape).to_event(size).mask(False)
        point = numpyro.sample(f"{name}_in_units", flat)
        value = to_value(point)
        log_jacobian = to_value.log_abs_det_jacobian(point, value).reshape(*distribution.batch_shape, -1)
        numpyro.factor(f"{name}_density", distribution.log_prob(value) + log_jacobian.sum(axis=-1))
        return None, value

    def chosen(site: Mapping[str, Any]) -> Any:
        if not is_latent(site) or site["name"] not in centres or not centres[site["name"]].size:
            return None
        # A site of a minibatch's rows has no fixed centre.
        shape = biject_to(site["fn"].support).inverse_shape(site["fn"].shape())
        return restate if shape == centres[site["name"]].shape else None

    return handlers.reparam(model, chosen)
