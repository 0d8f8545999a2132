"""What the methods need to know of a NumPyro program, and ways to restate one."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro import handlers, infer
from numpyro.distributions import biject_to
from numpyro.primitives import Messenger

from probgm.errors import InputError, Remedy
from probgm.inference.scope import numpyro_scope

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
    return handlers.trace(_at(model, key, start)).get_trace()


def _at(model: Program, key: Any, start: Values) -> Program:
    at_random = handlers.substitute(handlers.seed(model, key), substitute_fn=infer.init_to_uniform(radius=1))
    return handlers.substitute(at_random, data=dict(start))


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


class Outline(NamedTuple):
    """A program's sites, on all its data."""

    shapes: dict[str, tuple[int, ...]]  # of the latent and the deterministic
    latent: list[str]
    params: list[str]
    is_one_density: bool  # it has no parameters, partly masked variables or variables of a minibatch's rows


def outline(model: Program) -> Outline:
    """From an abstract trace, so no arithmetic is done."""
    trace: dict[str, Any] = {}
    with numpyro_scope():
        try:
            jax.eval_shape(lambda key: trace.update(_trace_at(model, key, {})), jax.random.key(0))
        except AssertionError as error:
            if "unique names" not in str(error):
                raise
            remedy = 'To declare a model twice, put each inside `numpyro.handlers.scope(prefix="...")`.'
            raise InputError(f"In this model, {error}.", remedy) from None
    latent, params = ([name for name, site in trace.items() if test(site)] for test in (is_latent, _is_param))
    shapes = {
        name: np.shape(x["value"])
        for name, x in trace.items()
        if is_latent(x) or x["type"] == "deterministic"
    }
    fixed = not params and not any(_is_masked(trace[name]["fn"]) for name in latent)
    if any(site["type"] == "plate" and len(site["value"]) < site["args"][0] for site in trace.values()):
        whole = outline(WholeData(model))
        return whole._replace(
            is_one_density=fixed and all(whole.shapes[name] == shapes[name] for name in latent)
        )
    return Outline(shapes, latent, params, fixed)


def _is_param(site: Mapping[str, Any]) -> bool:
    return site["type"] == "param"


def _is_masked(distribution: Any) -> bool:
    """Whether some of its entries, and not all, have no density."""
    if isinstance(distribution, dist.MaskedDistribution) and np.ndim(distribution._mask):
        return True
    return hasattr(distribution, "base_dist") and _is_masked(distribution.base_dist)


@dataclass(eq=False)
class OnOneVector:
    """A program with one latent site, `_point`. `density` gives its log density, and values to record."""

    size: int
    density: Callable[[Any], tuple[Any, Values]]
    outlined: bool = False  # it declares `_point` and no more

    def __call__(self) -> None:
        point = numpyro.sample("_point", dist.Normal().expand([self.size]).to_event(1).mask(False))
        if self.outlined:
            return
        with handlers.block(expose_types=["plate", "subsample", "prng_key"]):  # minibatches need the seed
            log_density, values = self.density(jnp.asarray(point))
        numpyro.factor("_density", log_density)
        for name, value in values.items():
            numpyro.deterministic(name, value)


def set_up(guide: Any, seed: int) -> None:
    """An autoguide's first run, which cannot be traced, and so compiles a model one operation at a time."""
    model = guide.model if isinstance(guide.model, OnOneVector) else OnOneVector(0, guide.model)
    model.outlined = True
    try:
        handlers.seed(guide, seed)()
    finally:
        model.outlined = False


def forget_single_precision(model: Program) -> None:
    """JAX keeps the float32 copy of an array that it met outside float64, and would use that inside too."""
    with numpyro_scope():
        traced = jax.make_jaxpr(lambda key: infer.util.log_density(_at(model, key, {}), (), {}, {})[0])
        if any(x.dtype == np.float32 for x in traced(jax.random.key(0)).consts):
            jax.clear_caches()
